"""The command's spare process, before it is a worker."""

import json
import signal
import subprocess
import sys
import time

import pytest

import wfo_dist
from tests.bars import market, write_bars
from tests.studies import small_study, write_study
from wfo_dist.engine.forecast import is_small
from wfo_dist.errors import DataError

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="only Linux has a spare")

# Each process notes the files that it reads. With "dies", the spare does so at its third.
COMMAND = """
import os, sys
from wfo_dist import machine
from wfo_dist.data import ingest

machine.local_cores, update, dies, read = lambda: 2, ingest._Ingestion._update, sys.argv.pop(1) == "dies", []
driver = []

def noting(self, source, own_stem):
    read.append(source)
    if dies and len(read) == 3 and os.getpid() not in driver:
        os._exit(9)
    os.write(2, b"reads driver " if os.getpid() in driver else b"reads spare ")
    update(self, source, own_stem)

ingest._Ingestion._update = noting
from wfo_dist.engine import forecast
from wfo_dist.execution import spare

forecast._SMALL_BYTES_BY_CELLS = 0
ingest._BYTES_AHEAD = range(int(os.environ.get("BYTES_AHEAD", 0)))
fork = spare._fork
spare._fork = lambda: (driver.append(os.getpid()), fork())[1]
from wfo_dist.cli import main

main()
"""


@pytest.fixture
def study(tmp_path):
    """Forty instruments in 40 files: one is in two files, and one file holds two."""
    frames = market(40, 400)
    halved, first, second = (frames.pop(symbol) for symbol in list(frames)[:3])
    write_bars(frames, tmp_path / "bars")
    for name, part in (("early", halved[:200]), ("late", halved[200:])):
        part.assign(symbol="HALVED").to_csv(tmp_path / "bars" / f"{name}.csv")
    rows = [first.assign(symbol="A").to_csv(), second.assign(symbol="B").to_csv(header=False)]
    (tmp_path / "bars" / "two.csv").write_text("".join(rows))
    return write_study(tmp_path / "study.toml", small_study(data={"path": "bars"}))


def run(study, fate, **options):
    places = "--out", study.parent / "out", "--store", study.parent / "store"
    command = [sys.executable, "-c", COMMAND, fate, "run", study, "--json", *places]
    return subprocess.run(command, capture_output=True, text=True, check=False, timeout=120, **options)


@pytest.mark.parametrize(("fate", "reads"), [("lives", (20, 20)), ("dies", (40, 2))])
def test_it_reads_half_of_the_files_and_the_result_is_the_same(study, fate, reads):
    done = run(study, fate)
    assert (done.stderr.count("reads driver"), done.stderr.count("reads spare")) == reads
    alone = wfo_dist.run(study, store=study.parent / "off", ray="off")
    assert len(json.loads(done.stdout)["instruments"]) == 40
    assert wfo_dist.load(study.parent / "out").trades.equals(alone.trades)


@pytest.mark.parametrize(("fate", "reads"), [("lives", (0, 40)), ("dies", (40, 4))])
def test_a_copy_reads_new_files_during_the_imports_and_the_result_is_the_same(
    study, fate, reads, monkeypatch
):
    monkeypatch.setenv("BYTES_AHEAD", "100000000")
    for file in (study.parent / "bars").iterdir():  # A file that was just written is always read again.
        time.sleep(max(file.stat().st_ctime + 0.1 - time.time(), 0))
    done = run(study, fate)
    assert (done.stderr.count("reads driver"), done.stderr.count("reads spare")) == reads
    alone = wfo_dist.run(study, store=study.parent / "off", ray="off")
    assert wfo_dist.load(study.parent / "out").trades.equals(alone.trades)
    assert json.loads(done.stdout)["notes"] == alone.summary["notes"]


# The call swallows interrupts, as a callback from compiled code does.
SLOW_COPY = """
import contextlib, signal, sys, time
from wfo_dist.execution import spare

def call():
    print(flush=True)
    for _ in range(200):
        with contextlib.suppress(KeyboardInterrupt):
            time.sleep(0.1)

spare.local_cores = lambda: 2
signal.signal(signal.SIGTERM, signal.default_int_handler)
with spare.in_a_copy(call):
    print(flush=True)
    time.sleep(float(sys.argv[1]))
"""


@pytest.mark.parametrize("import_seconds", ["0", "20"])
@pytest.mark.parametrize("name", ["SIGTERM", "SIGKILL"])
def test_the_copy_ends_with_the_command(name, import_seconds):
    command = [sys.executable, "-c", SLOW_COPY, import_seconds]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as process:
        assert process.stdout.read(2) == b"\n\n"
        process.send_signal(signal.Signals[name])
        process.communicate(timeout=10)  # The pipe stays open for as long as the copy lives.


def test_it_is_not_awaited_for_ever_where_the_current_folder_is_gone(study):
    (gone := study.parent / "gone").mkdir()
    done = run(study, "lives", cwd=gone, preexec_fn=gone.rmdir)
    assert (done.returncode, done.stderr.count("reads spare")) == (0, 20), done.stderr


@pytest.mark.parametrize("bytes_ahead", ["0", "100000000"])
def test_the_problems_of_both_processes_are_in_one_message(study, bytes_ahead, monkeypatch):
    monkeypatch.setenv("BYTES_AHEAD", bytes_ahead)
    for path in sorted((study.parent / "bars").glob("S*"))[:2]:
        path.write_text("no bars")
    with pytest.raises(DataError, match="2 problems") as alone:
        wfo_dist.run(study, store=study.parent / "off", ray="off")
    assert str(alone.value) in run(study, "lives").stderr


@pytest.mark.parametrize(
    ("changes", "is_short"),
    [
        ({}, True),
        ({"params": {"fast": list(range(2, 200)), "slow": list(range(2, 200))}}, False),
        ({"strategy": {"use": "rules.py:rule"}}, False),
        ({"selection": {"objective": "rules.py:score"}}, False),
        ({"data": {"path": "missing"}}, False),
    ],
)
def test_only_a_built_in_rule_on_few_bars_and_cells_goes_without_a_spare(study, changes, is_short):
    write_study(study, small_study(data={"path": "bars"}) | changes)
    assert is_small(wfo_dist.Study.load(study)) is is_short
