"""A result, a holdout or a plan in a few lines of plain text."""

import re
import shutil
import textwrap
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from wfo_dist.errors import in_decimals
from wfo_dist.report.wording import (
    count,
    dates,
    duration,
    fold_word,
    group_names,
    number,
    percent,
    profit_parts,
    span,
    top_note,
    whole_percent,
)
from wfo_dist.schemas import ClusterSize, ModelSummary, Performance, StudyPlan, Summary, Trades, WorkDone

_LABEL_WIDTH = 15
_FOLDS_SHOWN = 3
_GROUPS_SHOWN = 10
_PROFITS_SHOWN = 5


def describe_result(summary: Summary, out: str | None) -> str:
    oos, held, trades = summary["oos"], summary["buy_and_hold"], summary["trades"]
    interval = summary.get("evidence", {}).get("sharpe_interval")
    spread = f" (95%: {span(interval)})" if interval else ""
    period = dates(oos)
    rows = _verdict(summary) if summary.get("verdict") else []
    if "folds" in summary:
        rows.append(("Out of sample", f"{period}, {count(len(summary['folds']), fold_word(summary))}"))
    else:
        rows.append(
            ("Backtest", ", ".join([*(f"{k}={v}" for k, v in summary["parameters"].items()), period]))
        )
    rows += [
        ("Strategy", _performance(oos, spread)),
        *_without_doubtful(summary),
        *_without_excluded(summary),
        ("Buy and hold", _performance(held)),
        ("Trades", _trades(trades) + "; holdings are those of path 0" * ("cpcv" in summary)),
        *_drawdown_rows(trades),
        *_account(summary),
        trials_row(summary),
    ]
    rows += [("Cells", top_note(summary))] if top_note(summary) else []
    rows += _scheme_rows(summary)
    if "model" in summary:
        rows.append(("Model", _model(summary["model"])))
    if variations := summary.get("variations"):
        rows.append(
            ("Variations", f"{percent(variations['share_positive'], 0)} have a positive Sharpe ratio")
        )
        rows += [("", f"{run['name']}: {_performance(run['oos'])}") for run in variations["runs"]]
    return layout(title_of(summary), rows + closing_rows(summary, out))


def title_of(summary: Mapping[str, Any]) -> str:
    return f"{summary['name']}: {summary['strategy']['name']} on {count(len(summary['instruments']), 'instrument')}"


def trials_row(summary: Mapping[str, Any]) -> tuple[str, str]:
    return (
        "Trials",
        f"{summary['trials']['study']:,} here; the store has {count(summary['trials']['global'], 'trial')} and "
        f"{count(summary['specifications']['global'], 'specification')}",
    )


def closing_rows(summary: Mapping[str, Any], out: str | None) -> list[tuple[str, str]]:
    """The work, whatever must be admitted, and where things are kept."""
    work = summary["work"]
    money = "" if work["money"] is None else f", costing {in_decimals(work['money'])}"
    used = f"{duration(work['cpu_seconds'])} of CPU time{money}"
    rows = [("Work", f"{count(work['computed'], 'unit')} computed, {work['reused']:,} reused; {used}")]
    if (
        "model" not in summary
        and summary["trials"]["study"] > 1
        and (reason := summary.get("tracing", {}).get("reason"))
    ):
        rows.append(("Speed", f"The rule is called once for each cell, because {reason}"))
    if kinds := Counter(suspect["kind"] for suspect in summary["suspects"]):
        found = ", ".join(f"{times} {kind.replace('_', ' ')}" for kind, times in kinds.most_common())
        rows.append(("Suspect data", f"{found}. `wfo data` lists them."))
    rows += [("Caution", caution) for caution in summary.get("cautions", ())]
    rows += [("Note", note) for note in summary["notes"]]
    rows += store_rows(work)
    return rows + ([("Results", out)] if out else [])


def _account(summary: Summary) -> Iterator[tuple[str, str]]:
    if not (account := summary.get("account")) or not summary["trades"]["count"]:
        return
    gross, net = account["gross_exposure"], account["net_exposure"]
    yield (
        "Exposure",
        f"gross {percent(gross['mean'], 0)} on average and {percent(gross['max'], 0)} at most; net "
        f"{span([net['min'], net['max']], whole_percent)}; "
        f"turnover {number(summary['trades']['turnover'], 1)} times a year",
    )
    if len(summary["instruments"]) > 1:
        parts = profit_parts(summary, _PROFITS_SHOWN)
        each = ", ".join(f"{name} {percent(profit)}" for name, profit in parts)
        yield "Profit", f"{percent(sum(profit for _, profit in parts))} in all: {each}"


