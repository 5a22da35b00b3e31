"""What the fits came to: their gates and curves, and their forecasts beside what then happened."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Any

import numpy as np

from wfo_dist.arrays import Array, Days, Floats, Times, evenly_spaced
from wfo_dist.errors import StrategyError, StudyError
from wfo_dist.execution.runner import BudgetedRunner
from wfo_dist.execution.stages import Stage
from wfo_dist.job import Job
from wfo_dist.models.definition import LoadedModel
from wfo_dist.models.inputs import Inputs
from wfo_dist.models.spans import Example, InSample, review_spans
from wfo_dist.models.training import (
    ACCEPTED,
    CURVES,
    FEWEST_FITTED,
    FEWEST_WITHHELD,
    GAP,
    NOT_TRADED,
    SHUFFLED,
    TOO_FEW,
    same_side,
)
from wfo_dist.scoring.scorer import Tried
from wfo_dist.search.schedule import Review
from wfo_dist.validation.split import Choice, SelectionGroup, Split

Columns = dict[str, Array]

_REJECTIONS = (GAP, SHUFFLED, TOO_FEW, NOT_TRADED)
_EXAMPLES, _MOST_POINTS, _MOST_PERIODS = 12, 200, 40
_SECONDS_A_LABEL = 1e-7


@dataclass(frozen=True, eq=False)
class Fit:
    """How one split's training went. Only an accepted fit has forecasts."""

    label: str
    split: Split
    score: float
    curves: Floats
    # By symbol, a run for each test: its first bar, which is the one before the test, and the forecasts.
    forecasts: dict[str, list[tuple[int, Floats]]]
    in_sample: InSample | None
    status: str
    fitted: int
    withheld: int
    frozen_pass: int
    rivals: list[float | None]
    warnings: list[str]

    @classmethod
    def of(cls, group: SelectionGroup, split: Split, tried: Tried) -> "Fit":
        arrays, details, forecasts = tried.arrays, dict(tried.details), {}
        symbols, shown, in_sample = details.pop("test_symbols"), details.pop("shown_symbol"), None
        if "forecasts" in arrays:
            runs = zip(
                arrays["first_bars"].tolist(), np.split(arrays["forecasts"], arrays["ends"]), strict=False
            )
            forecasts = {symbol: list(islice(runs, len(split.test))) for symbol in symbols}
            in_sample = InSample(shown, *(arrays[f"sample_{name}"] for name in InSample._fields[1:]))
        score = np.nan if tried.chosen is None else float(tried.scores[tried.chosen])
        return cls(group.name, split, score, arrays["curves"], forecasts, in_sample, **details)


def review_fits(
    job: Job, fits: Sequence[Fit], choices: Mapping[str, Sequence[Choice]], runner: BudgetedRunner
) -> Review:
    """The summary's entry, whose size does not grow with the instruments, and tables with every detail."""
    settings, tested = job.study.model, [fit for fit in fits if not fit.split.is_pending]
    assert settings is not None
    if all(fit.status == TOO_FEW for fit in fits):
        best = max(fits, key=lambda fit: fit.fitted + fit.withheld)
        raise StudyError(
            f"No training window has enough samples: the fullest has {best.fitted} to fit and {best.withheld} to "
            f"withhold, where {FEWEST_FITTED} and {FEWEST_WITHHELD} are needed. A bar is no sample if its label or "
            "any feature is NaN. Check those, lengthen validation.train, or change model.withheld."
        )
    forecasts, sessions = _forecasts(job, tested, runner)
    compared = [fit for fit in tested if fit.status != TOO_FEW]
    by_fold = defaultdict(list)
    for fit in tested:
        by_fold[fit.split.number].append(fit)
    examples = evenly_spaced(len(compared), _EXAMPLES)
    of_forecasts = "hit_rate" if settings.passes else "r_squared"
    score = job.study.selection.objective if settings.is_chosen_by_trading else of_forecasts
    summary = {
        "horizon": _model(job).definition.horizon,
        "passes": settings.passes,
        "gates": settings.gates,
        "max_gap": settings.max_gap,
        "score": f"withheld_{score}",
        **_counts(tested),
        "folds": [{"fold": number, **_counts(by_fold[number])} for number in sorted(by_fold)],
        "curves": _curves(sum(fit.curves for fit in compared) / len(compared)) if compared else None,
        "examples": [_row(compared[n]) | {"curves": _curves(compared[n].curves)} for n in examples],
        **_accuracy(job, forecasts["forecast"], forecasts["label"], sessions),
    }
    summary["spans"], spans = review_spans(job, _examples(tested, choices))
    rows = [_row(fit) for fit in tested]
    columns = {name: np.array([row[name] for row in rows]) for name in rows[0]}
    tables = {"fits": columns, "forecasts": forecasts, "spans": spans}
    if settings.passes:
        tables["passes"] = {
            **{name: np.repeat(columns[name], settings.passes) for name in ("symbol", "fold")},
            "pass": np.tile(np.arange(1, settings.passes + 1), len(rows)),
            **dict(zip(CURVES, np.hstack([fit.curves for fit in tested]), strict=True)),
        }
    notes = []
    if settings.passes and not settings.has_gate("shuffled"):
        notes.append('Without the "shuffled" gate, most models fitted to noise are accepted.')
    if summary["forecasts"] and summary["forecasts"]["share_up"] == 1:
        notes.append(
            "No label was below 0, so the account's figures say little. Judge the model by its hit rate."
        )
    if not any(fit.status == ACCEPTED for fit in fits):
        notes.append("Every fit was rejected, so the account stayed flat.")
    for warning, count in Counter(warning for fit in fits for warning in fit.warnings).most_common(3):
        notes.append(f"{count:,} of {len(fits):,} fits warned: {warning}")
    return Review({"model": summary}, tables, notes)


