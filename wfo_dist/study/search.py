"""The `[search]` table: which cells of the parameter space are tried."""

from typing import Literal

from pydantic import NonNegativeInt

from wfo_dist.study.section import Section


class SearchSettings(Section):
    where: str | None = None
    sampler: Literal["grid"] = "grid"
    seed: NonNegativeInt = 0
