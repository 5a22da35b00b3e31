"""Scheduling a grid of a rule: what is stored, how the rest is cut into tasks, and what that will cost."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cache, cached_property, partial

import numpy as np

from wfo_dist.arrays import Span
from wfo_dist.execution.runner import BudgetedRunner
from wfo_dist.execution.stages import Capacity, Stage
from wfo_dist.hashing import digest
from wfo_dist.job import identity
from wfo_dist.scoring.cost import measure_sweep
from wfo_dist.scoring.scorer import Scorer, open_sweep, sweep_type
from wfo_dist.scoring.sweep import look_ahead_reruns
from wfo_dist.search.one_pass import GroupWork, ScoreCache, choose_part, merge_surfaces, sweep_pieces
from wfo_dist.search.schedule import Estimate, Schedule, Selection, Surface, choices_by_symbol
from wfo_dist.search.search import Search
from wfo_dist.strategies.causality import SLOWEST_RERUN_SECONDS
from wfo_dist.strategies.tracing import traced_sample

# Past this, whole groups' scores are not stored: they are recomputed about as fast as they could be read.
_MOST_KEPT_BYTES = 2**31
_FEWEST_MERGED, _MOST_MERGED, _SHORTEST_MERGE_SECONDS = 4, 24, 0.2
_PORTFOLIO_PIECE_CELLS = 1500
_COMPARED_CELLS = 60
_SCORE_BYTES, _MOMENT_BYTES, _SURFACE_BYTES = 9, 80, 20
# To store a score, find its neighbourhood's, choose among them and add it to the surface.
SECONDS_A_SCORE = 2.2e-8


class OnePassSchedule(Schedule):
    """Large groups are swept in pieces first. Small ones share a task that both sweeps and chooses."""

    def __init__(self, search: Search, scorer: Scorer) -> None:
        super().__init__(search, scorer)
        job, splits = self.job, self.job.splitter.splits
        scores = digest(scorer.key(), scorer.cell_key(job.grid.cells), job.splitter.has_surface)
        written = {name: repr(axis) for name, axis in job.axes.items()}  # Choices are stored as written.
        picking = job.study.selection.pick, job.study.selection.shared_peak, job.study.selection.top
        first_test = job.panel.days[splits[0].testing[0]]
        self.cache = ScoreCache(
            scores,
            digest(scores, search.identity, written, picking, first_test, len(splits)),
        )
        self.works = [
            GroupWork(group, digest(identity.group_key(job, group), [split.number for split in group.splits]))
            for group in self.groups
        ]
        self.promised: set[str] = set()  # Scores that another variation will store before this one runs
        self._scores = len(job.grid) * len(splits)
        self._score_bytes = self._scores * 8 + self._scores // 8  # A float, and a bit for being eligible
        self.keeps_scores = (
            job.splitter.has_surface and self._score_bytes * len(self.works) <= _MOST_KEPT_BYTES
        )

    def survey(self, probe_seconds: float) -> None:
        job = self.job
        self._parts, self._other_parts = self.cache.stored_parts(job.store, [work.key for work in self.works])
        chosen = set().union(*self._parts)
        self._waiting = [work for work in self.works if work.key not in chosen]
        if self._waiting:
            stored = self.cache.stored_scores(job.store) | {
                key: [(0, len(job.grid))] for key in self.promised
            }
            self.promised = set()
            known = {key: result for part in self._other_parts for key, result in part.items()}
            self._waiting = [
                replace(work, stored=tuple(stored.get(work.key, ())), known=known.get(work.key))
                for work in self._waiting
            ]
            self.scorer.check_look_ahead()
            typical = sorted(self._waiting, key=self._bars)[len(self._waiting) * 2 // 3]
            self.cost = measure_sweep(job, typical.group, job.grid.cells, probe_seconds, open_sweep)

    def stages(self, capacity: Capacity) -> list[Stage]:
        cells, longest = len(self.job.grid), capacity.task_seconds(sum(map(self._seconds, self._waiting)))
        pieces, works = [], []
        for work in self._waiting:
            own = self._pieces(work, longest, capacity.workers)
            pieces += [(work, piece) for piece in own]
            works.append(replace(work, stored=(*work.stored, *own)))
        sweeping = Stage(
            "Sweeping",
            partial(sweep_pieces, self.cache),
            pieces,
            [self.cost.seconds(self._bars(work), end - first) for work, (first, end) in pieces],
            label=lambda piece: f"cells {piece[1][0]} to {piece[1][1] - 1} of {piece[0].group.label}",
            backtests=lambda piece: (piece[1][1] - piece[1][0]) * len(piece[0].group.symbols),
            task_seconds=0,
        )
        # Each task stores a whole surface for another to merge, so it must be long beside that.
        worthwhile = 100 * self._scores * SECONDS_A_SCORE
        choosing = Stage(
            "Choosing" if pieces else "Sweeping",
            partial(choose_part, self.cache, self.keeps_scores),
            works,
            [self._seconds(work) for work in works],
            label=lambda work: f"the choices of {work.group.label}",
            backtests=lambda work: cells * len(work.group.symbols),
            task_seconds=min(max(longest, worthwhile), 5 * longest),
            last_task_seconds=max(longest / 4, min(worthwhile / 10, longest)),
        )
        return [sweeping, choosing]

    def estimate(self, capacity: Capacity) -> Estimate:
        job, cells, (sweeping, choosing) = self.job, len(self.job.grid), self.stages(capacity)
        units = sum(work.units(job, (0, cells)) for work in self.works)
        missing = sum(work.units(job, gap) for work in self._waiting for gap in work.missing(cells))
        kept = len(self._waiting) if self.keeps_scores else len({work.key for work, _ in sweeping.units})
        parts = len(list(choosing.batches(capacity)))
        moments = _MOMENT_BYTES * sum(end - first for _, (first, end) in sweeping.units)
        room = sweep_type(job, job.splitter.splits).peak_bytes(job)
        bars = max(member.entry.bars for member in job.members.values())
        return Estimate(
            cells=cells,
            trials=cells * len(job.splitter.trial_labels),
            units=units,
            units_stored=units - missing,
            peak_bytes=self._scores * (2 * _SCORE_BYTES + 8 + _SURFACE_BYTES) + room,
            requests=2 * len(sweeping.units) + 4 * parts + kept + 2 * len(job.members),
            bytes_written=kept * self._score_bytes + moments + parts * self._scores * _SURFACE_BYTES,
            comparing_seconds=self.cost.seconds(bars, min(cells, _COMPARED_CELLS) + 1),
        )

    def run(self, runner: BudgetedRunner) -> Selection:
        job, (sweeping, choosing), parts = self.job, self.stages(runner), list(self._parts)
        runner.meter.units_computed += sum(sweeping.run(runner, job))
        for part, units in choosing.run(runner, job):
            parts.append(part)
            runner.meter.units_computed += units
        whole = {key: result for part in parts for key, result in part.items()}
        merged, each = [list(part) for part in parts], self._scores * SECONDS_A_SCORE
        while len(merged) > 1:
            merge, seconds = partial(merge_surfaces, self.cache), [each] * len(merged)
            # Each task leaves a sum for another round, so it must be long enough to repay that.
            tasks = min(
                runner.workers, int(sum(seconds) / max(_FEWEST_MERGED * each, _SHORTEST_MERGE_SECONDS))
            )
            length = each * (min(-(-len(merged) // max(tasks, 1)), _MOST_MERGED) - 0.5)
            stage = Stage("Merging", merge, merged, seconds, lambda _: "a surface")
            merged = replace(stage, task_seconds=length, last_task_seconds=length).run(runner, job)
        if len(parts) > 1:
            job.store.put_json(self.cache.choices_key(whole), whole)
        self.cache.discard_outdated(job.store, self._other_parts, whole)

        def surface() -> Surface:
            total = self.cache.surface(job.store, list(whole))
            tested = [split.number for split in job.splitter.tested]
            sums, counts = total["sums"], total["counts"]
            means = np.divide(sums, counts, out=np.full(sums.shape, np.nan), where=counts > 0)
            return Surface(tested, job.grid.cells, *means[:, : len(tested)])

        return Selection(
            choices_by_symbol(job, {work.group: whole[work.key]["picked"] for work in self.works}),
            cache(surface),
            trials=len(job.grid) * len(job.splitter.trial_labels),
            sweeps={
                work.group.label: whole[work.key]["sweep"] for work in self.works if whole[work.key]["sweep"]
            },
            addresses=self.addresses(),
        )

    def addresses(self) -> dict[str, dict[str, str]]:
        """Where the scores of each instrument that chooses for itself are kept, and which folds they are of."""
        found = {}
        for work in () if self.job.splitter.is_portfolio else self.works:
            own = {split.number for split in work.group.splits}
            marks = "".join("01"[split.number in own] for split in self.job.splitter.splits)
            found[work.group.label] = {"key": self.cache.scores_stem(work.key), "folds": marks}
        return found

    @cached_property
    def _reruns(self) -> int:
        """The calls that checking an instrument's choices for look-ahead will take."""
        job = self.job
        if job.is_portfolio_strategy:  # Its choices are checked when they are traded.
            return 0
        legs = len(next(iter(job.members.values())).entry.legs)
        traced = traced_sample(job.strategy, job.strategy_cells(job.grid.cells.take(slice(1))), legs, 1)
        return look_ahead_reruns(job) if traced is None else 0

    def _bars(self, work: GroupWork) -> float:
        return self.job.panel.bars_before(work.group.symbols, work.group.training[1])

    def _seconds(self, work: GroupWork) -> float:
        """To score what is missing, choose, and confirm the choices."""
        cells, group, bars = len(self.job.grid), work.group, self._bars(work)
        sweeping = sum(self.cost.seconds(bars, end - first) for first, end in work.missing(cells))
        # A portfolio of rules loads each member to check it, and again to score it.
        passes = 2 if group.is_portfolio and not self.job.is_portfolio_strategy else 1
        call = bars / len(group.symbols) * self.cost.cell
        rerunning = self._reruns * max(min(call, SLOWEST_RERUN_SECONDS), call / 32)
        # However slow it is, each chosen cell is called three more times. About half the folds repeat a choice.
        repeating = 1.5 * min(len(group.splits), cells) * call * bool(self._reruns)
        rerunning = len(group.symbols) * (rerunning + repeating)
        confirming = (bars * passes * self.cost.chosen + rerunning) * min(self.job.study.selection.top, cells)
        return sweeping + cells * len(group.splits) * SECONDS_A_SCORE + (0 if work.known else confirming)

    def _pieces(self, work: GroupWork, longest: float, workers: int) -> list[Span]:
        """The runs of cells that get a task each, if the group is too large for one."""
        cost, bars, cells, block = self.cost, self._bars(work), len(self.job.grid), self.job.grid.block_cells
        if cost.seconds(bars, cells) <= 2 * longest:
            return []
        # Each piece pays the set-up again, so it must be long beside that, unless workers would idle.
        wanted = max(longest / bars, 10 * cost.setup) / cost.cell
        if work.group.is_portfolio and not self.job.is_portfolio_strategy:
            # Each piece also computes every member's indicators again.
            wanted = max(wanted, min(_PORTFOLIO_PIECE_CELLS, 60 * longest / bars / cost.cell))
        count = (
            workers * max(round(cells / wanted / workers), 1)
            if len(self._waiting) < workers
            else cells / wanted
        )
        size = block * int(np.ceil(cells / max(count, 1) / block))
        return [
            (at, min(at + size, end)) for first, end in work.missing(cells) for at in range(first, end, size)
        ]


