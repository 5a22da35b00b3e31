"""A folder of daily files that grow night by night, and the study that is revalidated on them."""

import json
from pathlib import Path

import pandas as pd

import wfo_dist
from tests.studies import small_study, wfo, write_study


class Desk:
    def __init__(self, folder, frames, **tables):
        self.folder, self.frames = Path(folder), frames
        self.bars, self.store, self.out = (self.folder / name for name in ("bars", "store", "out"))
        self.bars.mkdir()
        self.days = next(iter(frames.values())).index
        self.configure(**tables)

    def configure(self, **tables):
        self.study = write_study(
            self.folder / "trend.toml", small_study(**{"data": {"path": "bars"}} | tables)
        )

    def deliver(self, sessions, first=0, late=()):
        """Write each file up to that many sessions, and make the last of them today."""
        self.today = self.days[sessions - 1]
        for symbol, frame in self.frames.items():
            rows = frame.loc[self.days[first] : self.today]
            if len(rows) and symbol not in late:
                rows.to_csv(self.bars / f"{symbol}.csv")
        return self

    def arguments(self, today=None):
        day = f"{pd.Timestamp(today or self.today):%Y-%m-%d}"
        return [
            "revalidate",
            self.study,
            "--store",
            self.store,
            "--out",
            self.out,
            "--ray",
            "off",
            "--as-of",
            day,
        ]

    def night(self, today=None):
        done = wfo(*self.arguments(today), "--json")
        (document,) = json.loads(done.out)["studies"]
        assert done.status == document["exit_status"] and document["error"] is None, document["error"]
        return document

    def cold(self, name):
        return wfo_dist.run(self.study, store=self.folder / name, out=self.folder / f"{name}-out", ray="off")

    def targets(self):
        return {
            symbol: own["target"] for symbol, own in json.loads((self.out / "next.json").read_text()).items()
        }

    def runs(self):
        return wfo_dist.runs("trend", self.store)


def kinds(night):
    return [alert["kind"] for alert in night["alerts"]]
