"""Every permanent hash: what makes two trials or two specifications the same.

Users' stores hold these digests. Changing one doubles their trial counts and locks them out of their own
holdouts, so the lists below are frozen as release 0.2.0 had them, and tests/ledger/test_identity.py pins the
results. A setting that is not on them needs no entry: it counts when it is not at its default.
"""

import ast
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import asdict, astuple
from functools import cache
from typing import Any, NamedTuple, get_args

import numpy as np

from wfo_dist.arrays import Array, Hashes
from wfo_dist.hashing import digest, scramble
from wfo_dist.study.axes import Axis, Interval
from wfo_dist.study.cells import Cells
from wfo_dist.study.data import DataSettings, Location
from wfo_dist.study.execution import RULES, ExecutionSettings
from wfo_dist.study.model import ModelSettings
from wfo_dist.study.search import SearchSettings
from wfo_dist.study.section import Section
from wfo_dist.study.study import Study
from wfo_dist.study.validation import ValidationSettings, measure

Table = dict[str, Any]
# What the engine fills in for a setting that the study leaves out, by "table.name".
Defaults = Mapping[str, Any]

_FIELDS = {
    "data": (
        *("day_first", "decimal", "header", "file_timezone", "start", "end", "sessions_per_year", "columns"),
        *("calendar", "regular_hours", "timezone", "session_start", "stamped", "resample", "week_ends"),
        *("legs", "universe", "roll_column", "adjustment"),
    ),
    "series": ("day_first", "decimal", "header", "file_timezone", "path", "lag", "column"),
    "search": ("where", "sampler", "trials", "seed"),
    "model": ("passes", "withheld", "withhold", "gates", "max_gap", "shuffles", "short", "threshold"),
    "execution": (
        *("cost_bps", "cost_per_unit", "slippage", "slippage_ticks", "borrow_rate", "multiplier", "tick"),
        *("instruments", "fill", "risk_free", "combine", "stop_loss", "take_profit", "trailing_stop"),
        *("atr_stop", "max_bars", "flat_at_close", "sizing", "size", "atr_bars", "volatility_bars"),
        *("max_leverage", "capital", "volume_bars", "min_volume", "max_volume_share"),
    ),
    "validation": (
        *("scheme", "train", "test", "warmup", "first_test", "purge", "holdout_from", "groups"),
        *("test_groups", "embargo", "stratify", "sectors", "scale", "walk_forward"),
    ),
    "selection": ("objective", "pick", "scope", "min_fills", "max_drawdown"),
}
# Labels, and settings that are counted in another way. Add any new setting that cannot change a result.
_LEFT_OUT = {
    "data": ("path", "symbols", "series", "real_prices", "known_at_close"),
    "validation": ("reason", "events"),
}
# Values of later settings that give the same series as the default does whenever that gives one.
_LIKE_THE_DEFAULT = {"data.bad_prices": "accept"}


def counted_settings(table: str, section: Section, defaults: Defaults | None = None) -> Table:
    """The settings that release 0.2.0 had, and each later one that is not at its default.

    A file counts by being given, wherever it is kept.
    """
    found = section.model_dump(mode="json", exclude=set(_LEFT_OUT.get(table, ())))
    alike = {**_LIKE_THE_DEFAULT, **(defaults or {})}
    for name in list(found):
        (default, is_file), value = _declared(type(section), name), getattr(section, name)
        if name not in _FIELDS[table] and value in (default, alike.get(f"{table}.{name}", default)):
            del found[name]
        elif is_file:
            found[name] = value is not None
    for terms in found["instruments"].values() if table == "execution" else ():
        for name in [name for name in terms if terms[name] is None and name not in _FIELDS[table]]:
            del terms[name]
    return found


@cache
def _declared(section: type[Section], name: str) -> tuple[Any, bool]:
    """A setting's default, and whether it names a file."""
    field = section.model_fields[name]
    return field.get_default(call_default_factory=True), Location in get_args(field.annotation)


