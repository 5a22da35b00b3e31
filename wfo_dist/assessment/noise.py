"""The study's own search, run on shuffled sessions. None of it counts as a trial.

A grid is swept over all the training sessions at once. A sampler searches one fold's, as it does in the study.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from statistics import fmean, median
from typing import Any, NamedTuple

import numpy as np

from wfo_dist.arrays import scattered
from wfo_dist.evidence import shuffle_sessions
from wfo_dist.execution.runner import BudgetedRunner
from wfo_dist.execution.stages import Stage
from wfo_dist.hashing import digest
from wfo_dist.job import Job, identity
from wfo_dist.scoring.cost import CostModel, measure_sweep
from wfo_dist.scoring.instrument import LoadedInstrument
from wfo_dist.scoring.scorer import RuleScorer, evaluation, open_sweep
from wfo_dist.scoring.sweep import Loader, sharpe_scoring
from wfo_dist.search.by_split import SearchCache, split_keys
from wfo_dist.search.by_split_schedule import SECONDS_A_POINT
from wfo_dist.search.search import KnownScores, SampledSearch
from wfo_dist.study.cells import Cells
from wfo_dist.study.execution import RULES
from wfo_dist.validation.presence import Member
from wfo_dist.validation.split import SelectionGroup

PATHS, _FEWER_PATHS = 30, 10
_FEWEST_MEMBERS, _FEWEST_CELLS = 8, 32
_FEW_SECONDS, _SHARE_OF_RUN = 3.0, 0.25
# Sizes come from a typical cost, so that they repeat, unless the strategy proves this many times slower.
_TYPICAL_COST, _MUCH_SLOWER = CostModel(setup=4e-7, cell=6e-10), 4
_TYPICAL_SAMPLED_CELL, _TYPICAL_ASKING, _TYPICAL_TPE_ASKING = 8e-9, 2e-6, 1.2e-4
_SHUFFLE_VERSION = 1
_CELLS_AT_ONCE = 2**18


class Size(NamedTuple):
    paths: int
    members: int  # Of a portfolio
    cells: int


class Path(NamedTuple):
    """A search to run. Without a number it is on the real sessions."""

    group: SelectionGroup
    number: int | None


@dataclass(frozen=True, eq=False)
class NoisePlan:
    """Path `n` shuffles `drawn[n]`. `seconds` is the time of them all."""

    key: str
    drawn: Sequence[SelectionGroup]
    wanted: Size
    size: Size
    seconds: float = 0.0
    by_fold: bool = False

    @property
    def is_whole_search(self) -> bool:
        return self.size[1:] == self.wanted[1:]

    @property
    def notes(self) -> list[str]:
        cuts = [
            f"{used:,} of {whole:,} {what}"
            for used, whole, what in zip(
                self.size, self.wanted, ("paths", "instruments", "cells"), strict=True
            )
            if used < whole
        ]
        note = f"The noise test would dwarf the run, so it uses {', '.join(cuts)}."
        notes = [f"{note} Set evidence.noise_paths to have that many whole ones."] if cuts else []
        if self.by_fold:
            notes.append("Each noise path repeats one fold's search, and is compared with that fold's own.")
        return notes

    @property
    def paths(self) -> list[Path]:
        return [Path(group, number) for number, group in enumerate(self.drawn)]

    def stage(self, job: Job, paths: Sequence[Path]) -> Stage:
        keys = [
            f"cache/noise/{self.key}/{digest(self.size, group.label, [s.train for s in group.splits], number)}"
            for group, number in paths
        ]
        seconds = [self.seconds / self.size.paths for _ in paths]
        run = partial(_best_sharpes, self.size, self.by_fold)
        return Stage("Shuffling", run, paths, seconds, lambda _: "a noise path").cached(job.store, keys)


def plan_noise(job: Job, cost: CostModel | None = None) -> NoisePlan:
    """Writes nothing. Without the sweep's `cost`, it may time the strategy."""
    settings, seed = job.study.evidence, job.study.search.seed
    if settings.noise_paths == 0 or job.study.model:  # A model's test against noise is its own gate.
        return NoisePlan("", (), Size(0, 0, 0), Size(0, 0, 0))
    choosing, by_fold = job.splitter.choosing, job.study.search.is_sampled
    if by_fold:
        searches = (group.trained_on(split) for group in choosing for split in group.splits)
        choosing = [
            one for one in searches if any(job.members[s].live[: one.training[1]].any() for s in one.symbols)
        ]
        cells = (search := SampledSearch(job)).points[0]
        tried = digest(search.key(RuleScorer(job)), cells)
    else:
        cells, tried = len(job.grid), digest(identity.cell_identities(job, job.grid.cells))
    order = np.random.default_rng(seed).permutation(len(choosing))
    drawn = [choosing[row] for row in np.resize(order, settings.noise_paths or PATHS)]
    wanted = Size(len(drawn), len(drawn[0].symbols), cells)
    bars = [identity.group_key(job, each) for each in dict.fromkeys(drawn)]
    key = digest(
        _SHUFFLE_VERSION,
        identity.scoring_key(job),
        tried,
        bars,
        settings.noise_paths,
        settings.noise_drift,
        seed,
    )

    if earlier := job.store.get_json(f"cache/noise/{key}/plan"):
        size, seconds = Size(*earlier["size"]), earlier["seconds"]
    else:
        size, seconds = _affordable(job, choosing, drawn[0], wanted, cost)
    return NoisePlan(key, drawn[: size.paths], wanted, size, seconds, by_fold)


