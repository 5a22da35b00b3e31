"""How fast files become bars: `python benchmarks/ingest.py [--rows N] [--files N]`."""

import argparse
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.csv as csv

from wfo_dist.data.dataset import load_dataset
from wfo_dist.store import Store
from wfo_dist.study.data import DataSettings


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


def timed(job: Callable[[], object]) -> tuple[float, float]:
    """Wall and CPU seconds."""
    wall, cpu = time.perf_counter(), time.process_time()
    job()
    return time.perf_counter() - wall, time.process_time() - cpu


def show(label: str, seconds: tuple[float, float]) -> None:
    print(f"{label:<46}{seconds[0]:7.2f} s wall{seconds[1]:7.2f} s CPU")


def one_large_file(folder: Path, rows: int) -> None:
    path = folder / "MINUTES.csv"
    write_bars(path, np.datetime64("2005-01-01T00:00:00") + 60 * np.arange(rows), seed=0)
    settings = DataSettings(path=str(path))
    parses, ingests = [], []
    for _ in range(3):
        parses.append(timed(lambda: csv.read_csv(path)))
        with tempfile.TemporaryDirectory(dir=folder) as store:
            ingests.append(timed(lambda: load_dataset(settings, Store(store))))
    show(f"{rows:,} rows, PyArrow's parse alone", min(parses))
    show(f"{rows:,} rows, into an empty store", min(ingests))
    wall, cpu = np.divide(min(ingests), min(parses))
    print(f"{'Ratio, best of three':<46}{wall:7.2f}{cpu:14.2f}")


def many_daily_files(folder: Path, files: int) -> None:
    days = np.busday_offset("2000-01-03", np.arange(5041))
    paths = [folder / "daily" / f"S{number}.csv" for number in range(files)]
    paths[0].parent.mkdir()
    last_lines = []
    for number, path in enumerate(paths):
        write_bars(path, days, seed=number)
        *lines, last = path.read_bytes().splitlines(keepends=True)
        path.write_bytes(b"".join(lines))
        last_lines.append(last)
    settings, store = DataSettings(path=str(paths[0].parent)), Store(folder / "store")

    def run(label: str) -> None:
        time.sleep(0.1)  # Files written a moment ago are always checked by content.
        show(f"{files} files of 5,040 rows, {label}", timed(lambda: load_dataset(settings, store)))

    run("into an empty store")
    run("unchanged")
    before = sum(entry.size for entry in store.entries())
    for path, last in zip(paths, last_lines, strict=True):
        with path.open("ab") as file:
            file.write(last)
    run("one more row each")
    print(f"The store grew from {before:,} to {sum(entry.size for entry in store.entries()):,} bytes.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=10_000_000)
    parser.add_argument("--files", type=int, default=500)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        if options.files:
            many_daily_files(Path(folder), options.files)
        if options.rows:
            one_large_file(Path(folder), options.rows)


if __name__ == "__main__":
    main()
