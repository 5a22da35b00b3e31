"""The `[validation]` table: how history is cut into training and testing."""

from datetime import date
from typing import Any, Literal

from pydantic import NonNegativeInt

from wfo_dist.study.lengths import Length, measure
from wfo_dist.study.section import Section


class ValidationSettings(Section):
    scheme: Literal["rolling", "anchored"] = "rolling"
    train: Length | None = None
    test: Length | None = None
    warmup: NonNegativeInt | None = None
    first_test: date | None = None
    purge: NonNegativeInt | None = None
    holdout_from: date | None = None
    reason: str | None = None

    @property
    def trains_on_past_only(self) -> bool:
        return True

    def specification(self) -> dict[str, Any]:
        """The settings that can change a result, with "1y" and "12m" written alike."""
        settings = self.model_dump(mode="json", exclude={"reason"}, exclude_none=True)
        for name in {"train", "test"} & settings.keys():
            if not isinstance(period := measure(settings[name]), int):
                settings[name] = f"{period.months}m" if period.months else f"{period.days}d"
        return settings
