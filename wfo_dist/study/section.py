"""What every table of a study file has in common."""

from typing import Any

from pydantic import BaseModel, ConfigDict, model_validator

from wfo_dist.errors import suggestion


class Section(BaseModel):
    """An immutable table of settings. Validators raise ValueError with the cause and the remedy."""

    model_config = ConfigDict(frozen=True, allow_inf_nan=False, defer_build=True)

    @model_validator(mode="before")
    @classmethod
    def _refuse_unknown_keys(cls, table: Any) -> Any:
        if isinstance(table, dict):
            unknown = [str(key) for key in table if key not in cls.model_fields]
            if unknown:
                problems = (f"unknown key {key!r}. {suggestion(key, cls.model_fields)}" for key in unknown)
                raise ValueError(" ".join(problems))
        return table
