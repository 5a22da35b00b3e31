"""What a long history of research adds to a run."""

import os
import re
from collections.abc import Iterator
from pathlib import Path
from unittest.mock import patch

import numpy as np

import wfo_dist
from benchmarks import measure
from benchmarks.bench import Bench
from benchmarks.stages import QUICKSTART
from benchmarks.table import Row
from wfo_dist import Study, evidence
from wfo_dist.hashing import digest
from wfo_dist.ledger import Ledger, Shown, Specification, records
from wfo_dist.ledger.journal import Journal
from wfo_dist.store import Store


def fill(store: Path, looks: int) -> None:
    """Add rivals of the store's one study: half backtests and half studies, each with its own cell and series."""
    ledger, rng = Ledger(Store(store)), np.random.default_rng(0)
    (first,), (kept,) = (
        records.read_all(ledger.store, kind) for kind in (records.DEFINITIONS, records.SERIES)
    )
    sessions, symbols = ledger.series(kept["name"])[0], first["symbols"]
    rule, period = (first["strategy"], first["code"]), sessions[[0, -1]].tolist()
    with patch.object(Journal, "save"):  # Once at the end will do.
        for number in range(looks):
            family, cell = (
                first["family"] | {"execution": {"cost_bps": number % 50}},
                np.array([number], np.uint64),
            )
            ledger.record_trials(family, symbols, cell)
            if number % 2:
                identity = ledger.record_backtest(family, symbols, cell, *period)
            else:
                identity, settings = digest(number), first["settings"] | {"params": {"fast": [number]}}
                ledger.record_specification(
                    Specification(
                        identity, f"study {number}", *rule, family, settings, symbols, cell, *period
                    )
                )
                outcome = {
                    "sharpe": 0.0,
                    "verdict": "fail",
                    "sessions": len(sessions),
                    "last_session": period[1],
                }
                ledger.record_outcome(identity, outcome)
            returns = 0.01 * rng.standard_normal(len(sessions))
            ledger.record_series(
                identity, Shown(sessions, returns, evidence.sketch(sessions, returns), identity, [0])
            )
    records.open_journal(ledger.store).save()


def requests_in_bucket(store: Path, study: Path) -> int:
    """Of a new study, in a copy of the store on a local S3 server. An earlier run makes any weekly listing."""
    from moto.core import DEFAULT_ACCOUNT_ID
    from moto.s3.models import s3_backends

    import tests.conftest  # noqa: F401  Its settings keep the AWS clients on this machine.
    from tests.s3 import Moto

    server, objects, bucket = Moto(), s3_backends[DEFAULT_ACCOUNT_ID]["aws"], store.name.replace(" ", "-")
    objects.create_bucket(bucket, "us-east-1")
    for file in filter(Path.is_file, store.rglob("*")):
        objects.put_object(bucket, file.relative_to(store).as_posix(), file.read_bytes())
    totals = []
    with patch.dict(os.environ, AWS_ENDPOINT_URL=server.endpoint):
        for cost in (0.11, 0.12):
            changed = Study.load(study).changed({"execution": {"cost_bps": cost}})
            wfo_dist.run(changed, store=f"s3://{bucket}", ray="off")
            usage = Store(f"s3://{bucket}").usage()
            totals.append(usage.reads + usage.writes + usage.lists)
    server.stop()
    return totals[1] - totals[0]


def rows(bench: Bench) -> Iterator[Row]:
    def run(store: str, cost: int) -> float:
        """Each cost makes a study that the store has not seen."""
        study = bench.folder / "study.toml"
        study.write_text(re.sub(r"cost_bps = \S+", f"cost_bps = 0.{cost}", QUICKSTART.read_text()))
        places = "--data", Study.load(QUICKSTART).data.path, "--store", bench.folder / store
        return measure.wfo("run", study, *places, "--out", bench.folder / "out", "--ray", "off").cpu

    stores = "few looks", "many looks"
    for store in stores:
        run(store, 0)
    fill(bench.folder / "many looks", looks := 20 if bench.quick else 10_000)
    few, many = (min(run(store, cost + 1) for cost in range(bench.repeats)) for store in stores)
    basis = f"{many:.2f} against {few:.2f}"
    yield Row(f"{looks:,} earlier looks add to a run", many - few, "CPU-s", basis, at_most=1)
    few, many = (requests_in_bucket(bench.folder / store, QUICKSTART) for store in stores)
    basis = f"{many} against {few}"
    yield Row(f"S3 requests with {looks:,} earlier looks", many / few, "times as many", basis, at_most=1.2)
