"""Random studies that use the account's optional features. Each function here adds one to a case."""

import random
from datetime import timedelta

import numpy as np
import pandas as pd

from tests.bars import intraday_bars, market
from tests.walk_forward.cases import add_scripts, random_case, scripted, scripted_legs

PRICES = ["open", "high", "low", "close"]
PRICE_STOPS = (
    "stop_loss",
    "take_profit",
    "trailing_stop",
    "atr_stop",
    "atr_trailing_stop",
    "atr_take_profit",
)


def set_rule(case, rng, name, values):
    """As a fixed setting, or as an axis."""
    if rng.random() < 0.5:
        case.study["execution"][name] = rng.choice([value for value in values if value])
    else:
        case.study["params"][name] = values


def trailing_stop(case, rng, folder):
    set_rule(case, rng, "trailing_stop", [0.0, 0.03])


def atr_stop(case, rng, folder):
    case.study["execution"]["atr_bars"] = rng.choice([3, 14])
    set_rule(case, rng, "atr_stop", [0.5, 2.0])


def atr_trail_and_profit(case, rng, folder):
    case.study["execution"] |= {"atr_bars": rng.choice([3, 14]), "atr_take_profit": rng.choice([0, 2.5])}
    set_rule(case, rng, "atr_trailing_stop", [0.0, 1.5])


def reentry(case, rng, folder):
    case.study["execution"]["reentry"] = rng.choice(["any_change", "next_session", 0, 3])
    set_rule(case, rng, *rng.choice([("max_bars", [2, 5]), ("stop_loss", [0.005, 0.02])]))


def time_exit(case, rng, folder):
    set_rule(case, rng, "max_bars", [1, 4])


def flat_at_close(case, rng, folder):
    set_rule(case, rng, "flat_at_close", [False, True])


def size(case, rng, folder):
    set_rule(case, rng, "size", [0.5, 2.0])


def volatility_sizing(case, rng, folder):
    case.study["params"].pop("size", None)
    case.study["execution"] |= {
        "sizing": "volatility",
        "size": 0.3,
        "volatility_bars": 8,
        "max_leverage": 1.2,
    }


def atr_sizing(case, rng, folder):
    case.study["params"].pop("size", None)
    case.study["execution"] |= {"sizing": "atr", "size": 0.01, "combine": rng.choice(["mean", "sum"])}


def unit_costs(case, rng, folder):
    own = {next(iter(case.frames)): {"cost_bps": 20, "multiplier": 50}}
    case.study["execution"] |= {"cost_per_unit": 0.05, "instruments": own}


def slippage(case, rng, folder):
    case.study["execution"] |= rng.choice(
        [{"slippage": 0.2}, {"slippage": 0.1, "slippage_ticks": 2, "tick": 0.01}]
    )


def borrowing(case, rng, folder):
    case.study["execution"]["borrow_rate"] = 0.3


def dated_interest(case, rng, folder):
    """Rates of either sign that move enough to show a session's slip."""
    days = pd.date_range(min(f.index[0] for f in case.frames.values()).date() - timedelta(9), periods=400)
    rates = [round(rng.uniform(-20, 60), 2) for _ in days]
    pd.DataFrame({"date": days, "DTB3": rates}).to_csv(folder / "rate.csv", index=False)
    series = {"path": str(folder / "rate.csv"), "lag": rng.choice(["0d", "1d"])}
    case.study["data"].setdefault("series", {})["rate"] = series
    case.study["execution"]["risk_free"] = {"series": "rate", "unit": "percent"}


def spreads(case, rng, folder):
    noise = np.random.default_rng(rng.randrange(1000))
    for frame in case.frames.values():
        frame["width"] = noise.integers(0, 30, len(frame)) * 1.0
        for role in ("Open", "Close"):
            half = noise.uniform(0, 0.003, len(frame)) * frame["close"]
            frame[f"Bid{role}"], frame[f"Ask{role}"] = frame["close"] - half, frame["close"] + half
    forms = ["quotes", "quotes", {"series": "width", "unit": "ticks"}, {"value": 25, "unit": "bp"}]
    case.study["execution"] |= {"spread": rng.choice(forms), "tick": 0.01}