def recorded_settings(
    study: Study, axes: Mapping[str, Axis], rule_axes: Collection[str], defaults: Defaults
) -> Table:
    """What the ledger and the history keep of a study, for telling people what has changed."""
    execution = counted_settings("execution", study.execution, defaults)
    return {
        "data": data_settings(study.data, defaults),
        "params": {
            name: asdict(axis) if isinstance(axis, Interval) else list(axis) for name, axis in axes.items()
        },
        "search": counted_settings("search", study.search, defaults),
        **({"model": counted_settings("model", study.model)} if study.model else {}),
        "execution": {name: value for name, value in execution.items() if name not in rule_axes},
        "validation": validation_settings(study.validation, defaults),
        "selection": counted_settings("selection", study.selection, defaults),
    }


def data_settings(data: DataSettings, defaults: Defaults | None = None) -> Table:
    return counted_settings("data", data, defaults) | trial_inputs(data)


def trial_inputs(data: DataSettings) -> Table:
    """The settings that make a trial on the same instrument and bar size another trial."""
    series = {
        name: [one.column, one.lag, *_later_settings("series", one)]
        for name, one in sorted(data.series.items())
    }
    return {"week_ends": data.week_ends if data.resample == "1w" else None, "series": series}


def execution_settings(execution: ExecutionSettings, defaults: Defaults | None = None) -> Table:
    """Those that are not at their defaults, without the exits and the size, which cells carry."""
    counted = counted_settings("execution", execution, defaults).keys() - set(RULES)
    return execution.model_dump(mode="json", include=counted, exclude_defaults=True)


def validation_settings(validation: ValidationSettings, defaults: Defaults | None = None) -> Table:
    """With the scheme's defaults filled in, and with "1y" and "12m" written alike."""
    counted = counted_settings("validation", validation, defaults)
    settings = {name: value for name, value in counted.items() if value is not None}
    for name in {"train", "test"} & settings.keys():
        if not isinstance(period := measure(settings[name]), int):
            settings[name] = f"{period.months}m" if period.months else f"{period.days}d"
    if validation.walk and not validation.embargo:  # There, 0 is the default.
        settings.pop("embargo", None)
    if validation.takes("test_groups"):
        settings |= {"groups": validation.group_count, "test_groups": validation.tested_count}
    if validation.takes("stratify"):
        settings |= {
            "groups": sorted(map(list, validation.named_groups.values())) or validation.group_count,
            "stratify": validation.strata,
            "scale": validation.scaling,
        }
    if validation.sectors:
        settings["sectors"] = {name: sorted(symbols) for name, symbols in validation.sectors.items()}
    return settings


def _later_settings(table: str, section: Section, defaults: Defaults | None = None) -> list[Table]:
    """The counted settings that release 0.2.0 lacked, as a list that is empty if there are none."""
    counted = counted_settings(table, section, defaults)
    later = {name: value for name, value in counted.items() if name not in _FIELDS[table]}
    return [later] if later else []


# Trials: a family, an instrument and a cell.

_families: dict[str, str] = {}


def family(study: Study, strategy: str, code: str, bar_size: str, defaults: Defaults) -> Table:
    """All of a trial but its cell and its instrument."""
    execution = execution_settings(study.execution, defaults)
    execution.pop("combine", None)
    return {
        "strategy": strategy,
        "code": code,
        "execution": execution,
        "bar_size": bar_size,
        "series": trial_inputs(study.data),
    }


def family_identity(family: Table) -> str:
    """A strategy's name is only a label: its code and settings make the family."""
    if (spelt := repr(family)) not in _families:  # Thousands of records may share one.
        _families[spelt] = digest({key: value for key, value in family.items() if key != "strategy"})
    return _families[spelt]


def instrument_label(data: DataSettings, name: str) -> str:
    """An instrument of several legs is those legs, whatever the study calls it."""
    return f"legs:{digest(data.legs[name])}" if name in data.legs else name


