"""Each split's score from statistics of its stretches, as they are once its tests' trades are left out."""

from dataclasses import dataclass
from functools import cached_property, lru_cache
from itertools import pairwise

import numpy as np

from wfo_dist.arrays import Bools, Floats, Ints
from wfo_dist.engine.schemes.block_layout import BlockFold
from wfo_dist.engine.scoring import Scores
from wfo_dist.simulation import stretches
from wfo_dist.simulation.objectives import Scoring, Workings, score_windows

# A step fills a slot with a stretch. It says whether a training span opens with that, and has the slot of the
# step before it in its splits, or -1.
SLOT, STRETCH, OPENS, PREVIOUS = range(4)


@dataclass(frozen=True, eq=False)
class Merges:
    """The first slots are spare, two for each stretch. Steps fill others, and `merges` the rest."""

    edges: Ints  # Of the stretches
    steps: Ints  # In order of stretch
    tested: Bools  # [step, group]: whose trades it leaves out. The last column is for no group
    merges: Ints
    lengths: Ints  # Of each slot
    slot: Ints  # Of each fold
    last: Ints  # The slot of each fold's last step

    @cached_property
    def steps_by_stretch(self) -> list[slice]:
        firsts = np.searchsorted(self.steps[:, STRETCH], np.arange(len(self.edges))).tolist()
        return [slice(*ends) for ends in pairwise(firsts)]

    @cached_property
    def left_out(self) -> Bools:
        """By [stretch, group], whether any step leaves that group's trades out of it."""
        return np.array([self.tested[steps].any(axis=0) for steps in self.steps_by_stretch])

    def new_slots(self, cells: int) -> Floats:
        return np.zeros((len(self.lengths), stretches.STATISTICS, cells))

    def score(self, scoring: Scoring, slots: Floats, found: Scores, rows: slice) -> None:
        """Once the steps' slots are filled for the cells in `rows`."""
        none_held, first_edges = np.zeros((1, slots.shape[2])), np.zeros(len(self.slot), np.int64)
        workings = Workings(slots, none_held, self.merges, self.slot, first_edges, self.lengths)
        arrays = found.scores, found.eligible, np.empty((2, 0, 0), np.float32)
        score_windows(workings, scoring.criteria, arrays, rows.start, rows.stop - rows.start)


@lru_cache(maxsize=16)
def plan_merges(folds: tuple[BlockFold, ...], groups: int) -> Merges:
    """Splits that begin alike share their merges."""
    edges = np.unique([span for fold in folds for span in fold.spans])
    place = {edge: index for index, edge in enumerate(edges.tolist())}
    lengths = 2 * np.diff(edges).tolist()
    joined: dict[tuple[int | None, int, tuple[int, ...]], tuple[int, int]] = {}
    steps, merges, ends = [], [], []
    for fold in folds:
        slot, last = None, -1
        for start, end in fold.spans:
            earlier = tuple(
                group for group, test in zip(fold.tested, fold.tests, strict=False) if test[0] < start
            )
            for stretch in range(place[start], place[end]):
                if (key := (slot, stretch, earlier)) not in joined:
                    steps.append(((len(lengths), stretch, stretch == place[start], last), earlier))
                    lengths.append(lengths[stretch])
                    if slot is not None:
                        merges.append((len(lengths), slot, len(lengths) - 1))
                        lengths.append(lengths[slot] + lengths[stretch])
                    joined[key] = len(lengths) - 1, steps[-1][0][SLOT]
                slot, last = joined[key]
        ends.append((slot, last))
    steps.sort(key=lambda step: step[0][STRETCH])
    tested = np.zeros((len(steps), groups + 1), bool)
    for row, (_, earlier) in enumerate(steps):
        tested[row, list(earlier)] = True
    return Merges(
        edges,
        np.array([step for step, _ in steps], np.int64),
        tested,
        np.array(merges, np.int64).reshape(-1, 3),
        np.array(lengths),
        *np.array(ends).T.copy(),
    )