def funding(case, rng, folder):
    """Payments every four hours, and a swap for each side. The twin reads each bar's payments from a column."""
    noise, first = np.random.default_rng(rng.randrange(1000)), min(f.index[0] for f in case.frames.values())
    times = pd.date_range(
        first.date() - timedelta(1),
        max(f.index[-1] for f in case.frames.values()).date() + timedelta(1),
        freq="4h",
    )
    rates = pd.Series(noise.normal(0.005, 0.1, len(times)).round(4), times.rename("time"), name="rate")
    rates.to_csv(folder / "funding.csv")
    totals = np.append(0, rates.cumsum())
    for frame in case.frames.values():
        length = timedelta(1) if frame.index.normalize().is_unique else timedelta(minutes=130)
        frame["paid"] = np.diff(totals[times.searchsorted(frame.index + length)], prepend=0)
        frame["swap"] = noise.normal(0.03, 0.05, len(frame)).round(3)
    series = {"path": str(folder / "funding.csv"), "lag": "0d", "payments": True}
    case.study["data"].setdefault("series", {})["funding"] = series
    case.study["execution"] |= {
        "funding_rate": rng.choice([*[{"series": "funding"}] * 3, {"value": -0.02, "per": "8h"}])
        | {"unit": "percent"},
        "funding_long": rng.choice([0.3, {"series": "swap", "unit": "price", "per": "day"}]),
        "funding_short": rng.choice([-0.01, {"series": "swap", "unit": "fraction", "per": "year"}]),
    }


def maker_fees(case, rng, folder):
    case.study["execution"] |= {"cost_bps": 30, "maker_bps": rng.choice([-5, 10]), "take_profit": 0.015}


def minimum_commission(case, rng, folder):
    """About what a usual order pays anyway, so that only some pay the minimum."""
    execution = case.study["execution"]
    execution["min_commission"] = execution.setdefault("capital", 10_000) * rng.choice([0.0004, 0.002])


def volume_floor(case, rng, folder):
    case.study["execution"] |= {"min_volume": 1e6, "volume_bars": 5}


def volume_cap(case, rng, folder):
    case.study["execution"] |= {"max_volume_share": 0.01, "capital": 1e6, "volume_bars": 5}


def resizing(case, rng, folder):
    case.study["execution"] |= {
        "resize": rng.choice(["1mo", "1w", 7, "never"]),
        "band": rng.choice([0, 0.03]),
    }


def rebalancing(case, rng, folder):
    set_rule(case, rng, "rebalance", rng.choice([[0, 6], ["1w", "1mo"]]))


def whole_units(case, rng, folder):
    terms = rng.choice(
        [{"capital": 2_000}, {"capital": 50_000, "lot": 100}, {"capital": 9_000, "multiplier": 5}]
    )
    case.study["execution"] |= {"whole_units": True} | terms


def weights(case, rng, folder):
    first, *others = case.study["data"].get("legs") or case.frames
    given = {"weights": {first: 0.5, "rest": 0.3}, "sectors": {"rest": [*others, "L0", "L1", "L2"]}}
    case.study["execution"] |= given | {"combine": rng.choice(["mean", "sum"])}


def summed(case, rng, folder):
    case.study["execution"]["combine"] = "sum"


def target_volatility(case, rng, folder):
    case.study["execution"] |= {
        "target_volatility": 0.25,
        "volatility_bars": rng.choice([8, 30]),
        "max_leverage": 1.2,
    }


def weekends(case, rng, folder):
    """One more market, whose weeks run from Saturday to Wednesday."""
    if "legs" not in case.study["data"]:
        frame = case.frames["S000"].copy()
        case.frames["WEEKEND"] = frame.set_axis(frame.index - timedelta(2))
        case.study["data"]["sessions_per_year"] = 252


def rolls(case, rng, folder):
    # A script reads no prices, so it is not changed by the adjustment that strategies see.
    if case.study["strategy"]["use"] == "sma_cross":
        case.study.update(strategy={"use": scripted}, params={"script": [0, 1, 2]}, search={})
    case.study["data"]["roll_column"] = "gap"
    for frame in case.frames.values():
        frame["gap"] = [rng.uniform(-1, 3) if t and rng.random() < 0.05 else 0.0 for t in range(len(frame))]
        frame[PRICES] = frame[PRICES].add(frame["gap"].cumsum(), axis=0)


def closes_only(case, rng, folder):
    case.study["execution"]["fill"] = rng.choice(["next_close", "close"])
    for frame in case.frames.values():
        del frame["open"], frame["high"], frame["low"]