def portfolio_label(symbols: Iterable[str]) -> str:
    """The one instrument that a set of instruments counts as. A set of one is that instrument."""
    members = sorted(set(symbols))
    return members[0] if len(members) == 1 else f"portfolio:{digest(members)}"


def trial_cells(
    cells: Cells, execution: ExecutionSettings, code: str, parameters: Collection[str], defaults: Table
) -> Hashes:
    """Each cell with its exits and size: a stop is the same trial whether [execution] or an axis gives it.

    `code`, `parameters` and their `defaults` are the strategy's.
    """
    keys = {name: f"execution.{name}" if name in parameters else name for name in RULES}
    fields = ExecutionSettings.model_fields
    later = {keys[name]: fields[name].default for name in RULES if name not in _FIELDS["execution"]}
    for built_in in _BUILT_INS.values():
        if built_in.code == code:
            later |= {name: value for name, value in defaults.items() if name not in built_in.defaulted}
    return cell_hashes(cells, {keys[name]: getattr(execution, name) for name in RULES} | defaults, later)


def cell_hashes(cells: Cells, defaults: Mapping[str, Any], uncounted: Table | None = None) -> Hashes:
    """A hash of each cell's values, whatever grid it sits in.

    `defaults` holds the parameters that the cells leave out, so that writing one down changes nothing.
    A parameter at its `uncounted` value hashes as if it did not exist.
    """
    absent = {_value_hash(name, value) for name, value in (uncounted or {}).items()}

    def hashes(name: str, values: Iterable[Any]) -> Hashes:
        each = (_value_hash(name, value) for value in values)
        return np.array([0 if one in absent else one for one in each], np.uint64)

    total = np.zeros(len(cells), np.uint64)
    for name, value in defaults.items():
        if name not in cells.names:
            total += hashes(name, [value])
    for name, values, positions in zip(cells.names, cells.values, cells.positions.T, strict=True):
        total += hashes(name, values)[positions]
    return scramble(total)


def model_candidates(cells: Hashes, model: ModelSettings) -> Hashes:
    """Every cell at every pass, traded this way."""
    trading = int(digest({"short": model.short, "threshold": model.threshold})[:16], 16)
    passes = np.arange(1, model.passes + 1) if model.passes else np.zeros(1)
    return scramble((cells[:, None] + scramble(passes.astype(np.uint64) + np.uint64(trading))).ravel())


def _value_hash(name: str, value: Any) -> int:
    whole = isinstance(value, float) and value.is_integer()
    return int(digest(name, int(value) if whole else value)[:16], 16)


# Specifications: a search, and all the settings around it.


def grid_search(cells: Hashes, places: Array, numeric_axes: Array) -> str:
    """The cells in order and who neighbours whom, however the study spelt them."""
    return digest(cells, places, numeric_axes)


def model_search(grid: str, model: ModelSettings, seed: int) -> Any:
    return grid, counted_settings("model", model), seed


def sampler_sequence(varied: Mapping[str, Axis], lowest: Hashes, search: SearchSettings) -> str:
    """All that decides a fold's cells and their order, but their scores.

    `lowest` is the cell at the start of every axis, which carries the fixed parameters.
    """
    axes = [
        (name, astuple(axis) if isinstance(axis, Interval) else np.asarray(axis))
        for name, axis in varied.items()
    ]
    where = search.where and ast.unparse(ast.parse(f"({search.where}\n)"))
    return digest(digest(axes, where), lowest, search.sampler, search.seed)


def sampled_search(sequence: str, trials: int) -> str:
    return digest(sequence, trials)


