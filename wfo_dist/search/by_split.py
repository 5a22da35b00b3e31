"""Searches that take one split at a time: a sampler's, and any of a model.

cache/searches/<search>/<group>-<first split>-<splits>-<their content>-<trials>-<pick>   a run of splits
cache/conclusions/<search>/<content of all the group's splits, trials, pick>            a rule's choices
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache, partial
from itertools import groupby, zip_longest
from typing import Any, NamedTuple

import numpy as np

from wfo_dist.arrays import Hashes
from wfo_dist.evidence.overfitting import summarise_sweep
from wfo_dist.execution.stages import WorkLost
from wfo_dist.hashing import digest
from wfo_dist.job import Job, identity
from wfo_dist.ledger import Ledger
from wfo_dist.ledger.records import distinct
from wfo_dist.parameters.space import first_of_each, grid_order
from wfo_dist.scoring.scorer import Scorer, Tried, open_sweep
from wfo_dist.scoring.sweep import pbo_periods
from wfo_dist.search.samplers import BLIND
from wfo_dist.search.search import Search, search_for
from wfo_dist.search.top import together
from wfo_dist.store import Store
from wfo_dist.study.cells import Parameters
from wfo_dist.validation.split import SelectionGroup, Split

MOST_SWEPT = 2000
_EXAMPLES = 48
_ARRAYS = ("points", "scores", "eligible", "neighbourhood")
_FACTS = ("sampled", "used", "chosen", "parameters", "details")


class Place(NamedTuple):
    """Where one split's search is. The greatest is the most useful: the finished, or else the longest."""

    is_finished: bool  # With this study's budget and way of choosing
    trials: int
    key: str
    row: int  # In the run


class Searched(NamedTuple):
    split: Split
    tried: Tried
    counted_as: str  # Identifies the trials that the ledger was told of


@dataclass(frozen=True, eq=False)
class GroupSearches:
    """A group, and for each of its splits the content that the search depends on and where it is stored."""

    group: SelectionGroup
    contents: Sequence[str]
    places: Sequence[Place | None]

    @property
    def missing(self) -> list[int]:
        return [index for index, place in enumerate(self.places) if not (place and place.is_finished)]

    def read(self, store: Store) -> Iterator[Searched]:
        return read_searches(store, [self])


@dataclass(frozen=True)
class SearchCache:
    search: str
    trials: int
    pick: str  # With the number of cells picked

    @classmethod
    def of(cls, search: Search, scorer: Scorer) -> "SearchCache":
        study = search.job.study
        pick = f"{study.selection.pick}{study.selection.top}"
        return cls(digest(search.key(scorer), list(search.job.axes)), study.search.trials or 0, pick)

    def run_key(self, searches: GroupSearches, first: int, count: int) -> str:
        content = digest(searches.contents[first : first + count])
        name = f"{_owner(searches.group)}-{searches.group.splits[first].number}-{count}-{content}"
        return f"cache/searches/{self.search}/{name}-{self.trials}-{self.pick}"

    def conclusion_key(self, scorer: Scorer, searches: GroupSearches) -> str:
        counted = [_counted_as(scorer, label) for label in searches.group.trial_labels()]
        return f"cache/conclusions/{self.search}/{digest(searches.contents, self.trials, self.pick, counted)}"

    def find(self, scorer: Scorer, contents: dict[SelectionGroup, list[str]]) -> list[GroupSearches]:
        """`contents` has the `Scorer.split_key` of each split of some groups."""
        stored = defaultdict(list)
        only = _owner(*contents) if len(contents) == 1 else ""
        for key in scorer.job.store.list(f"cache/searches/{self.search}/{only}"):
            stored[key.rpartition("/")[2].partition("-")[0]].append(key)
        return [self._places(group, own, stored[_owner(group)]) for group, own in contents.items()]

    def _places(self, group: SelectionGroup, contents: list[str], keys: Sequence[str]) -> GroupSearches:
        indices = {str(split.number): index for index, split in enumerate(group.splits)}
        offers: list[list[Place]] = [[] for _ in contents]
        for key in keys:
            _, number, count, content, trials, pick = key.rpartition("/")[2].split("-")
            first = indices.get(number, len(contents))
            if digest(contents[first : first + int(count)]) == content:
                finished = (int(trials), pick) == (self.trials, self.pick)
                for index in range(int(count)):
                    offers[first + index].append(Place(finished, int(trials), key, index))
        return GroupSearches(group, contents, [max(offered, default=None) for offered in offers])