def _without_doubtful(summary: Summary) -> list[tuple[str, str]]:
    if not (rest := summary.get("without_doubtful")):
        return []
    return [("", f"Without {count(len(rest['left_out']), 'doubtful session')}: {_performance(rest)}")]


def _without_excluded(summary: Summary) -> list[tuple[str, str]]:
    rest = summary.get("without_excluded")
    return [("", f"Without the excluded sessions: {_performance(rest)}")] if rest else []


def _drawdown_rows(trades: Trades) -> list[tuple[str, str]]:
    if not (drawn := trades.get("resampled_drawdown")):
        return []
    expected = (
        f"{percent(drawn['median'])} is typical, and one history in twenty is over {percent(drawn['p95'])}"
    )
    return [("Drawdown", f"with the trades resampled, {expected}")]


def describe_holdout(summary: Summary) -> str:
    def figures(of: Performance) -> str:
        return (
            f"Sharpe {number(of['sharpe'])}, {percent(of['total_return'])} in all, "
            f"largest drawdown {percent(of['max_drawdown'])}"
        )

    look, oos, interval = summary["holdout"], summary["oos"], summary["evidence"]["sharpe_interval"]
    taken = f"recorded on {look['recorded'][:10]}, and shown as it was" if look["repeated"] else "now spent"
    rows = [
        *_verdict(summary),
        ("Holdout", dates(oos)),
        ("Strategy", figures(oos)),
        *_without_doubtful(summary),
        ("95% interval", f"Sharpe {span(interval)}" if interval else "undefined"),
        ("Buy and hold", figures(summary["buy_and_hold"])),
        ("Before it", figures(summary["before_holdout"])),
        ("Look", f"number {look['number']} in this store, {taken}"),
        *(("Note", note) for note in summary["notes"]),
        *store_rows(summary.get("work", {})),
    ]
    return layout(f"{summary['name']}: holdout", rows)


def describe_plan(plan: StudyPlan) -> str:
    folds, work, storage = plan["folds"], plan["work"], plan["storage"]
    lines = [
        f"{fold['fold']:>3}  train {fold['train_start']} to {fold['train_end']}  "
        f"test {fold['test_start']} to {fold['test_end']}  {fold.get('held_out', '')}"
        for fold in folds
    ]
    if len(lines) > 2 * _FOLDS_SHOWN + 1:
        lines[_FOLDS_SHOWN:-_FOLDS_SHOWN] = ["  ..."]
    where = "in this process" if plan["ray"] == "off" else f"on {count(plan['workers'], 'worker')}"
    rows = [
        ("Data", f"{count(plan['instruments'], 'instrument')}, {count(plan['sessions'], 'session')}"),
        ("Folds", f"{len(folds):,}, after a warm-up of {count(plan['warmup'], 'session')}"),
        *(("", line) for line in lines),
        ("Trials", f"{plan['trials']['study']:,}, from {count(plan['cells'], 'cell')}"),
        (
            "Work",
            f"{count(work['to_compute'], 'unit')} in {count(plan['tasks'], 'task')}; {work['reused']:,} stored",
        ),
        ("Time", f"{duration(plan['wall_seconds'])} {where}; {in_decimals(plan['cpu_hours'], 3)} CPU-hours"),
        ("Memory", f"{plan['peak_bytes'] / 2**30:.1f} GB a process"),
        (
            "Storage",
            f"{count(storage['requests'], 'request')}, {storage['bytes_written'] / 2**20:,.0f} MB written",
        ),
        (
            "Cost",
            "give --price for a CPU-hour to see it" if plan["money"] is None else in_decimals(plan["money"]),
        ),
        *(("" if row else "Sizes", _size(size)) for row, size in enumerate(plan["sizes"])),
        ("Advice", _advice(plan["recommended"])),
        *(("Note", note) for note in plan["notes"]),
    ]
    return layout(f"{plan['name']}: plan", rows)


def _size(size: ClusterSize) -> str:
    where = count(size["machines"], "new machine") if size["where"] == "cluster" else size["where"]
    money = "" if size["money"] is None else f", costing {in_decimals(size['money'])}"
    return (
        f"{where}, {count(size['workers'], 'worker')}: {duration(size['wall_seconds'])}, "
        f"{in_decimals(size['cpu_seconds'] / 3600, 3)} CPU-hours{money}"
    )


def _advice(size: ClusterSize) -> str:
    if size["where"] != "cluster":
        return "Stay on this machine."
    return f"Use a cluster, with {count(size['machines'], 'new machine')} and {count(size['workers'], 'worker')}."


