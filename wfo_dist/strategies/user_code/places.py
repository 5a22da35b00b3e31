"""Tells the user's own files from installed libraries."""

import site
import sysconfig
from functools import cache, lru_cache
from pathlib import Path
from types import ModuleType

from wfo_dist import errors


@lru_cache(maxsize=4096)
def is_library_file(filename: str) -> bool:
    if filename.startswith("<frozen"):
        return True
    path = Path(filename).resolve()
    installed = {"site-packages", "dist-packages"}.intersection(path.parts)
    return bool(installed) or any(path.is_relative_to(folder) for folder in _library_folders())


def is_library(module: ModuleType) -> bool:
    names = vars(module)
    if names.get("__name__") == "__main__":  # Under `python -m cProfile`, its file is not the script's.
        return False
    filename = names.get("__file__") or next(iter(names.get("__path__", ())), None)
    if filename is None:
        return names.get("__spec__") is not None
    return is_library_file(filename) or Path(filename).suffix in (".so", ".pyd")


@cache
def _library_folders() -> list[Path]:
    folders = [sysconfig.get_path("stdlib"), site.getusersitepackages(), Path(errors.__file__).parent]
    return [Path(str(folder)).resolve() for folder in folders]