def split_keys(scorer: Scorer, groups: Sequence[SelectionGroup]) -> dict[SelectionGroup, list[str]]:
    return {group: [scorer.split_key(group, split) for split in group.splits] for group in groups}


def discard_damaged(store: Store, groups: Iterable[GroupSearches]) -> None:
    keys = list({place.key for searches in groups for place in searches.places if place})
    is_sound = store.each(lambda key: store.get_arrays(key) is not None, keys)
    store.delete([key for key, sound in zip(keys, is_sound, strict=True) if not sound])


def read_searches(store: Store, groups: Sequence[GroupSearches]) -> Iterator[Searched]:
    """The search of each split of each group, in order."""
    if not all(place for each in groups for place in each.places):
        raise WorkLost(f"A search keeps being lost from {store.uri}. Check the disk or the server.")
    splits = (split for each in groups for split in each.group.splits)
    places = (place for each in groups for place in each.places if place)
    runs = [(key, [place.row for place in own]) for key, own in groupby(places, lambda place: place.key)]
    stored = store.each(partial(read_run, store), [key for key, _ in runs])
    for (_, rows), run in zip(runs, stored, strict=True):
        yield from (Searched(next(splits), *run[row]) for row in rows)


def read_run(store: Store, key: str) -> list[tuple[Tried, str]]:
    if (stored := store.get_arrays(key)) is None:
        raise WorkLost.at(store, key)
    (arrays, meta), found, start = stored, [], 0
    for row, own in enumerate(meta["splits"]):
        columns: dict[str, Any] = {name: arrays[name][start : start + own["points"]] for name in _ARRAYS}
        more = {name: arrays[f"{row}.{name}"] for name in own["arrays"]}
        found.append((Tried(**columns, **{name: own[name] for name in _FACTS}, arrays=more), own["counted"]))
        start += own["points"]
    return found


def runs_of(
    units: Iterable[tuple[GroupSearches, int]], scorer: Scorer
) -> list[tuple[GroupSearches, list[int]]]:
    """Consecutive splits of a group are a run, which shares one stored object and one record in the ledger.

    A split with forecasts is a run by itself, or each new bar in the last test would spoil the others too.
    """
    runs: list[tuple[GroupSearches, list[int]]] = []
    for searches, index in units:
        if runs and runs[-1][0] is searches and runs[-1][1][-1] == index - 1 and not scorer.forecasts_tests:
            runs[-1][1].append(index)
        else:
            runs.append((searches, [index]))
    return runs


def search_splits(
    cache: SearchCache, scorer_type: type[Scorer], job: Job, units: list[tuple[GroupSearches, int]]
) -> list[None]:
    """Search some splits, each given as its group and its index there. The results go to the store."""
    search, scorer, read = search_for(job), scorer_type(job), lru_cache(1)(partial(read_run, job.store))
    for searches, indices in runs_of(units, scorer):
        group, found = searches.group, {}
        for split, place in ((group.splits[index], searches.places[index]) for index in indices):
            earlier = read(place.key)[place.row][0] if place else None
            found[split] = scorer.search(group, split, partial(search.find, group, split), earlier)
        # The ledger first: no score may be stored for a point that has not been counted.
        labels = {split: group.trained_on(split).label for split in found}
        if not search.is_exhaustive:
            _count(
                job, _by_label([(labels[split], _trials(search, scorer, found[split])) for split in found])
            )
        counted = {label: _counted_as(scorer, label) for label in set(labels.values())}
        key = cache.run_key(searches, indices[0], len(indices))
        _write_run(job.store, key, [(found[split], counted[labels[split]]) for split in found])
    return []


