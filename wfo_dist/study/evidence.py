"""The `[evidence]` table: how much work goes into judging a result. None of it changes the result."""

from typing import Literal

from pydantic import Field

from wfo_dist.study.section import Section


class EvidenceSettings(Section):
    """`noise_paths` left out means 30, or fewer where they would dwarf the run."""

    noise_paths: int | None = Field(default=None, ge=0, le=10_000)
    noise_drift: Literal["kept", "removed"] = "kept"
    resamples: int = Field(default=1000, ge=200, le=100_000)
