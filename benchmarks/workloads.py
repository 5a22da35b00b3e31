"""The one table of studies that every benchmark draws on."""

import json
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from benchmarks import signals
from benchmarks.scoring import OBJECTIVES, TEST, TRAIN, WARMUP
from tests.bars import daily_bars, intraday_bars, market, write_bars
from tests.plain.choice import cells_of

COST_BPS = 5
ROLLING = {"train": TRAIN, "test": TEST}
QUARTER = 63
USER_RULES = Path(__file__).with_name("user_rules.py")


def span(first: float, last: float, step: float) -> list[Any]:
    return np.arange(first, last + step / 2, step).round(6).astype(type(step)).tolist()


def windows(step: int, last: int = 200) -> dict[str, list[int]]:
    return {"fast": span(4, last, step), "slow": span(4, last, step)}


@dataclass(frozen=True)
class Workload:
    use: str = "sma_cross"
    signal: signals.Signal = signals.CROSS
    params: dict[str, list[Any]] = field(default_factory=lambda: windows(2))
    instruments: int = 16
    sessions: int = 5040
    minutes: int = 0
    legs: int = 1
    objective: str = "sharpe"
    scope: str = "instrument"
    stops: dict[str, float] = field(default_factory=dict)
    validation: dict[str, Any] = field(default_factory=lambda: ROLLING)
    # vectorbt sizes a fraction before costs, and does not watch stops on the bar of entry.
    peer_is_exact: bool = True

    @property
    def where(self) -> str | None:
        return "fast < slow" if "fast" in self.params else None

    @property
    def bars_per_session(self) -> int:
        return 390 // self.minutes if self.minutes else 1

    @property
    def fewest_instruments(self) -> int:
        return self.validation["groups"] if self.validation.get("scheme") == "instrument_kfold" else 1

    def cells(self) -> list[dict[str, Any]]:
        return list(cells_of(self.params, compile(self.where or "True", "where", "eval")).values())

    def size(self) -> int:
        """Bars times candidates."""
        return self.instruments * self.sessions * self.bars_per_session * len(self.cells())

    def smaller(self) -> "Workload":
        """Still with enough cells to take the same paths through the engine."""
        most = max(9, round(256 ** (1 / sum(len(values) > 1 for values in self.params.values()))))
        thinned = {name: values[:: -(-len(values) // most)] for name, values in self.params.items()}
        return replace(
            self,
            params=thinned,
            instruments=min(self.instruments, max(2, self.fewest_instruments)),
            sessions=1460,
        )

    def events(self) -> range:
        """The sessions of the events, for the scheme that has them."""
        return range(WARMUP, self.sessions - QUARTER, QUARTER)

    def frames(self) -> dict[str, pd.DataFrame]:
        options = {"bars": intraday_bars, "minutes": self.minutes} if self.minutes else {}
        frames = market(self.instruments * self.legs, self.sessions, **options)
        if "numerator" in self.params:
            for n, frame in enumerate(frames.values()):
                frame["buyers"], frame["sellers"] = (
                    frame["volume"],
                    daily_bars(self.sessions, (1, n))["volume"],
                )
        return frames

    def symbols(self, frames: dict[str, pd.DataFrame]) -> dict[str, list[str]]:
        """Each instrument's legs."""
        names = list(frames)
        groups = (names[first : first + self.legs] for first in range(0, len(names), self.legs))
        return {"_".join(group): group for group in groups}

    def tables(self, frames: dict[str, pd.DataFrame]) -> dict[str, dict[str, Any]]:
        return {
            "data": {"path": "bars"},
            "data.legs": self.symbols(frames) if self.legs > 1 else {},
            "strategy": {"use": self.use},
            "params": {name: values if values[1:] else values[0] for name, values in self.params.items()},
            "search": {"where": self.where} if self.where else {},
            "execution": {"cost_bps": COST_BPS, **self.stops},
            "validation": {"warmup": WARMUP, **self.validation},
            "selection": {"objective": self.objective, "scope": self.scope},
        }

    def write(self, folder: Path, frames: dict[str, pd.DataFrame]) -> Path:
        """The study file, beside its bars."""
        write_bars(frames, folder / "bars")
        if name := self.validation.get("events"):
            dates = next(iter(frames.values())).index[self.events()]
            dates.to_frame(name="date").to_csv(folder / name, index=False)
        lines = ['name = "benchmark"']
        for name, table in self.tables(frames).items():
            lines += [f"[{name}]", *(f"{key} = {json.dumps(value)}" for key, value in table.items())]
        (folder / "study.toml").write_text("\n".join(lines))
        return folder / "study.toml"


def own(name: str, signal: signals.Signal = signals.CROSS, **settings: Any) -> Workload:
    return Workload(f"{USER_RULES}:{name}", signal, **settings)


STOPS = {"stop_loss": 0.05, "take_profit": 0.15}
REFERENCE = Workload(instruments=200)
PANDAS_RULE = own("pandas_cross", params=windows(4), instruments=4)
OWN_LOOP = own("looped_cross")
RULES = {
    "sma_cross": Workload(),
    "channel_breakout": Workload(
        "channel_breakout", signals.CHANNEL, {"entry": span(10, 198, 2), "exit": span(4, 100, 2)}
    ),
    "momentum": Workload("momentum", signals.MOMENTUM, {"lookback": span(2, 199, 1)}, instruments=60),
    "rsi_reversion": Workload(
        "rsi_reversion",
        signals.RSI,
        {"period": span(4, 30, 1), "entry": span(20, 44, 2.0), "exit": span(50, 74, 2.0)},
    ),
    "bollinger_reversion": Workload(
        "bollinger_reversion", signals.BOLLINGER, {"window": span(10, 200, 2), "width": span(1, 3, 0.05)}
    ),
    "opening_range_breakout": Workload(
        "opening_range_breakout",
        signals.OPENING_RANGE,
        {"minutes": span(15, 240, 15)},
        minutes=signals.BAR_MINUTES,
    ),
    "pair_spread": Workload(
        "pair_spread",
        signals.PAIR_SPREAD,
        {"window": span(20, 120, 20), "entry": span(1, 3, 0.25), "exit": span(0, 0.75, 0.25)},
        instruments=4,
        legs=2,
        peer_is_exact=False,
    ),
    "ratio_pair": Workload(
        "ratio_pair",
        signals.RATIO_PAIR,
        {
            "numerator": ["buyers"],
            "denominator": ["sellers"],
            "threshold": span(1.01, 1.2, 0.005),
            "window": span(5, 50, 1),
        },
        instruments=8,
        legs=2,
        peer_is_exact=False,
    ),
    "an untraced pandas rule, beyond its own code": PANDAS_RULE,
    "a rule with an @njit loop, beyond that loop": OWN_LOOP,
    "a trade on every bar": own("every_bar", signals.EVERY_BAR, instruments=4, peer_is_exact=False),
    "fractional targets": own("in_steps", signals.IN_STEPS, instruments=8, peer_is_exact=False),
    "long and short": Workload(
        signal=signals.CROSS_OR_SHORT, params=windows(2) | {"short": [True]}, peer_is_exact=False
    ),
    "stops": Workload(stops=STOPS, peer_is_exact=False),
    **{name: Workload(objective=name, instruments=8) for name in OBJECTIVES if name != "sharpe"},
    "portfolio scope": Workload(scope="portfolio"),
    "five axes": own(
        "filtered_cross",
        signals.FILTERED,
        params={
            "fast": span(5, 40, 5),
            "slow": span(50, 190, 20),
            "trend": span(50, 200, 50),
            "period": span(7, 28, 7),
            "ceiling": span(60, 80, 5.0),
        },
    ),
}
KFOLD = Workload(instruments=20, scope="portfolio", validation={"scheme": "instrument_kfold", "groups": 5})
SCHEMES = {
    **{
        f"{settings['scheme']}, {scope} scope": Workload(scope=scope, validation=settings)
        for settings in (
            {"scheme": "anchored", **ROLLING},
            {"scheme": "events", "events": "events.csv", "train": 21},
            {"scheme": "cpcv", "groups": 10, "test_groups": 2, "embargo": 50},
        )
        for scope in ("instrument", "portfolio")
    },
    "instrument_kfold": KFOLD,
    "instrument_kfold, rolling": replace(
        KFOLD, validation=KFOLD.validation | ROLLING | {"walk_forward": "rolling"}
    ),
}
# A study's reruns for look-ahead are fixed in number, so they weigh less here.
LARGER_PANDAS_RULE = {
    "the untraced pandas rule on the reference grid": replace(PANDAS_RULE, params=windows(2))
}
COPIED = own("copied_cross")
COPIED_WITH_STOPS = own("copied_cross", stops=STOPS)
MINUTE_BARS = Workload(instruments=1, sessions=2520, minutes=1)
MANY_INSTRUMENTS = Workload(params=windows(10), instruments=2000)
# 20,000 cells.
LARGE = Workload(params={"fast": span(1, 100, 1), "slow": span(101, 300, 1)}, instruments=500)
LONG_JOBS = {
    "200 instruments": Workload(params=windows(4), instruments=200),
    "one instrument": Workload(instruments=1, minutes=15),
}
PLANNED = {
    "sma_cross": Workload(instruments=80),
    "a pandas rule": replace(PANDAS_RULE, instruments=6),
    "long and short by Calmar": replace(RULES["long and short"], objective="calmar", instruments=30),
    "a portfolio of RSI rules": replace(RULES["rsi_reversion"], scope="portfolio", instruments=40),
    "15-minute bars with stops": Workload(instruments=2, minutes=15, stops=STOPS),
}


def anchored(folds: int, like: Workload) -> Workload:
    test = (like.sessions - WARMUP - TRAIN) // folds
    train = like.sessions - WARMUP - folds * test
    return replace(like, validation={"scheme": "anchored", "train": train, "test": test})
