"""No validation at all: one split that trains and tests on every session after the warm-up."""

from collections.abc import Sequence

from wfo_dist.errors import StudyError
from wfo_dist.study.study import Study
from wfo_dist.validation.split import Split
from wfo_dist.validation.splitter import Signals, Splitter


class WholeSplitter(Splitter):
    """For `wfo sweep`."""

    trains_on_past = False

    def split(self, study: Study, signals: Signals) -> list[Split]:
        end = len(self.panel.calendar)
        if not (live := self.panel.live_before(end)):
            raise StudyError(
                f"The history is too short: validation.warmup = {self.warmup} leaves none of its {end:,} "
                "sessions. Shorten it, or give more data."
            )
        return [self._from(min(int(member.live.argmax()) for member in live))]

    def own_splits(self, symbol: str) -> Sequence[Split]:
        """An instrument that is scored by itself starts after its own warm-up."""
        member = self.panel.members[symbol]
        if self.is_portfolio:
            return self.splits
        if not member.live[:-1].any():
            return []
        return [self._from(int(member.live.argmax()))]

    def _from(self, first: int) -> Split:
        sessions = ((first, len(self.panel.calendar)),)
        return Split(0, sessions, sessions)