def share_sweeps(schedules: Sequence[Schedule]) -> None:
    """Variations that differ only in their windows, or in the way they pick, need one pass over the bars."""
    first: dict[tuple[str, str], tuple[OnePassSchedule, int]] = {}
    for schedule in schedules:
        job = schedule.job
        if not isinstance(schedule, OnePassSchedule) or not schedule.keeps_scores:
            continue
        if not job.splitter.is_sequential or job.strategy.is_fitted:
            continue
        for index, work in enumerate(schedule.works):
            # A portfolio's members are weighted by their warm-ups, and a delisting depends on the last window.
            warmup = work.group.is_portfolio and job.study.validation.warmup
            last_window = job.study.data.universe and work.group.training[1]
            # A pass over broken windows sums one run of periods for the probability of overfitting.
            broken = any(len(split.train) > 1 for split in work.group.splits) and work.key
            # Calendars differ where only some of the variations have revealed their holdout.
            group = work.group.label, work.group.is_portfolio
            same = digest(group, warmup, last_window, broken, len(job.calendar))
            leader, place = first.setdefault((schedule.cache.scores, same), (schedule, index))
            if leader is not schedule:
                led = leader.works[place]
                if work.key not in (led.key, *(other.key for other in led.companions)):
                    leader.works[place] = replace(led, companions=(*led.companions, work))
                schedule.promised.add(work.key)