def run_noise(
    job: Job, plan: NoisePlan, sweeps: dict[str, dict[str, Any]], runner: BudgetedRunner
) -> dict[str, Any]:
    """The best yearly Sharpe ratio of each path, beside the same search's best on the real sessions."""
    real = {}
    if plan.is_whole_search and not plan.by_fold:
        yearly = math.sqrt(job.sessions_per_year)
        swept = {label: sweep["best_sharpe"] * yearly for label, sweep in sweeps.items() if sweep["cells"]}
        real = {group: swept[group.label] for group in plan.drawn if group.label in swept}
    paths = plan.paths
    unknown = [Path(group, None) for group in dict.fromkeys(plan.drawn) if group not in real]
    stage = plan.stage(job, paths + unknown)
    if stage.missing and not job.store.exists(key := f"cache/noise/{plan.key}/plan"):
        job.store.put_json(key, {"size": plan.size, "seconds": plan.seconds})
    best = dict(zip(stage.units, stage.run(runner, job), strict=True))
    real |= {path.group: best[path] for path in unknown}
    pairs = [(best[path], real[path.group]) for path in paths]
    pairs = [pair for pair in pairs if math.isfinite(sum(pair))]
    return {
        "best_sharpes": [best[path] for path in paths],
        "real_best_sharpes": [real[path.group] for path in paths],
        "real_best_sharpe": median(own for _, own in pairs) if pairs else None,
        "share_at_least_real": fmean(noise >= own for noise, own in pairs) if pairs else None,
        "drift": job.study.evidence.noise_drift,
        **plan.size._asdict(),
        "reduced": plan.size != plan.wanted,
    }


def _affordable(
    job: Job, choosing: list[SelectionGroup], typical: SelectionGroup, wanted: Size, cost: CostModel | None
) -> tuple[Size, float]:
    """The size to run, and its time."""
    ends = [(group, group.training[1]) for group in choosing]
    bars = fmean(job.panel.bars_before(group.symbols, end) for group, end in ends) / wanted.members
    if job.study.search.is_sampled:
        search, all_bars = SampledSearch(job), max(bars * wanted.members, 1)

        def as_sweep(asking: float, cell: float) -> CostModel:
            # The points are scored again for their Sharpe ratios, and so are the real search's.
            return CostModel(cell=asking / all_bars + 3 * (cell + SECONDS_A_POINT / all_bars))

        asking = _TYPICAL_TPE_ASKING if job.study.search.sampler == "tpe" else _TYPICAL_ASKING
        usual = as_sweep(asking, _TYPICAL_SAMPLED_CELL)
        measured = as_sweep(
            search.measure_asking(), RuleScorer(job).measure(typical, search.typical_batches(), 0.005).cell
        )
    else:
        intraday = any(member.entry.bars > len(member.own) for member in job.members.values())
        plain = not (typical.is_portfolio or intraday or any(map(job.uses_rule, RULES[:-1])))
        usual = replace(_TYPICAL_COST, cell=_TYPICAL_COST.cell * (1 if plain else 4))
        if job.is_portfolio_strategy and job.strategy.is_fitted:
            cost = None  # The sweep's has a fit for each fold, and a path has just one.
        measured = cost or measure_sweep(job, typical.unsplit(), job.grid.cells, 0.02, open_sweep)

    def seconds(size: Size, cost: CostModel) -> float:
        return size.paths * size.members * cost.seconds(bars, size.cells)

    def allowed(cost: CostModel) -> float:
        return max(_FEW_SECONDS, _SHARE_OF_RUN * seconds(wanted._replace(paths=len(choosing)), cost))

    def fitted(size: Size, cost: CostModel) -> Size:
        while seconds(size, cost) > allowed(cost) and (smaller := _smaller(job, size)) != size:
            size = smaller
        return size

    size = wanted
    if job.study.evidence.noise_paths is None:
        size = fitted(size, usual)
        if seconds(size, measured) > _MUCH_SLOWER * allowed(usual):
            size = fitted(size, measured)
    return size, seconds(size, measured)


