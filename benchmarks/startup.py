"""How soon the command answers, beside importing a library."""

import os
import runpy
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from tempfile import mkdtemp
from unittest import mock

from benchmarks.bench import Bench
from benchmarks.measure import Usage, command, wfo
from benchmarks.table import Row

CONFIGS = Path(__file__).parents[1] / "configs"


def quickstart_command(bench: Bench) -> tuple[str | Path, ...]:
    """On an empty store."""
    if not (CONFIGS / "bars").is_dir():
        runpy.run_path(str(CONFIGS / "demo_bars.py"), run_name="__main__")
    folder = Path(mkdtemp(dir=bench.folder))
    return "run", CONFIGS / "quickstart.toml", "--store", folder / "store", "--out", folder / "out"


def rows(bench: Bench) -> Iterator[Row]:
    def quickstart() -> Usage:
        return wfo(*quickstart_command(bench))

    def least(run: Callable[..., Usage], *arguments: str) -> float:
        """The first run may have to fill a cache."""
        return min(run(*arguments).cpu for _ in range(2 if bench.quick else 4))

    for what, own, library in (
        ("`wfo --help`", least(wfo, "--help"), "pandas"),
        ("The quickstart on an empty store", least(quickstart), "vectorbt"),
    ):
        importing = least(command, sys.executable, "-c", f"import {library}")
        basis = f"{own:.2f} CPU-s against {importing:.2f}"
        yield Row(f"{what}, against `import {library}`", own / importing, "times as long", basis, at_most=1)
    if not bench.quick:
        with mock.patch.dict(os.environ, WFO_CACHE=mkdtemp(dir=bench.folder)):
            first, second = quickstart().wall, quickstart().wall
        yield Row(
            "The first run after installing", first, "s on the clock", f"{second:.1f} s warm", at_most=7.5
        )