def _examples(fits: Sequence[Fit], choices: Mapping[str, Sequence[Choice]]) -> list[Example]:
    accepted, examples = [fit for fit in fits if fit.in_sample], []
    for fit in map(accepted.__getitem__, evenly_spaced(len(accepted), _EXAMPLES) if accepted else ()):
        followed = (choice for symbol in fit.forecasts for choice in choices.get(symbol, ()))
        choice = next((each for each in followed if each.split.number == fit.split.number), None)
        if fit.in_sample and choice and choice.parameters is not None:
            examples.append(Example(fit.split.number, choice.parameters, fit.in_sample, fit.forecasts))
    return examples


def _model(job: Job) -> LoadedModel:
    assert isinstance(job.strategy, LoadedModel)
    return job.strategy


def _labels(job: Job, symbols: list[str]) -> list[tuple[Times, Days, Floats]]:
    """Each instrument's times, sessions and labels. A fit cannot give these: labels outlast its test window."""
    seen = (job.panel.seen(job.members[symbol], len(job.calendar)) for symbol in symbols)
    return [(bars.time, bars.session, Inputs(_model(job), bars).labels()) for bars in seen]


def _counts(fits: Sequence[Fit]) -> dict[str, Any]:
    found = Counter(fit.status for fit in fits)
    return {
        "fits": len(fits),
        "accepted": found[ACCEPTED],
        "rejected": {why: found[why] for why in _REJECTIONS},
    }


def _row(fit: Fit) -> dict[str, Any]:
    at_frozen = fit.curves[:, fit.frozen_pass - 1] if fit.frozen_pass else np.full(len(CURVES), np.nan)
    return {
        "symbol": fit.label,
        "fold": fit.split.number,
        "status": fit.status,
        "training_samples": fit.fitted,
        "withheld_samples": fit.withheld,
        "best_pass": fit.frozen_pass,
        "score": fit.score,
        **dict(zip(CURVES, at_frozen.tolist(), strict=True)),
        "shuffles": len(fit.rivals),
        "best_shuffled_score": max((score for score in fit.rivals if score is not None), default=np.nan),
    }


def _curves(curves: Any) -> Columns:
    passes = evenly_spaced(curves.shape[1], _MOST_POINTS) + 1
    return {"pass": passes, **dict(zip(CURVES, curves[:, passes - 1].round(6), strict=True))}


def _forecasts(job: Job, fits: Sequence[Fit], runner: BudgetedRunner) -> tuple[Columns, Days]:
    """Those that were acted on inside a test window, and the session in which each was."""
    pieces: dict[str, list[tuple[int, int, Floats]]] = defaultdict(list)
    for fit in fits:
        for symbol, own in fit.forecasts.items():
            pieces[symbol] += [(fit.split.number, *piece) for piece in own]
    symbols = sorted(pieces)
    seconds = [job.members[symbol].entry.bars * _SECONDS_A_LABEL for symbol in symbols]
    found = Stage("Labelling", _labels, symbols, seconds, "the labels of {}".format).run(runner, job)
    parts = [[np.empty(0, kind) for kind in ("U1", int, "M8[us]", float, float, "M8[D]")]]
    for symbol, (times, sessions, labels) in zip(symbols, found, strict=True):
        for number, first, values in pieces[symbol]:
            made = np.flatnonzero(~np.isnan(values[:-1]))
            bars, names = first + made, (np.full(len(made), symbol), np.full(len(made), number))
            parts.append([*names, times[bars], values[made], labels[bars], sessions[bars + 1]])
    *columns, acted = map(np.concatenate, zip(*parts, strict=True))
    return dict(zip(("symbol", "fold", "time", "forecast", "label"), columns, strict=True)), acted


def _accuracy(job: Job, forecasts: Floats, labels: Floats, sessions: Days) -> dict[str, Any]:
    """Bias is the mean of forecast less label, and error its root mean square. `label_size` is that of no forecast."""
    known = ~np.isnan(labels)
    if not known.any():
        return {"forecasts": None, "periods": []}
    forecasts, labels, months = forecasts[known], labels[known], sessions[known].astype("M8[M]").astype(int)
    try:
        hits = np.asarray((_model(job).definition.hit or same_side)(forecasts, labels), float)
    except Exception as error:
        raise StrategyError(f"The hit test failed: {job.strategy.source.explain(error)}") from error
    length = next((length for length in (1, 3) if np.ptp(months) < length * _MOST_PERIODS), 12)
    starts, period = np.unique(months // length * length, return_inverse=True)

    def figures(group: Array) -> list[dict[str, Any]]:
        counts = np.bincount(group)
        terms = hits, labels > 0, forecasts - labels, (forecasts - labels) ** 2, labels**2
        hit, up, bias, square, size = (np.bincount(group, term) / counts for term in terms)
        names = "count", "hit_rate", "share_up", "bias", "error", "label_size"
        rows = zip(counts, hit, up, bias, square**0.5, size**0.5, strict=True)
        return [dict(zip(names, row, strict=True)) for row in rows]

    days = starts.astype("M8[M]").astype("M8[D]")
    return {
        "forecasts": figures(np.zeros(len(labels), int))[0],
        "period_months": length,
        "periods": [{"start": day, **row} for day, row in zip(days, figures(period), strict=True)],
    }
