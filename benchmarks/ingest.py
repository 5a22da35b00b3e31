"""How fast CSV files become bars in the store."""

import time
from collections.abc import Callable, Iterator
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pyarrow as pa
import pyarrow.csv as csv

from benchmarks.bench import Bench
from benchmarks.measure import timed
from benchmarks.table import Row
from wfo_dist.data.dataset import load_dataset
from wfo_dist.store import Store
from wfo_dist.study.data import DataSettings

ROWS, FILES, SESSIONS = 10_000_000, 500, 5040


def write_bars(path: Path, times: np.ndarray, seed: int) -> None:
    random = np.random.default_rng(seed)
    close = 100 * np.exp(np.cumsum(random.normal(0, 0.7 / np.sqrt(len(times)), len(times))))
    opens = close * (1 + random.normal(0, 0.002, len(times)))
    prices = {
        "open": opens,
        "high": np.maximum(opens, close) * 1.001,
        "low": np.minimum(opens, close) * 0.999,
    }
    columns = {name: values.round(4) for name, values in {**prices, "close": close}.items()}
    csv.write_csv(pa.table({"time": times, **columns, "volume": random.integers(1, 10**6, len(times))}), path)


def rows(bench: Bench) -> Iterator[Row]:
    shrink = 50 if bench.quick else 1
    for what, write, size, most in (
        ("rows in one file", _one_file, ROWS // shrink, 2),
        (f"files of {SESSIONS:,} rows", _daily_files, FILES // shrink, None),
    ):
        seconds = []
        for count in (size // 10, size):
            with TemporaryDirectory(dir=bench.folder) as folder:
                write(Path(folder), count)
                parsing, (wall, cpu) = _parse_and_ingest(Path(folder), bench)
            seconds.append(cpu)
        basis = (
            f"{wall:.2f} s on the clock against {parsing[0]:.2f}; {cpu:.2f} CPU-s against {parsing[1]:.2f}"
        )
        yield Row(
            f"{size:,} {what}, against PyArrow's parse",
            wall / parsing[0],
            "times as long",
            basis,
            at_most=most,
        )
        basis = f"{seconds[1]:.2f} CPU-s against {seconds[0]:.2f}"
        yield Row(
            f"{size:,} {what}, against a tenth", seconds[1] / seconds[0], "times as long", basis, at_most=10
        )


def _one_file(folder: Path, rows: int) -> None:
    write_bars(folder / "MINUTES.csv", np.datetime64("2005-01-01T00:00:00") + 60 * np.arange(rows), seed=0)


def _daily_files(folder: Path, files: int) -> None:
    days = np.busday_offset("2000-01-03", np.arange(SESSIONS))
    for number in range(files):
        write_bars(folder / f"S{number}.csv", days, seed=number)


def _parse_and_ingest(folder: Path, bench: Bench) -> list[np.ndarray]:
    """The least seconds of each, on the clock and of CPU."""

    def both_clocks(job: Callable[..., object], *arguments: object) -> tuple[float, float]:
        started = time.perf_counter()
        cpu, _ = timed(job, *arguments)
        return time.perf_counter() - started, cpu

    parses, ingests = [], []
    for _ in range(bench.repeats):
        parses.append(both_clocks(lambda: [len(csv.read_csv(path)) for path in folder.iterdir()]))
        with TemporaryDirectory(dir=bench.folder) as store:
            ingests.append(both_clocks(load_dataset, DataSettings(path=str(folder)), Store(store)))
    return [np.min(times, axis=0) for times in (parses, ingests)]