def layout(title: str, rows: Iterable[tuple[str, str]]) -> str:
    """Labelled rows, wrapped to the terminal. Control characters in users' text are dropped."""
    width = max(min(shutil.get_terminal_size((110, 24)).columns, 120), 60)
    lines = [
        textwrap.fill(
            text,
            width,
            initial_indent=f"  {label:<{_LABEL_WIDTH}}",
            subsequent_indent=" " * (_LABEL_WIDTH + 2),
            break_long_words=False,
            break_on_hyphens=False,
        )
        for label, text in rows
    ]
    return re.sub(r"[\x00-\x09\x0b-\x1f\x7f-\x9f]", "", "\n".join([title, "", *lines]))


def aligned(grid: Sequence[Sequence[str]]) -> str:
    """A table whose first column has names, and the others figures."""
    widths = [max(map(len, cells)) for cells in zip(*grid, strict=True)]
    lines = (
        "  ".join(["", name.ljust(widths[0]), *map(str.rjust, cells, widths[1:])]) for name, *cells in grid
    )
    return layout("\n".join(lines), []).rstrip()  # As a title, it is not wrapped.


def store_rows(work: WorkDone) -> list[tuple[str, str]]:
    new = ", which is new: it knows of no earlier research" if work.get("new_store") else ""
    return [("Store", work["store"] + new)] if "store" in work else []


def _verdict(summary: Summary) -> list[tuple[str, str]]:
    return [("Verdict", summary["verdict"].upper()), *(("", reason) for reason in summary["reasons"])]


def _model(model: ModelSummary) -> str:
    causes = {
        "gap": "by the gap",
        "shuffled": "by shuffled labels",
        "too_few_samples": "for too few samples",
        "not_eligible": "by the limits of [selection]",
    }
    rejected = [f"{times:,} rejected {causes[why]}" for why, times in model["rejected"].items() if times]
    text = ", ".join([f"{model['accepted']:,} of {count(model['fits'], 'fit')} accepted", *rejected])
    if made := model["forecasts"]:
        text += (
            f"; {percent(made['hit_rate'])} of {count(made['count'], 'forecast')} hit, with "
            f"{percent(made['share_up'])} of labels up; bias {made['bias']:.3g}, error {made['error']:.3g}"
        )
    return text


def _scheme_rows(summary: Summary) -> Iterator[tuple[str, str]]:
    if events := summary.get("events"):
        yield (
            "Events",
            f"{events['events']:,} in the data; {events['folds']:,} tested, {events['traded']:,} traded",
        )
    if cpcv := summary.get("cpcv"):
        sharpes = [path["sharpe"] for path in cpcv["paths"] if path["sharpe"] is not None]
        extremes = f"{number(min(sharpes, default=None))} to {number(max(sharpes, default=None))}"
        yield "Paths", f"{len(cpcv['paths']):,} from {count(len(cpcv['splits']), 'split')}, Sharpe {extremes}"
        embargo = cpcv["embargo"]
        lasts = f"{'' if embargo['died_away'] else 'over '}{embargo['measured']:,}"
        yield "Embargo", f"{count(embargo['sessions'], 'session')}; autocorrelation lasts {lasts}"
    if kfold := summary.get("instrument_kfold"):
        latest = kfold["folds"][-len(kfold["groups"]) :]
        period = "" if len(latest) == len(kfold["folds"]) else ", in the last period"
        yield "Groups", f"training -> validation: objective, regressed annual return, drawdown{period}"
        for fold, name, symbols in zip(
            latest[:_GROUPS_SHOWN], group_names(kfold), kfold["groups"], strict=False
        ):
            shown = {"objective": number, "regressed_annual_return": percent, "max_drawdown": percent}
            changes = ", ".join(
                f"{show(fold['training'][figure])} -> {show(fold['validation'][figure])}"
                for figure, show in shown.items()
            )
            flag = "; another peak than the rest" if fold["other_peak"] else ""
            yield "", f"{name} ({len(symbols)} held out): {changes}{flag}"


def _trades(trades: Trades) -> str:
    if not trades["count"]:
        return "none"
    text, even = f"{trades['count']:,}, {percent(trades['hit_rate'])} won", trades["break_even_cost_bps"]
    if even is None:
        return text
    if even <= 0:
        return f"{text}; there is no edge even without cost_bps"
    return f"{text}; the edge vanishes at a cost of {number(even, 0)} bp"


def _performance(figures: Performance, spread: str = "") -> str:
    return (
        f"Sharpe {number(figures['sharpe'])}{spread}, {percent(figures['annual_return'])} a year, "
        f"largest drawdown {percent(figures['max_drawdown'])}"
    )
