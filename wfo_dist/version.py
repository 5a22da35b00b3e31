"""The release, and the mends that have changed computed numbers since 0.2.0."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

__version__ = "0.3.0"

Settings = Mapping[str, Any]  # A summary's, by table. Those of an older run lack later keys.


class Mend(NamedTuple):
    """`concerns(settings, instruments)` is false of a study that it cannot change.

    `moves` is empty if it changes the arithmetic itself. Otherwise it acts only through "bars" as they are read,
    "defaults" that are judged from the data, or the "verdict", and a night names it only if those have moved.
    """

    words: str
    concerns: Callable[[Settings, int], Any] = lambda settings, instruments: True
    moves: tuple[str, ...] = ()


def _has_exits(settings: Settings, instruments: int) -> bool:
    given = {**settings["execution"], **settings["params"]}
    return any(given.get(name) for name in ("stop_loss", "take_profit", "trailing_stop", "atr_stop"))


def _has_funding(settings: Settings, instruments: int) -> bool:
    return any(settings["execution"].get(name) for name in ("funding_rate", "funding_long", "funding_short"))


def _has_any_exit(settings: Settings, instruments: int) -> bool:
    given = {**settings["execution"], **settings["params"]}
    return _has_exits(settings, instruments) or any(given.get(name) for name in ("max_bars", "flat_at_close"))


def _has_universe(settings: Settings, instruments: int) -> bool:
    return bool(settings["data"].get("universe"))


def _is_resampled(settings: Settings, instruments: int) -> bool:
    return bool(settings["data"]["resample"])


def _has_portfolio_scope(settings: Settings, instruments: int) -> bool:
    return bool(settings["selection"].get("scope") == "portfolio")


def _has_whole_floats(settings: Settings, instruments: int) -> bool:
    return any(
        type(value) is float and value.is_integer() for axis in settings["params"].values() for value in axis
    )


# Add a line at the end for each change that can alter a computed number, and never remove or reorder one.
# That discards cached results, and explains the change on the next night and beside older records.
MENDS = (
    Mend("stops and profit levels fill only at prices that could be had", _has_exits),
    Mend(
        "opens that nearly copy the close before are not traded at",
        lambda settings, _: settings["execution"]["fill"] != "close",
        moves=("bars",),
    ),
    Mend("adjustment factors and dividends in a file are applied", moves=("bars",)),
    Mend("the default warm-up covers a rule's own windows", moves=("defaults",)),
    Mend("bars and outside series take their market's dates", moves=("bars",)),
    Mend("a year has as many sessions as the bars give it", moves=("defaults",)),
    Mend(
        "an outside series is used only once known and while it holds",
        lambda settings, _: settings["data"]["series"],
        moves=("bars",),
    ),
    Mend("bars filled forward over holidays and halts are left out", moves=("bars",)),
    Mend(
        "instruments share one account, and positions that are sized by volatility are resized",
        lambda settings, instruments: (
            instruments > 1
            or settings["execution"].get("sizing") == "volatility"
            or settings["selection"].get("scope") == "portfolio"
        ),
    ),
    Mend("buy and hold has the study's sizing and costs", moves=("verdict",)),
    Mend(
        "the verdict weighs every earlier look and all the sessions, and takes no holding for timing",
        moves=("verdict",),
    ),
    Mend(
        "after an exit a rule waits for a new signal, and after flat_at_close for the next session",
        _has_any_exit,
    ),
    Mend(
        "resampled bids and asks keep their opens, highs and lows",
        _is_resampled,
        moves=("bars",),
    ),
    Mend("funding at set hours is paid on the bar in which each falls", _has_funding),
    Mend("a rule of your own that tests types, catches exceptions or edits index fields is swept as it runs"),
    Mend("a rule or an objective of your own that tests with `is` or handles an error is scored as it runs"),
    Mend("the in-sample evidence depends on no variation and no other instrument", moves=("verdict",)),
    Mend(
        "the verdict tests the instruments as max_positions and target_volatility had them held",
        lambda settings, _: any(map(settings["execution"].get, ("max_positions", "target_volatility"))),
        moves=("verdict",),
    ),
    Mend("symbols that a universe, events or weights leave out count as hindsight", moves=("verdict",)),
    Mend(
        "a symbol that stops trading keeps the bars of its last resampled period",
        lambda settings, instruments: settings["data"]["resample"] and instruments > 1,
    ),
    Mend("unlike weights count as hindsight, and a symbol that arrives later does not", moves=("verdict",)),
    Mend(
        "a later member of the universe moves no fold and no group",
        _has_universe,
    ),
    Mend(
        "a forecaster fits no label that is not yet known, and holds nothing without samples",
        _has_portfolio_scope,
    ),
    Mend("what is stored for a parameter of 1 is not reused for 1.0", _has_whole_floats),
    Mend("each split and dividend counts once, even on a row that is left out", moves=("bars",)),
    Mend(
        "two-digit years, repeated dates and the hours of daily and end stamps are read rightly",
        moves=("bars",),
    ),
    Mend(
        "a resampled bar has one contract's prices, and none from after a delisting",
        _is_resampled,
        moves=("bars",),
    ),
    Mend(
        "a weekly or monthly bar does not act at its open on a later date of the universe",
        _has_universe,
    ),
    Mend(
        "a portfolio strategy's intraday bars are lined up by when they close",
        _has_portfolio_scope,
    ),
    Mend("stored choices are not reused after a change that only a saved model or a library holds"),
)

FIRST_ARITHMETIC = 3  # That of release 0.2.0, and of any record that does not say
# Part of every cached result's address.
ARITHMETIC_VERSION = FIRST_ARITHMETIC + len(MENDS)


def mends_since(record: Mapping[str, Any], settings: Settings | None, instruments: int) -> list[Mend]:
    """Those made after a run or a result was recorded that concern it. Without `settings`, all of them."""
    later = MENDS[record.get("arithmetic", FIRST_ARITHMETIC) - FIRST_ARITHMETIC :]
    return [mend for mend in later if settings is None or mend.concerns(settings, instruments)]


def word_of_mends(mends: list[Mend]) -> str:
    """For beside a record that is shown as it was."""
    listed = "; ".join(mend.words for mend in mends)
    return f"The arithmetic has since been mended, so today's figures may differ: {listed}."