def specification(
    study: Study, code: str, objective: str, symbols: Iterable[str], search: Any, defaults: Defaults
) -> str:
    """`study` has its defaults filled in. `code` and `objective` are digests, or a built-in objective's name.

    `search` comes from `grid_search`, `model_search` or `sampled_search`.
    """
    data, selection = study.data, study.selection
    validation = validation_settings(study.validation, defaults)
    if not study.validation.takes("test"):  # The seed matters where it deals the instruments into groups.
        validation["layout"] = {"seed": study.search.seed} if study.validation.takes("stratify") else None
    chosen_by = set(counted_settings("selection", selection, defaults))
    return digest(
        code,
        # A dated universe's members come and go without making another study.
        (data.symbols and sorted(data.symbols)) if data.universe else sorted(symbols),
        search,
        data_settings(data, defaults),
        execution_settings(study.execution, defaults),
        validation,
        selection.model_dump(mode="json", include=chosen_by, exclude_defaults=True)
        | {"objective": objective},
        *_later_settings("search", study.search, defaults),
    )


def with_events(specification: str, edition: int) -> str:
    """A study of events is another specification each time that its past events are edited."""
    return digest(specification, edition)


# The names of permanent objects in the store.


def cells_name(cells: Hashes) -> str:
    return digest(cells)


def trials_name(family: Table, instruments: Sequence[str], cells: Hashes) -> str:
    return digest(family_identity(family), instruments, cells)


def record_name(content: Any) -> str:
    """Of a specification's record by its identity, of a history by its study's name, of others by content."""
    return digest(content)


# The library's own code counts by name, so that its bodies can be tidied, mended and moved.
# A user's code counts by its syntax: see strategies/user_code/fingerprint.py.


class _BuiltIn(NamedTuple):
    code: str  # As a study's strategy
    called: str  # Inside a user's code
    defaulted: tuple[str, ...]  # Its parameters with defaults. Later ones count only at other values.


_BUILT_INS = {
    "sma_cross": _BuiltIn("0cb7b53f97d27967f7d2ad65fa2e6641", "e540c9c3e0354ffab05b8c5750d883ab", ("short",)),
    "channel_breakout": _BuiltIn(
        "af3262c2a9159d6e2f00830853bbf396", "31ed3f815def5ba2414f8883dcf5f082", ("short",)
    ),
    "momentum": _BuiltIn("3146b9abb9c573ccf1153cc654abcfcd", "4570b8ae1d4b1052df1313970248219e", ("short",)),
    "rsi_reversion": _BuiltIn(
        "afcfd1613311b7468f4c7500ce3ffb70",
        "146e08b609b9cc9f45f1860897391b86",
        ("period", "entry", "exit", "short"),
    ),
    "bollinger_reversion": _BuiltIn(
        "b01b8de9e940d6a22503dfee9d48391c", "66cf59956fe48375e394e57a0fddafea", ("window", "width", "short")
    ),
    "opening_range_breakout": _BuiltIn(
        "898c6a33c7c586c9cb60cd3f9f3feabe", "5993d065a0026b58a6b1bbaaef763741", ("minutes", "short")
    ),
    "pair_spread": _BuiltIn(
        "3fc2089ab92bbb118daf6177b88ba4ed", "2621fa756e15b7480031e8cf10ecc8a4", ("entry", "exit")
    ),
    "ratio_pair": _BuiltIn(
        "2f2510d29882d8421a9fe5c988cdee9a", "b0421773465349d918aada9b38f37a17", ("window",)
    ),
}
# Release 0.2.0 hashed these in another form than the rest, because they had no decorator.
_UNDECORATED = (
    *("bar_of_session", "crosses_above", "crosses_below", "minutes_into_session", "session_vwap"),
    *("ahead", "indicator", "model", "strategy"),
)


def built_in_code(name: str, called: bool = False) -> str:
    """Of a built-in as a study's strategy, or as `called` by a user's code."""
    if name not in _BUILT_INS:
        return digest("built-in", name)
    return _BUILT_INS[name].called if called else _BUILT_INS[name].code


def public_code(name: str) -> str:
    """Of a library indicator, or anything else that `wfo_dist` offers, inside a user's code."""
    label = ["wfo_dist", name, None]
    return digest([label, []] if name in _UNDECORATED else label)