def poor_ranges(case, rng, folder):
    """Early highs and lows that copy the open and close, and later ones that are missing or copy the close."""
    case.study["execution"] |= {"stop_loss": 0.01, "take_profit": 0.015}
    for frame in case.frames.values():
        early, ends = frame.index[: len(frame) // 2], frame[["open", "close"]]
        frame.loc[early, "high"], frame.loc[early, "low"] = ends.max(axis=1), ends.min(axis=1)
        for time in rng.sample(list(frame.index), len(frame) // 4):
            columns = rng.choice([["high"], ["low"], ["high", "low"]])
            frame.loc[time, columns] = rng.choice([np.nan, frame.at[time, "close"]])


def legs(case, rng, folder):
    options = rng.choice([{}, {"bars": intraday_bars, "minutes": 130}])
    start = str(case.frames["S000"].index[0].date())
    case.frames.clear()
    for n, (name, frame) in enumerate(market(4, 170, rng.randrange(1000), start=start, **options).items()):
        frame.loc[np.random.default_rng(n).random(len(frame)) < 0.03, "open"] = np.nan
        case.frames[name] = add_scripts(frame, rng.randrange(1000))
    case.study["data"]["legs"] = {"two": ["S000", "S001"], "three": ["S001", "S002", "S003"]}
    case.study.update(
        strategy={"use": scripted_legs}, params={"script": [0, 1, 2], "scale": [0.5, 3.0]}, search={}
    )


def universe(case, rng, folder):
    lines = ["symbol,start,end,delisting_return"]
    for n, (symbol, frame) in enumerate(case.frames.items()):
        first, *days = frame.index.normalize().unique().date
        join, leave, rejoin, end = sorted(rng.sample(days, 4))
        ending = rng.choice([",", f"{end},", f"{end},-0.4"]) if n else ","
        lines += [f"{symbol},{join if n else first},{leave},", f"{symbol},{rejoin if n else leave},{ending}"]
    (folder / "universe.csv").write_text("\n".join(lines))
    case.study["data"]["universe"] = str(folder / "universe.csv")


def leavers(case, rng, folder):
    """End dates on a bar, on a day without one, and long after the last. Not among FEATURES: it cuts bars away."""
    lines = ["symbol,start,end,delisting_return"]
    first = next(iter(case.frames))
    case.frames.update({f"L{n}": case.frames[first] for n in range(3)})
    for symbol, frame in case.frames.items():
        days = frame.index.normalize().unique()
        last = rng.choice(list(days[len(days) * 2 // 3 : -1]))
        end = last.date() + timedelta(rng.choice([0, 1, 2, 3, 12, 20]))
        loss = {"L0": -0.4, "L1": ""}.get(symbol, rng.choice(["", 0, 0.2, -0.9]))
        if symbol not in (first, "L1") and rng.random() < 0.8:
            case.frames[symbol] = frame[frame.index.normalize() <= last]
        lines.append(f"{symbol},{days[0].date()}," + ("," if symbol == first else f"{end},{loss}"))
    (folder / "universe.csv").write_text("\n".join(lines))
    case.study["data"]["universe"] = str(folder / "universe.csv")


# Those that replace the bars come first.
FEATURES = [
    *(
        legs,
        weekends,
        rolls,
        universe,
        trailing_stop,
        atr_stop,
        time_exit,
        flat_at_close,
        size,
        volatility_sizing,
    ),
    *(atr_sizing, unit_costs, slippage, borrowing, volume_floor, volume_cap, poor_ranges, closes_only),
    *(resizing, rebalancing, whole_units, weights, summed, target_volatility, atr_trail_and_profit, reentry),
]
# Not among FEATURES, whose seeded mixes would change.
COSTS = [dated_interest, spreads, funding, maker_fees, minimum_commission]
# The engine sizes a leg as if a capped leg beside it had paid for its whole order; the twin does not.
# And the two settings that need `capital` each set their own.
EXCLUDES = {
    legs: (universe, volume_cap),
    volume_cap: (whole_units,),
    closes_only: (slippage, atr_stop, atr_trail_and_profit, atr_sizing),
}


def case_with(features, seed, folder, *, wide=False):
    case, rng = random_case(seed, wide=wide), random.Random(seed)
    case.study.update(data={}, params=dict(case.study["params"]))
    excluded = [other for feature in features for other in EXCLUDES.get(feature, ())]
    for feature in sorted(features, key=[*FEATURES, *COSTS].index):
        if feature not in excluded:
            feature(case, rng, folder)
    for name in PRICE_STOPS if legs in features else ():
        case.study["execution"].pop(name, None)
        case.study["params"].pop(name, None)
    for name in case.study["params"]:
        case.study["execution"].pop(name, None)
    return case


def case_with_leavers(seed, folder, *, wide=False):
    rng = random.Random(seed)
    others = rng.sample([f for f in FEATURES if f not in (legs, universe)], 0 if wide else 2)
    case = case_with(others, seed, folder, wide=wide)
    leavers(case, rng, folder)
    return case


def mixed_case(seed, folder):
    return case_with(random.Random(seed).sample(FEATURES, 5), seed, folder)
