"""What every table of a study file has in common, and what is wrong with a setting, in the user's words."""

import re
import reprlib
from typing import Any

from pydantic import BaseModel, ConfigDict, ValidatorFunctionWrapHandler, field_validator, model_validator
from pydantic_core import ErrorDetails

from wfo_dist.errors import suggestion

_LARGEST_INTEGER = 2**128  # NumPy suggests seeds of this size.
_REMEDIES = {
    "execution": "add [execution] with `cost_bps = 5`: a study states its costs, even if they are 0",
    "execution.cost_bps": "add `cost_bps = 5`: a study states its costs, even if they are 0",
    "strategy": 'add [strategy] with `use = "sma_cross"` or `use = "my_rules.py:name"`',
}
_NUMBER = "give a plain number, without a unit or a percent sign: 3% is 0.03, and 5 bp is cost_bps = 5"
_DATE = "write a date as year-month-day, such as 2016-01-04"
# By pydantic's type of error, where its own words are a programmer's.
_WANTED = {
    "float_parsing": _NUMBER,
    "int_parsing": "give a whole number, without a unit",
    "date_from_datetime_inexact": _DATE,
    "date_from_datetime_parsing": _DATE,
    "string_type": "give text, in quotes",
    "tuple_type": 'give a list, as in ["A", "B"], or for a list of tables double the brackets',
    "too_short": "list at least one",
}
_URL = re.compile(r"https?:/+[^\s'\"]+|\w+://[^\s'\"]*@[^\s'\"]*", re.IGNORECASE)
_QUOTED = reprlib.Repr()
_QUOTED.maxstring = _QUOTED.maxother = 10_000  # Shortened only once its URLs are hidden.
_HUGE = "<a huge number>"
_UNPRINTED = re.compile(r"<int instance with [^>]*>")  # How later Pythons show one, with its address


class Section(BaseModel):
    """An immutable table of settings. Validators raise ValueError with the cause and the remedy."""

    model_config = ConfigDict(frozen=True, allow_inf_nan=False, defer_build=True, hide_input_in_errors=True)

    @model_validator(mode="before")
    @classmethod
    def _refuse_unknown_keys(cls, table: Any) -> Any:
        if isinstance(table, dict):
            unknown = [str(key) for key in table if key not in cls.model_fields]
            if unknown:
                problems = (f"unknown key {key!r}. {suggestion(key, cls.model_fields)}" for key in unknown)
                raise ValueError(" ".join(problems))
        return table

    @field_validator("*", mode="wrap")
    @classmethod
    def _refuse_truth_as_number(cls, written: Any, validate: ValidatorFunctionWrapHandler) -> Any:
        value = validate(written)
        if isinstance(written, bool) and type(value) in (int, float):
            raise ValueError("give a number, not true or false")
        if type(value) is int and abs(value) >= _LARGEST_INTEGER:
            raise ValueError("the number is too large")
        return value


def without_urls(text: str) -> str:
    """A web address may be a webhook's, and one with `@` holds a password. Both are secrets."""
    return _URL.sub("<URL>", text)


def explain(problem: ErrorDetails) -> str:
    """One line with the field, its value and what is wanted."""
    return without_urls(_explain(problem))


def quoted(value: object) -> str:
    try:
        return without_urls(_UNPRINTED.sub(_HUGE, _QUOTED.repr(value)))[:80]
    except ValueError:  # Python refuses to print an integer of thousands of digits.
        return _HUGE


def _explain(problem: ErrorDetails) -> str:
    field = ".".join(str(part) for part in problem["loc"])
    if problem["type"] == "missing":
        return f"{field} is missing: {_REMEDIES.get(field, 'add it')}"
    message = problem["msg"].removeprefix("Value error, ").replace("Input should", "it should")
    message = _WANTED.get(problem["type"], message)
    if problem["type"] in ("less_than", "less_than_equal") and 1 in problem["ctx"].values():
        message += ": it is a fraction, so 3% is 0.03"
    if isinstance(problem["input"], dict) and not field.startswith("params."):
        return f"[{field}] {message}" if field else message
    if "hook" in field or (field.startswith("alerts") and not isinstance(problem["input"], int | float)):
        return f"{field}: {message}"
    return f"{field} = {quoted(problem['input'])}: {message}"
