"""Where a grid's work is kept in the store, and which of it is already there.

cache/scores/<sweep>/<subject>-<first cell>-<end cell>   a subject's scores in every fold, for a run of blocks
cache/choices/<walk>/<part>                              the choices of some subjects: a part
cache/surfaces/<part>                                    the sums of that part's surfaces
"""

from collections import defaultdict
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from typing import Any

from wfo_dist.errors import StoreError
from wfo_dist.hashing import digest
from wfo_dist.simulation.windows import Span
from wfo_dist.store import Store

# By subject: {"picked": one `Picked` for each of its folds, "review", "sweep": `summarise_sweep`, "owner"}.
Part = dict[str, dict[str, Any]]


class WorkLost(StoreError):
    """Stored work that a run was counting on is gone or damaged. Planning again will redo it."""


@dataclass(frozen=True)
class Shelf:
    """`sweep` identifies all that scores depend on but the subject; `walk` adds the way of choosing."""

    sweep: str
    walk: str

    def scores_key(self, subject: str, cells: Span) -> str:
        return f"{self.scores_stem(subject)}-{cells[0]}-{cells[1]}"

    def scores_stem(self, subject: str) -> str:
        return f"cache/scores/{self.sweep}/{subject}"

    def choices_key(self, subjects: Iterable[str]) -> str:
        return f"cache/choices/{self.walk}/{digest(sorted(subjects))}"

    def surface_key(self, subjects: Iterable[str]) -> str:
        return f"cache/surfaces/{digest(self.walk, sorted(subjects))}"

    def stored_scores(self, store: Store) -> dict[str, list[Span]]:
        found = defaultdict(list)
        for key in store.list(f"cache/scores/{self.sweep}/"):
            subject, first, end = key.rpartition("/")[2].split("-")
            found[subject].append((int(first), int(end)))
        return found

    def stored_parts(self, store: Store, wanted: Collection[str]) -> tuple[list[Part], list[Part]]:
        """Parts that hold only wanted subjects and no subject twice, the largest first; and the other parts."""
        whole = store.get_json(self.choices_key(wanted))
        if whole is not None and store.exists(self.surface_key(whole)):
            return [whole], []
        stored = store.each(store.get_json, store.list(f"cache/choices/{self.walk}/"))
        left, parts, others = set(wanted), [], []
        for part in sorted(filter(None, stored), key=len, reverse=True):
            if left.issuperset(part) and store.exists(self.surface_key(part)):
                left.difference_update(part)
                parts.append(part)
            else:
                others.append(part)
        return parts, others

    def discard_outdated(self, store: Store, parts: Iterable[Part], current: Part) -> None:
        """Drop the parts made for bars that have since been restated, or each dividend would leave some."""
        owners = {result.get("owner") for result in current.values()} - {None}
        for part in parts:
            if any(key not in current and result.get("owner") in owners for key, result in part.items()):
                store.delete([self.choices_key(part), self.surface_key(part)])


def gaps(covered: Iterable[Span], cells: int) -> list[Span]:
    """The runs of cells that none of `covered` holds."""
    found, reached = [], 0
    for first, end in [*sorted(covered), (cells, cells)]:
        if first > reached:
            found.append((reached, first))
        reached = max(reached, end)
    return found