def _smaller(job: Job, size: Size) -> Size:
    if size.paths > _FEWER_PATHS:
        return size._replace(paths=_FEWER_PATHS)
    if size.members > _FEWEST_MEMBERS and not job.is_portfolio_strategy:  # Its ranks need them all.
        return size._replace(members=max(size.members // 2, _FEWEST_MEMBERS))
    if size.cells > _FEWEST_CELLS:
        return size._replace(cells=max(size.cells // 2, _FEWEST_CELLS))
    return size._replace(paths=max(size.paths // 2, 1))


def _best_sharpes(size: Size, by_fold: bool, job: Job, paths: list[Path]) -> list[float]:
    return [_best_sharpe(size, by_fold, job, path) for path in paths]


def _best_sharpe(size: Size, by_fold: bool, job: Job, path: Path) -> float:
    symbols, load = _loader(size, job, path)
    group = replace(path.group if by_fold else path.group.unsplit(), symbols=symbols)
    if not by_fold:
        cells = job.grid.cells
        cells = cells.take(scattered(len(cells), size.cells)) if size.cells < len(cells) else cells
    elif path.number is None:
        cells = _points_tried(job, path.group, size.cells)
    else:
        search = SampledSearch(job)
        known = KnownScores(search, evaluation(open_sweep(job, group, load)))
        cells = search.cells(search.sample(group, group.splits[0], known, size.cells))
    sweep = open_sweep(job, group, load, sharpe_scoring(job))
    runs = (
        cells.take(slice(first, first + _CELLS_AT_ONCE)) for first in range(0, len(cells), _CELLS_AT_ONCE)
    )
    return float(np.fmax.reduce(np.hstack([sweep.score(some).scores[0] for some in runs])))


def _loader(size: Size, job: Job, path: Path) -> tuple[tuple[str, ...], Loader]:
    """The symbols that a path searches, and what loads their bars."""
    end = path.group.training[1]
    if job.is_portfolio_strategy:
        from wfo_dist.assessment.portfolio_noise import shuffling_loader

        return path.group.symbols, LoadedInstrument if path.number is None else shuffling_loader(
            job, end, path.number
        )
    members = [job.members[symbol] for symbol in path.group.symbols if job.members[symbol].live[:end].any()]
    members = [members[row] for row in scattered(len(members), size.members)]
    whole = [member.entry.load(job.store) for member in members]
    bars = [each.take(slice(np.searchsorted(each.session, job.panel.days[end]))) for each in whole]
    if path.number is not None:
        rng = np.random.default_rng([job.study.search.seed, path.number])
        bars = shuffle_sessions(bars, rng, job.study.evidence.noise_drift == "kept")
    by_symbol = {member.symbol: each for member, each in zip(members, bars, strict=True)}

    def load(job: Job, member: Member, end: int) -> LoadedInstrument:
        return LoadedInstrument(job, member, end, by_symbol[member.symbol])

    return tuple(by_symbol), load


def _points_tried(job: Job, alone: SelectionGroup, trials: int) -> Cells:
    """What one split's real search tried. Any other point on the real sessions would be a new trial."""
    scorer, search = RuleScorer(job), SampledSearch(job)
    group = next(group for group in scorer.groups() if alone.symbols[0] in group.symbols)
    (searches,) = SearchCache.of(search, scorer).find(scorer, split_keys(scorer, [group]))
    tried = next(
        tried for split, tried, _ in searches.read(job.store) if split.number == alone.splits[0].number
    )
    return search.cells(tried.points[: min(tried.sampled, trials)])
