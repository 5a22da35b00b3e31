"""The `[evidence]` table: how a result is judged. None of it changes the series."""

from pathlib import Path
from typing import Any, Literal, Self

from pydantic import Field, model_validator

from wfo_dist.study.data import Location, Spelling, Zone, anchored_path
from wfo_dist.study.section import Section


class BenchmarkSettings(Spelling):
    """A file of prices, or of a factor's returns in excess of the risk-free rate. Its path alone will do."""

    path: Location
    """The file of prices or returns."""
    column: str | None = None
    """The column to read. The default is the one with the benchmark's name, else the close, else the only
    one."""
    values: Literal["prices", "returns", "percent"] = "prices"
    """What the column holds. 1% is 0.01 in `"returns"` and 1 in `"percent"`, and both are taken to be in excess
    of the risk-free rate."""
    stamped: Literal["start", "end"] | None = None
    """Whether each row is dated at the start or the end of its period, as for an outside series."""
    timezone: Zone | None = None
    """The zone of the benchmark's own market, as for an outside series."""

    @model_validator(mode="before")
    @classmethod
    def _from_path(cls, table: Any) -> Any:
        return {"path": table} if isinstance(table, str | Path) else table


class EvidenceSettings(Section):
    noise_paths: int | None = Field(default=None, ge=0, le=10_000)
    """How many times to repeat the search on shuffled sessions. The default is 30, or fewer where they would
    take much longer than the run. 0 turns them off."""
    noise_drift: Literal["kept", "removed"] = "kept"
    """Whether the shuffled sessions keep the market's mean return."""
    resamples: int = Field(default=1000, ge=200, le=100_000)
    """The number of bootstrap resamples behind the intervals and each instrument's p-value."""
    benchmarks: dict[str, BenchmarkSettings] = Field(default_factory=dict, max_length=50)
    """Prices or factors that the study must beat as well, each under `[evidence.benchmarks.NAME]`."""

    def anchored(self, base: Path) -> Self:
        """These settings with every relative path taken from `base`."""
        moved = {
            name: one.model_copy(update={"path": anchored_path(one.path, base)})
            for name, one in self.benchmarks.items()
        }
        return self.model_copy(update={"benchmarks": moved})
