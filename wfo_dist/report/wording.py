"""Figures as the page and the terminal write them."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

from wfo_dist.arrays import Times
from wfo_dist.evidence.verdict import as_shown
from wfo_dist.report.elements import Column
from wfo_dist.schemas import KfoldSummary, Summary


def number(value: float | None, decimals: int = 2) -> str:
    return "undefined" if value is None else f"{value:,.{decimals}f}"


def percent(value: float | None, decimals: int = 1) -> str:
    return "undefined" if value is None else f"{value:,.{decimals}%}"


def count(amount: int, noun: str) -> str:
    return f"{amount:,} {noun}{'' if amount == 1 else 's'}"


def instruments(symbols: Sequence[str]) -> str:
    return ", ".join(symbols) if len(symbols) <= 3 else count(len(symbols), "instrument")


def duration(seconds: float) -> str:
    unit, size = ("h", 3600) if seconds >= 7200 else ("min", 60) if seconds >= 120 else ("s", 1)
    return f"{seconds / size:,.1f} {unit}"


whole = partial(number, decimals=0)
whole_percent = partial(percent, decimals=0)

PERFORMANCE = {
    "sessions": Column("Sessions", whole),
    "sharpe": Column("Sharpe", number),
    "annual_return": Column("Return a year", percent),
    "max_drawdown": Column("Largest drawdown", percent),
}


def significant(value: float | None) -> str:
    return "undefined" if value is None else f"{value:.3g}"


def precise(value: float | None) -> str:
    """Six significant digits, for prices and indicators."""
    return "undefined" if value is None else f"{value:,.6g}"


def moment(times: Times) -> list[str]:
    """Each with as much of the time of day as any of them needs."""
    unit = next((unit for unit in ("D", "m", "s") if (times.astype(f"M8[{unit}]") == times).all()), "us")
    return [text.replace("T", " ") for text in times.astype(f"M8[{unit}]").astype(str).tolist()]


def span(interval: Sequence[float | None] | None, show: Callable[[Any], str] = number) -> str:
    return " to ".join(map(show, interval)) if interval else "undefined"


def probability(value: float | None) -> str:
    return percent(value and as_shown(value))


def setting(value: Any) -> str:
    """A value much as a study file has it, with long lists cut short."""
    if isinstance(value, Mapping):
        return "{ " + assignments(value) + " }"
    if isinstance(value, list):
        if len(value) > 12:
            return (
                f"{setting(value[:3])}, \N{HORIZONTAL ELLIPSIS} {setting(value[-1])} ({len(value):,} values)"
            )
        return ", ".join(map(setting, value))
    if isinstance(value, float):
        return f"{value:.10g}"
    return str(value).lower() if isinstance(value, bool) else str(value)


def assignments(values: Mapping[str, Any]) -> str:
    return ", ".join(f"{name} = {setting(value)}" for name, value in values.items())


def objective(summary: Summary) -> str:
    """What the cells were scored by."""
    if "model" in summary:
        return summary["model"]["score"].replace("_", " ")
    return str(summary["settings"]["selection"]["objective"])


def top_note(summary: Summary) -> str:
    """Empty unless several cells are traded together."""
    top = summary["settings"]["selection"].get("top", 1)
    return f"Each {fold_word(summary)} trades the mean target of up to {top:,} of its best cells." * (top > 1)


def period(summary: Summary) -> str:
    """What kind of sessions the series is made of."""
    return "Holdout" if "holdout" in summary else "In-sample" if "parameters" in summary else "Out-of-sample"


def profit_parts(summary: Summary, most: int) -> list[tuple[str, float]]:
    """Each instrument's, the largest first, and any interest. The middle ones merge to leave an odd `most`."""
    each = summary["instruments"].items()
    parts = [(symbol, profit) for symbol, own in each if (profit := own["profit"]) is not None]
    parts.sort(key=lambda part: -part[1])
    if len(parts) > most:
        middle = slice(most // 2, -(most // 2))
        parts[middle] = [(f"{len(parts[middle]):,} others", sum(profit for _, profit in parts[middle]))]
    interest = summary["account"]["interest"]
    return [*parts, ("Interest", interest)] if interest else parts


def fold_word(summary: Summary) -> str:
    """CPCV's folds are called splits, as its authors call them."""
    return "split" if "cpcv" in summary else "fold"


def group_names(kfold: KfoldSummary) -> list[str]:
    """Results of release 0.2.0 have only the groups' numbers."""
    return kfold.get("names") or [str(group) for group in range(len(kfold["groups"]))]


def fold_names(summary: Summary) -> dict[int, str]:
    return {
        fold["fold"]: f"{fold['fold']}: "
        + (
            f"without {fold['held_out']}"
            if "held_out" in fold
            else f"{fold['train_start']} to {fold['train_end']}"
        )
        for fold in summary["folds"]
    }


def dates(oos: Mapping[str, Any]) -> str:
    return f"{oos['first_session']} to {oos['last_session']}, {count(oos['sessions'], 'session')}"
