"""The `[search]` table: which cells of the parameter space are tried."""

from typing import Literal, Self

from pydantic import Field, NonNegativeInt, model_validator

from wfo_dist.study.section import Section

MAX_TRIALS = 100_000


class SearchSettings(Section):
    where: str | None = None
    """A condition that every cell must meet, such as `"fast < slow"`."""
    sampler: Literal["grid", "tpe", "random", "qmc"] = "grid"
    """`"grid"` tries every cell. The others try `trials` points in each fold."""
    trials: int | None = Field(default=None, ge=1, le=MAX_TRIALS, strict=True)
    """The points that a sampler tries for each instrument and fold. A sampler needs it, and a grid refuses
    it."""
    seed: NonNegativeInt = 0
    """Seeds everything random in the study."""

    @property
    def is_sampled(self) -> bool:
        return self.sampler != "grid"

    @model_validator(mode="after")
    def _trials_go_with_a_sampler(self) -> Self:
        if self.is_sampled and self.trials is None:
            raise ValueError(f'sampler = "{self.sampler}" needs `trials`, the points to try in each fold')
        if not self.is_sampled and self.trials is not None:
            raise ValueError('a grid tries every cell, so remove `trials`, or add sampler = "tpe"')
        return self