def count_trials(
    search: Search, scorer: Scorer, group: SelectionGroup, found: Sequence[Searched]
) -> dict[str, int]:
    """A sampler's distinct trials and its evaluations, over all of a group's splits."""
    trials = [(group.trained_on(split).label, _trials(search, scorer, tried)) for split, tried, _ in found]
    by_label = _by_label(trials)
    # Stored searches may now be other trials, as when their portfolio has gained a member.
    if {each.counted_as for each in found} != {_counted_as(scorer, label) for label in by_label}:
        _count(search.job, by_label)
    return {"trials": sum(map(len, by_label.values())), "evaluations": sum(len(cells) for _, cells in trials)}


def conclude(scorer_type: type[Scorer], job: Job, groups: list[GroupSearches]) -> list[dict[str, Any]]:
    """For each group of a sampled rule: its confirmed picks, its counts, and a sweep to judge it by."""
    search, scorer, conclusions = search_for(job), scorer_type(job), []
    for searches in groups:
        group, found = searches.group, list(searches.read(job.store))
        counts = count_trials(search, scorer, group, found)
        by_rank = zip_longest(*(_traded_cells(search, each.tried) for each in found))
        ranked = map(open_sweep(job, group).confirm, by_rank)
        picked = [together(picks) for picks in zip(*ranked, strict=True)]
        sweep = _sweep(search, group, [each.tried for each in found], counts["trials"])
        conclusions.append({"picked": picked, "sweep": sweep, **counts})
    return conclusions


def _traded_cells(search: Search, tried: Tried) -> Sequence[Parameters | None]:
    """Best first, or None alone if it stays flat."""
    rows = search.ranked(tried.points[: tried.used], tried.scores, tried.eligible, tried.neighbourhood)
    return list(search.cells(tried.points[rows])) if rows else [None]


def _sweep(
    search: Search, group: SelectionGroup, found: Sequence[Tried], trials: int
) -> dict[str, Any] | None:
    """Points that were drawn without regard to any score, over all the training sessions.

    Those that a sampler was led to would bias the probability of overfitting, and new ones would be trials.
    """
    if not (periods := pbo_periods(group)) or search.job.strategy.is_fitted:
        return None
    most = min(search.points[0], MOST_SWEPT)
    blind = BLIND if search.job.study.search.sampler == "tpe" else most
    points = np.vstack([tried.points[: min(tried.sampled, blind)] for tried in found])
    points = points[first_of_each(points)[:most]]
    cells = search.cells(points[grid_order(points)])
    moments = open_sweep(search.job, group.unsplit()).score(cells, periods).moments
    sweep = summarise_sweep(np.diff(periods).ravel(), *moments)
    rows = [sweep["best_row"] or 0, *np.random.default_rng(0).permutation(len(cells))[:_EXAMPLES].tolist()]
    return sweep | {"best_row": 0, "examples": [cells[row] for row in dict.fromkeys(rows)], "trials": trials}


def _write_run(store: Store, key: str, found: Sequence[tuple[Tried, str]]) -> None:
    arrays = {name: np.concatenate([getattr(tried, name) for tried, _ in found]) for name in _ARRAYS}
    splits = []
    for row, (tried, counted) in enumerate(found):
        arrays |= {f"{row}.{name}": array for name, array in tried.arrays.items()}
        facts = {name: getattr(tried, name) for name in _FACTS}
        splits.append(facts | {"points": len(tried.points), "arrays": list(tried.arrays), "counted": counted})
    store.put_arrays(key, arrays, {"splits": splits})


def _owner(group: SelectionGroup) -> str:
    return "portfolio" if group.is_portfolio else digest(group.label)


def _trials(search: Search, scorer: Scorer, tried: Tried) -> Hashes:
    return scorer.trials(search.cells(tried.points[: tried.used]))


def _by_label(trials: Sequence[tuple[str, Hashes]]) -> dict[str, Hashes]:
    labels = dict.fromkeys(label for label, _ in trials)
    return {
        label: distinct(np.concatenate([own for name, own in trials if name == label])) for label in labels
    }


def _count(job: Job, trials: dict[str, Hashes]) -> None:
    for label, cells in trials.items():
        identity.record_trials(job, Ledger(job.store), [label], cells)


def _counted_as(scorer: Scorer, label: str) -> str:
    """Identifies what, beside its point, makes a stored search's cell a trial."""
    return digest(scorer.trial_family, label)
