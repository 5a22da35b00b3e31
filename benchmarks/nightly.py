"""A night's revalidation against the cold run, each as a whole command on daily CSV files."""

import io
import json
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import pandas as pd
import pyarrow as pa
from pyarrow import csv

from benchmarks import measure
from benchmarks.bench import Bench
from benchmarks.table import Row
from benchmarks.workloads import Workload, span

NIGHTS, DIVIDENDS = 3, 8
USUAL = Workload(instruments=500)
FINE = replace(USUAL, params={"fast": span(1, 200, 1), "slow": span(201, 450, 1)})


class Feed:
    """A study whose files gain a session each night."""

    def __init__(self, bench: Bench, workload: Workload) -> None:
        prepared = bench.prepare(workload)
        self.folder, self.sessions = prepared.folder, prepared.workload.sessions
        self.frames = replace(prepared.workload, sessions=self.sessions + NIGHTS + 1).frames()
        # The files are written here, since a Parquet file cannot be added to.
        prepared.frames = {}
        self.study = prepared.study
        for symbol, frame in self.frames.items():
            self._path(symbol).write_bytes(_text(frame[: self.sessions], header=True))

    def night(self, dividends: int = 0) -> float:
        """Deliver a session and revalidate. Returns the CPU-seconds."""
        self.sessions += 1
        payers = list(self.frames)[:: -(-len(self.frames) // dividends)] if dividends else ()
        for symbol, frame in self.frames.items():
            if symbol in payers:
                frame.iloc[: self.sessions - 1, :4] *= 0.995
                self._path(symbol).write_bytes(_text(frame[: self.sessions], header=True))
            else:
                with self._path(symbol).open("ab") as file:
                    file.write(_text(frame[self.sessions - 1 : self.sessions], header=False))
        usage = self.command("revalidate", "--as-of", frame.index[self.sessions - 1].date(), "--json")
        (night,) = json.loads(usage.output)["studies"]
        swept, restated = night["work"]["computed"], night["changes"]["restated"]
        assert len(night["returns"]) == 1 and bool(swept) == bool(payers) and len(restated) == len(payers)
        return usage.cpu

    def command(self, verb: str, *options: object) -> measure.Usage:
        places = "--store", self.folder / "store", "--out", self.folder / "out"
        return measure.wfo(verb, self.study, *places, "--ray", "off", *options)

    def _path(self, symbol: str) -> Path:
        return self.folder / "bars" / f"{symbol}.csv"


def _text(frame: pd.DataFrame, header: bool) -> bytes:
    columns = {"date": pa.array(frame.index.to_numpy().astype("M8[D]"))}
    columns |= {name: frame[name].to_numpy().round(4) for name in frame}
    sink = io.BytesIO()
    csv.write_csv(pa.table(columns), sink, csv.WriteOptions(include_header=header))
    return sink.getvalue()


def _ordinary(feed: Feed) -> float:
    return sorted(feed.night() for _ in range(NIGHTS))[NIGHTS // 2]


def rows(bench: Bench) -> Iterator[Row]:
    feed = Feed(bench, USUAL)
    cold = feed.command("run").cpu
    usual, paying = _ordinary(feed), feed.night(DIVIDENDS)
    for what, cpu, most in (
        ("An ordinary night", usual, 0.15),
        ("A night with eight dividends", paying, None),
    ):
        basis = f"{cpu:.2f} CPU-s against {cold:.1f}"
        yield Row(
            f"{what}, on 500 instruments by 4,851 cells", cpu / cold, "of a cold run", basis, at_most=most
        )

    feed = Feed(bench, FINE)
    feed.command("run")
    fine = _ordinary(feed)
    what, basis = (
        "An ordinary night with 50,000 cells, against 4,851",
        f"{fine:.2f} CPU-s against {usual:.2f}",
    )
    yield Row(what, fine / usual, "times as long", basis, at_most=1.2)
