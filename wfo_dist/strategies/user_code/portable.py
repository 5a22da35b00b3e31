"""A second digest for code whose first depends on the version of Python or of scikit-learn.

Python writes the insides of enums, named tuples and paths differently in each version, and estimators gain
settings. Users' stores hold digests of those. The ledger files them under this one too, and so finds them after
an upgrade.
"""

from enum import Enum
from inspect import isfunction, signature, unwrap
from pathlib import PurePath
from typing import Any

from wfo_dist.strategies.user_code.fingerprint import Fingerprint
from wfo_dist.strategies.user_code.hidden_state import is_estimator
from wfo_dist.strategies.user_code.places import is_library_file


class Portable(Fingerprint):
    @classmethod
    def code_if_needed(cls, found: Fingerprint, value: Any) -> str | None:
        """None if `found`, the fingerprint of `value`, is already the same in every version."""
        kinds = (part for part, _ in found._seen.values() if isinstance(part, type))
        is_needed = any(_is_written_by_python(kind) or is_estimator(kind) for kind in kinds)
        return cls(value, found._own).code if is_needed else None

    def _class(self, kind: type) -> Any:
        if not _is_written_by_python(kind):
            return super()._class(kind)
        if self._is_library(kind):
            return "Path" if issubclass(kind, PurePath) else kind.__name__
        members = {name: part for name, part in vars(kind).items() if _is_written_by_user(name, part)}
        if issubclass(kind, Enum):
            members |= {name: member.value for name, member in kind.__members__.items()}
        else:
            members |= {name: getattr(kind, name, None) for name in ("_fields", "_field_defaults")}
        return [kind.__name__, self._each(kind.__bases__), self._members(members)]

    def _settings(self, estimator: Any) -> dict[str, Any]:
        """Those that are not a library's defaults."""
        kind, settings = type(estimator), super()._settings(estimator)
        declared = signature(kind).parameters if self._is_library(kind) else {}
        defaults = {name: self._describe(each.default) for name, each in declared.items()}
        return {
            name: value for name, value in settings.items() if self._describe(value) != defaults.get(name)
        }

    def _state(self, value: Any) -> Any:
        return value.as_posix() if isinstance(value, PurePath) else super()._state(value)


def _is_written_by_python(kind: type) -> bool:
    return issubclass(kind, Enum | PurePath) or (issubclass(kind, tuple) and hasattr(kind, "_fields"))


def _is_written_by_user(name: str, member: Any) -> bool:
    function = unwrap(member.fget if isinstance(member, property) else member)  # type: ignore[arg-type]
    if isfunction(function):
        file = function.__code__.co_filename
        return file != "<string>" and not is_library_file(file)
    return not name.startswith("_") and type(member).__name__ != "_tuplegetter"
