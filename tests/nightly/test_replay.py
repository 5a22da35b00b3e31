"""Thirty nights, each of which must equal a run on an empty store."""

import json
import signal
import subprocess
import sys

import pandas as pd
import pytest

import wfo_dist
from tests.bars import market
from tests.nightly.desk import Desk, kinds

FIRST, FOLD_ENDS, DIVIDEND, CORRECTION, LISTING, DELISTING, LATE, KILLED = (
    615,
    630,
    619,
    622,
    624,
    633,
    627,
    630,
)
PRICES = ["open", "high", "low", "close"]
KILL_BEFORE_PUBLISHING = """
import os, signal
from wfo_dist import cli
from wfo_dist.api import saving
saving.write_files = lambda *_: os.kill(os.getpid(), signal.SIGKILL)
cli.main()
"""


@pytest.fixture(params=["real", "synthetic"])
def frames(request):
    if request.param == "synthetic":
        return [frame.round(4) for frame in market(5, 650).values()]
    folder = request.getfixturevalue("market_data") / "etfs"
    read = [
        pd.read_csv(folder / f"{symbol}.csv", index_col=0, parse_dates=True).rename(columns=str.lower)
        for symbol in ("SPY", "QQQ", "GLD", "TLT", "XLE")
    ]
    return [frame.loc["2012-01-01":, [*PRICES, "volume"]][:650].copy() for frame in read]


def test_thirty_nights_each_equal_a_cold_run(tmp_path, frames):
    steady, payer, corrected, leaver, newcomer = frames
    held = {"STEADY": steady, "PAYER": payer, "CORRECTED": corrected, "LEAVER": leaver[:DELISTING]}
    desk, nights = Desk(tmp_path, held, evidence={"noise_paths": 2, "resamples": 200}), {}
    desk.deliver(FIRST - 1)
    wfo_dist.run(desk.study, store=desk.store, ray="off")
    for sessions in range(FIRST, FIRST + 30):
        if sessions == DIVIDEND:
            payer.loc[: desk.days[sessions - 2], PRICES] = (payer[PRICES] * 0.993).round(3)
        if sessions == CORRECTION:
            corrected.loc[desk.days[400:], PRICES] *= 1.05
        if sessions == LISTING:
            held["NEWCOMER"] = newcomer[100:]
        desk.deliver(sessions, late=["PAYER"] * (sessions == LATE))
        if sessions == KILLED:
            before = (desk.out / "summary.json").read_bytes()
            killed = subprocess.run(
                [sys.executable, "-c", KILL_BEFORE_PUBLISHING, *map(str, desk.arguments())]
            )
            assert killed.returncode == -signal.SIGKILL and (desk.out / "summary.json").read_bytes() == before
        nights[sessions] = night = desk.night()
        cold = desk.cold(f"cold{sessions}")
        for name in ("oos.parquet", "folds.parquet", "trades.parquet", "surface.parquet", "next.json"):
            assert (desk.out / name).read_bytes() == (tmp_path / f"cold{sessions}-out" / name).read_bytes(), (
                name
            )
        summary = json.loads((desk.out / "summary.json").read_text())
        for name in ("oos", "trades", "trials"):
            assert summary[name] == cold.summary[name], name
        if sessions < LISTING:  # The earlier nights were looks, which a cold store has not had.
            assert summary["evidence"]["tests"]["scores"] == cold.summary["evidence"]["tests"]["scores"]
            undeflated = dict.fromkeys(("tests", "deflated_sharpe"))
            assert summary["evidence"] | undeflated == cold.summary["evidence"] | undeflated
        assert night["returns"] == {f"{desk.today:%Y-%m-%d}": cold.oos.iloc[-1]}
        assert night["specifications"]["global"] == 1 + (sessions >= LISTING)

    one = (nights[DIVIDEND]["work"]["computed"] + nights[DIVIDEND]["work"]["reused"]) // 4
    swept = {
        sessions: night["work"]["computed"] for sessions, night in nights.items() if night["work"]["computed"]
    }
    assert swept.keys() == {DIVIDEND, CORRECTION, LISTING}  # The killed run had swept the new fold.
    assert swept[DIVIDEND] == swept[CORRECTION] == one >= swept[LISTING]

    assert nights[DIVIDEND]["changes"]["restated"]["PAYER"]["factor"] == pytest.approx(0.993, abs=1e-4)
    changes = nights[CORRECTION]["changes"]
    assert changes["restated"]["CORRECTED"]["kind"] == "corrected" and len(changes["restated"]) == 1
    assert changes["figures"]["from"]["sharpe"] == nights[CORRECTION - 1]["oos"]["sharpe"]
    assert nights[LISTING]["changes"]["added"] == ["NEWCOMER"]
    assert nights[LATE]["late"] == ["PAYER"] and not nights[LATE + 1]["changes"]["restated"]
    assert nights[FOLD_ENDS]["repeat"] and nights[FOLD_ENDS]["changes"]["parameters"]
    assert nights[DELISTING + 5]["changes"]["ended"] == ["LEAVER"] and desk.targets()["LEAVER"] == 0
    about_data = {n: found for n, night in nights.items() if (found := set(kinds(night)) - {"verdict"})}
    assert about_data == {CORRECTION: {"restated"}} | {DELISTING + lag: {"stale"} for lag in (3, 4, 5)}

    history = desk.runs()
    assert [run["command"] for run in history["runs"]] == ["run"] + ["revalidate"] * 30
    for run, night in zip(history["runs"][1:], nights.values(), strict=True):
        assert {symbol: own["target"] for symbol, own in run["instruments"].items()} == night["targets"]
        assert night["returns"].items() <= history["published"].items()
    assert max(path.stat().st_size for path in (desk.store / "runs").rglob("0*")) < 2000
    assert len(list((desk.store / "cache/seen").rglob("0*"))) == 1
