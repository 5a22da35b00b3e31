"""From a study's `strategy.use` to a strategy."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from wfo_dist.errors import StudyError, suggestion
from wfo_dist.strategies import built_ins
from wfo_dist.strategies.definition import Declared, Strategy
from wfo_dist.strategies.user_code import load_user_code

BUILT_INS = tuple(name for name, value in vars(built_ins).items() if isinstance(value, Declared))


def load_strategy(use: str | Callable[..., Any], base: Path) -> Strategy:
    """Load a built-in by name, "file.py:name" (relative to `base`), "module:name", or a function."""
    if isinstance(use, str) and ":" not in use and not use.endswith(".py"):
        if use not in BUILT_INS:
            raise StudyError(
                f"strategy.use: there is no built-in {use!r}. {suggestion(use, BUILT_INS)} "
                'For your own, write "file.py:function".'
            )
        use = f"{built_ins.__name__}:{use}"
    loaded = Strategy(load_user_code(use, base))
    loaded.check_definition()
    return loaded
