"""`wfo report`, and the files that it works from."""

import json
import shlex

import pytest
from typer.testing import CliRunner

import wfo_dist
from tests.bars import market, ragged_market, write_bars
from tests.report import studies
from tests.s3 import bucket, moto  # noqa: F401
from wfo_dist.cli import app
from wfo_dist.errors import InputError
from wfo_dist.report.elements import Table
from wfo_dist.report.reported import Reported
from wfo_dist.store import Store
from wfo_dist.store.locations import open_backend

STUDY = """
data.path = "bars"
strategy.use = "sma_cross"
params = { fast = [3, 8], slow = [15, 25, 40], short = false }
execution.cost_bps = 5
validation = { train = 100, test = 50 }
evidence.noise_paths = 0
"""


def wfo(*words):
    done = CliRunner().invoke(app, words, catch_exceptions=False)
    assert done.exit_code == 0, done.output
    return done.stdout


@pytest.fixture
def out(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_bars(ragged_market(3, 450, seed=3), "bars")
    (tmp_path / "my study.toml").write_text(STUDY)
    wfo("run", "my study.toml", "--store", "store", "--out", "out")
    return tmp_path / "out"


def test_the_report_is_rebuilt_without_the_store(out):
    page = (out / "report.html").read_bytes()
    (out / "report.html").unlink()
    (out.parent / "store").rename("moved")
    assert json.loads(wfo("report", "out", "--json")) == {"report": "out/report.html"}
    assert (out / "report.html").read_bytes() == page


@pytest.mark.parametrize(
    "verb", [["run"], ["backtest", "--set", "fast=3", "--set", "slow=15", "--set", "short=true"]]
)
def test_the_stated_command_reproduces_the_run(verb, out):
    write_bars(market(1, 300), "other bars")
    first = json.loads(
        wfo(*verb, "my study.toml", "--data", "other bars", "--store", "store", "--out", "a", "--json")
    )
    again = json.loads(wfo(*shlex.split(first["work"]["command"])[1:], "--json"))
    assert (again["oos"], again["trials"]) == (first["oos"], first["trials"])
    assert "other bars" in (out.parent / "a" / "report.html").read_text("utf-8")


def test_an_instruments_surface_is_that_of_a_study_of_it_alone(out):
    together = wfo_dist.load(out).tables["instrument_surfaces"].to_pandas().query("symbol == 'S000'")
    alone = wfo_dist.run("my study.toml", "bars/S000.parquet").surface
    assert together.drop(columns="symbol").reset_index(drop=True).round(9).equals(alone.round(9))


def test_pruned_scores_are_computed_again_and_not_counted(out):
    wfo("report", "out", "--symbol", "S001")
    page, store = (out / "report-S001.html").read_bytes(), Store("store")
    assert b'id="instrument_surface"' in page and b"S002</" not in page
    store.delete(store.list("cache/"))
    ledger = store.list("ledger/")
    with pytest.raises(InputError, match="--study"):
        wfo("report", "out", "--symbol", "S001")
    wfo("report", "out", "--symbol", "S001", "--study", "my study.toml", "--out", "again")
    assert (out.parent / "again" / "report-S001.html").read_bytes() == page
    assert store.list("ledger/") == ledger

    (out.parent / "my study.toml").write_text(STUDY.replace("[3, 8]", "[3, 9]"))
    with pytest.raises(InputError, match="would be new trials"):
        wfo("report", "out", "--symbol", "S001", "--study", "my study.toml")


def test_results_on_s3(out, bucket):  # noqa: F811
    wfo("run", "my study.toml", "--store", f"{bucket}/store", "--out", f"{bucket}/out")
    assert wfo("report", f"{bucket}/out", "--symbol", "S001").strip() == f"{bucket}/out/report-S001.html"
    assert b'id="instrument_surface"' in bytes(open_backend(f"{bucket}/out").read("report-S001.html"))
    assert wfo_dist.load(f"{bucket}/out").oos.equals(wfo_dist.load(out).oos)


@pytest.mark.parametrize("kind", [studies.backtest, studies.intraday, studies.sampled, studies.model])
def test_an_instrument_without_a_surface_still_has_its_curve(kind, ran):
    wfo("report", str(out := ran(kind)[1]), "--symbol", "S000")
    page = (out / "report-S000.html").read_bytes()
    assert b'id="instrument_equity"' in page and b"No surface of its own" in page


def test_bad_input_names_its_cause(out):
    with pytest.raises(InputError, match="Did you mean 'S001'"):
        wfo("report", "out", "--symbol", "S001x")
    with pytest.raises(InputError, match=r"bars has no summary\.json"):
        wfo("report", "bars")
    (out / "folds.parquet").write_bytes(b"damaged")
    with pytest.raises(InputError, match=r"Cannot read folds\.parquet"):
        wfo("report", "out")
    (out / "summary.json").write_text('{"format_version": 99}')
    with pytest.raises(InputError, match="this version"):
        wfo("report", "out")


def test_a_result_is_saved_where_no_pool_takes_work(out, monkeypatch):
    """As in a thread that outlives the program's main one."""
    monkeypatch.setattr("concurrent.futures.thread._shutdown", True)
    wfo_dist.run("my study.toml", "bars/S000.parquet", out=out)
    assert list(wfo_dist.load(out).summary["instruments"]) == ["S000"] and (out / "report.html").exists()


@pytest.mark.parametrize("failing", [Reported, Table])
def test_a_report_that_fails_loses_no_figures_and_leaves_no_stale_page(out, monkeypatch, failing):
    monkeypatch.setattr(failing, "html", lambda self: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        wfo_dist.run("my study.toml", "bars/S000.parquet", out=out)
    assert list(wfo_dist.load(out).summary["instruments"]) == ["S000"]
    assert not (out / "report.html").exists()
