"""The failures that users are told about, each with its exit status."""

from collections.abc import Iterable, Sequence
from decimal import Decimal
from difflib import get_close_matches

NEEDS_SCIKIT_LEARN = "Models need scikit-learn. Install it with: pip install scikit-learn"


class WfoError(Exception):
    """A failure whose message says where, what and the remedy. Shown without a traceback."""

    exit_status = 1


class InputError(WfoError):
    """The user's study, data, strategy or command line is at fault."""

    exit_status = 2


class StudyError(InputError):
    """A setting is missing, unknown or impossible."""


class DataError(InputError):
    """Bars cannot be found, or cannot be read without guessing."""


class StrategyError(InputError):
    """A strategy raised, returned unusable targets or looked ahead."""


class StoreError(WfoError):
    """The store cannot be read or written."""


class BudgetError(WfoError):
    """The run would cost more than its budget."""

    exit_status = 3


def suggestion(word: str, known: Iterable[str]) -> str:
    """A sentence that offers the known word nearest to a misspelt one, or lists them."""
    options = list(known)
    by_letters = {option.casefold(): option for option in reversed(options)}
    if nearest := get_close_matches(word.casefold(), by_letters, n=1):
        return f"Did you mean {by_letters[nearest[0]]!r}?"
    return f"Known: {some(options, 20) or 'none'}."


def in_decimals(amount: float, digits: int = 4) -> str:
    """To that many significant digits, without the exponent that nobody writes for money or hours."""
    return f"{Decimal(f'{amount:.{digits}g}'):f}"


def some(names: Sequence[str], most: int = 8) -> str:
    """The first few, and how many more there are."""
    return ", ".join(names[:most]) + (f" and {len(names) - most:,} more" if names[most:] else "")


def unsettled_label(horizon: int, evidence: StrategyError) -> StrategyError:
    return StrategyError(
        f"A label must be settled within its horizon = {horizon} bars: declare the horizon that it really has. "
        f"{evidence}"
    )
