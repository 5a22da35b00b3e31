"""The sources that a package's kernels could take code or constants from, and the cache folder that they name.

Numba's own cache watches one file for each function, so it goes stale when a helper or a constant changes.
"""

import re
from collections.abc import Iterator
from functools import cache
from pathlib import Path

from wfo_dist.hashing import digest

_ROOT = Path(__file__).parents[1]
_IMPORT = re.compile(rb"\nfrom wfo_dist([\w.]*) import (\([^)]*\)|.*)")
_COMPILED_CODE = re.compile(rb"\n(?:from wfo_dist.jit|from numba|import numba|class \w+\(NamedTuple)")


def kernel_folders() -> list[str]:
    """Within a cache's root, those that hold the kernels of this very source."""
    packages = {
        path.parent for path in _ROOT.rglob("*.py") if b"kernel\n" in _source(path).replace(b"\r", b"")
    }
    return [kernel_folder(package) for package in sorted(packages)]


@cache
def kernel_folder(package: Path) -> str:
    return f"kernels/{package.name}-{digest([_source(path) for path in kernel_sources(package)])}"


def kernel_sources(package: Path) -> list[Path]:
    """A package's files, and the modules that they take constants or functions from.

    A constant or a compiled helper may be built from other imports, so those are followed in turn.
    """
    followed, others = set(package.glob("*.py")), set[Path]()
    waiting = list(followed)
    while waiting:
        to_follow, to_include = _dependencies(waiting.pop())
        waiting += to_follow - followed
        followed |= to_follow
        others |= to_include
    return sorted(followed | others, key=str)


@cache
def _dependencies(path: Path) -> tuple[set[Path], set[Path]]:
    """The modules that give a file constants or compiled code, and those that give it only plain functions."""
    followed, others = set(), set()
    for file, names in _imports(path):
        if any(map(str.isupper, names)) or _has_compiled_code(file) or _passes_on(file, names):
            followed.add(file)
        elif any(map(str.islower, names)):
            others.add(file)
    return followed, others


def _imports(path: Path) -> Iterator[tuple[Path, list[str]]]:
    """Each of this project's modules that a file imports from, with the names that it takes."""
    for module, imported in _IMPORT.findall(_source(path)):
        names = re.findall(r"\w+", imported.decode())
        if (file := _module_file(module.decode())) is None:
            continue
        yield file, names
        if file.name == "__init__.py":  # A module that is imported whole may give any constant.
            modules = filter(None, (_module_file(f"{module.decode()}.{name}") for name in names))
            yield from ((inner, ["ANY"]) for inner in modules)


def _passes_on(path: Path, names: list[str]) -> bool:
    return path.name == "__init__.py" and any(map(str.islower, names))


@cache
def _has_compiled_code(path: Path) -> bool:
    return bool(_COMPILED_CODE.search(_source(path)))


@cache
def _module_file(module: str) -> Path | None:
    path = _ROOT.joinpath(*module.split("."))
    return next(filter(Path.is_file, (path / "__init__.py", path.with_suffix(".py"))), None)


@cache
def _source(path: Path) -> bytes:
    return path.read_bytes()
