"""Settings that are each valid but cannot work together, or with this data; and what a result must admit."""

from collections.abc import Collection, Iterator, Sequence

from pydantic import ValidationError

from wfo_dist.data.dataset import InstrumentEntry
from wfo_dist.errors import StudyError, suggestion
from wfo_dist.job import LoadedStudy
from wfo_dist.models.definition import LoadedModel
from wfo_dist.models.estimators import classifies
from wfo_dist.simulation.shares import check_weights
from wfo_dist.strategies import Strategy
from wfo_dist.study.axes import Axis, Interval, is_varied
from wfo_dist.study.execution import ATR_EXITS, FRACTION_EXITS, RULES, ExecutionSettings
from wfo_dist.study.refusals import refuse_unaveraged
from wfo_dist.study.section import explain
from wfo_dist.study.study import Study
from wfo_dist.validation.presence import GRACE_SESSIONS, Panel

_RESULT_COLUMNS = (
    *("symbol", "fold", "train_start", "train_end", "test_start", "test_end"),
    *("train_score", "neighbourhood_score", "held_out", "top_rank"),
)
MAX_LEGS = 8  # Sizing an order tries both directions of each leg.


def check_parameters(study: Study, strategy: Strategy) -> dict[str, Axis]:
    """The study's axes, with each value of the type that the strategy or the account takes."""
    axes: dict[str, Axis] = {}
    own = {}
    for name, axis in study.params.items():
        if name in _RESULT_COLUMNS:
            raise StudyError(f"params.{name} has the name of a column of the results. Rename the parameter.")
        values = (axis.low, axis.high) if isinstance(axis, Interval) else axis
        if name in RULES and name not in strategy.parameters:
            if name in study.execution.model_fields_set:
                raise StudyError(f"{name} is in both [params] and [execution]. Keep one.")
            typed = _rule_values(name, values)
        else:
            own[name] = typed = tuple(strategy.coerce(name, value) for value in values)
        axes[name] = Interval(*typed, axis.log) if isinstance(axis, Interval) else typed  # type: ignore[call-arg]
    strategy.check_parameters(own)
    return axes


def _rule_values(name: str, values: Sequence[object]) -> tuple:
    try:
        typed = [getattr(ExecutionSettings.model_validate({"cost_bps": 0, name: v}), name) for v in values]
    except ValidationError as error:
        raise StudyError(f"params.{explain(error.errors()[0])}.") from None
    has_text = any(isinstance(value, str) for value in typed)  # Periods. An axis holds one kind of value.
    return tuple(dict.fromkeys(str(value or "never") for value in typed) if has_text else typed)


def check_terms(loaded: LoadedStudy, entries: Sequence[InstrumentEntry], to_come: Collection[str]) -> None:
    """Refuse [execution] settings that would give a wrong answer on these bars."""
    execution, data = loaded.study.execution, loaded.study.data
    symbols = {symbol for entry in entries for symbol in entry.legs or (entry.symbol,)}
    for symbol in execution.instruments:
        if symbol not in symbols and symbol not in to_come and not data.symbols:
            raise StudyError(f"execution.instruments.{symbol}: no such symbol. {suggestion(symbol, symbols)}")
    check_weights(execution, [entry.symbol for entry in entries], is_subset=bool(data.symbols or to_come))
    for symbol in sorted(symbols):
        terms = execution.for_symbol(symbol)
        if terms.slippage_ticks and not terms.tick:
            raise StudyError(
                f"execution.slippage_ticks needs a `tick` for {symbol}. Give its smallest price step."
            )

    _check_kind_of_rule(loaded, entries)
    varied = [name for name in loaded.account_axes if is_varied(loaded.axes[name])]
    refuse_unaveraged(loaded.study, loaded.strategy.name, loaded.gives_orders, varied)
    stops = [name for name in FRACTION_EXITS if loaded.uses_rule(name)]
    for entry in entries:
        if len(entry.legs) > MAX_LEGS:
            raise StudyError(f"data.legs.{entry.symbol} has {len(entry.legs)} legs. The limit is {MAX_LEGS}.")
        if entry.legs and (stops or any(map(loaded.uses_rule, ATR_EXITS))):
            raise StudyError(
                f"{entry.symbol} has several legs, so no one price for a stop. Exit in the strategy, or by max_bars."
            )
        _check_price_level(loaded, entry, stops)
        subject = f"A leg of {entry.symbol}" if entry.legs else entry.symbol
        if (execution.min_volume or execution.max_volume_share) and not entry.every_leg_has("volume"):
            raise StudyError(f"{subject} has no volume column, which the volume limits in [execution] need.")
        if execution.slippage and not all(map(entry.every_leg_has, ("high", "low"))):
            raise StudyError(
                f"{subject} has no high and low, which execution.slippage needs. Use slippage_ticks or cost_bps."
            )
    if execution.sizing != "equity" and "size" not in {*execution.model_fields_set, *loaded.account_axes}:
        example = "0.001, the share of equity at risk per ATR" if execution.sizing == "atr" else "0.1, a year"
        raise StudyError(f"execution.sizing = {execution.sizing!r} needs `size`, such as {example}.")


def _check_kind_of_rule(loaded: LoadedStudy, entries: Sequence[InstrumentEntry]) -> None:
    """Some settings act only on Orders, and some only on targets."""
    name = loaded.strategy.name
    if not loaded.gives_orders:
        if loaded.uses_rule("max_adds"):
            raise StudyError(
                f"max_adds is for a rule that returns Orders. {name} adds by raising its target."
            )
        if loaded.study.execution.max_positions:
            raise StudyError(
                f"execution.max_positions chooses among entry orders, and {name} gives targets. Return "
                "Orders(buy=condition, sell=~condition, priority=...) instead."
            )
        return
    if loaded.study.execution.max_positions and (
        intraday := [entry.symbol for entry in entries if entry.bars > len(entry.sessions)]
    ):
        raise StudyError(
            f"execution.max_positions gives out places once a session, and {intraday[0]} has intraday bars. "
            'Remove it, or set data.resample = "1d".'
        )
    if legged := [entry.symbol for entry in entries if entry.legs]:
        raise StudyError(
            f"{legged[0]} has several legs, so no one price for the Orders of {name}. Return targets."
        )
    if loaded.uses_rule("rebalance"):
        raise StudyError(
            f"rebalance acts on targets, and {name} returns Orders. Give those a `when` instead."
        )
    if loaded.study.execution.reentry != "new_signal":
        raise StudyError(f"execution.reentry is for targets. The Orders of {name} may enter after any exit.")


def _check_price_level(loaded: LoadedStudy, entry: InstrumentEntry, stops: Sequence[str]) -> None:
    """Adjusting by differences keeps moves in points, and by ratios moves in percent. Neither keeps both."""
    execution, data = loaded.study.execution, loaded.study.data
    terms = [execution.for_symbol(symbol) for symbol in entry.legs or (entry.symbol,)]

    def charged(name: str) -> bool:
        return any(getattr(leg, name) for leg in terms)

    if data.adjustment == "difference" or entry.lowest_price <= 0:
        cause = (
            'data.adjustment = "difference"'
            if data.adjustment == "difference"
            else f"{entry.symbol} has a price of {entry.lowest_price:g}"
        )
        if loaded.is_portfolio_strategy:
            raise StudyError(
                f"{cause}, so its prices are not values, and a weight cannot be turned into units. Use prices "
                "adjusted by ratio, or unadjusted ones with data.roll_column."
            )
        if execution.sizing != "atr":
            raise StudyError(
                f"{cause}, so its prices are not values, and execution.sizing = {execution.sizing!r} would "
                'mis-size it. Set sizing = "atr" with a `size` such as 0.001, or use prices adjusted by ratio.'
            )
        if stops:
            raise StudyError(f"{cause}, so {stops[0]}, a fraction of the price, means nothing. Use atr_stop.")
        if charged("cost_bps"):
            raise StudyError(
                f"{cause}, so cost_bps, a fraction of the price, means nothing. Set cost_bps = 0, and give "
                "the money for each contract as cost_per_unit, with its multiplier."
            )
        if charged("borrow_rate"):
            raise StudyError(f"{cause}, so borrow_rate, a fraction of the price, means nothing. Remove it.")
        model = loaded.strategy.definition if isinstance(loaded.strategy, LoadedModel) else None
        if model and model.label is None and not classifies(model.estimator):
            raise StudyError(
                f"{cause}, so the default label, a fraction of the price, means nothing. Give the model a "
                "`label`, such as the change of the close over its ATR."
            )
        if execution.risk_free and not (data.adjustment or data.roll_column):
            raise StudyError(
                f"{cause}, so interest on its price means nothing. If it is a back-adjusted future, set "
                'data.adjustment = "difference".'
            )
    elif data.adjustment == "ratio" or entry.rescaled:
        cause = (
            'data.adjustment = "ratio"'
            if data.adjustment == "ratio"
            else f"{entry.symbol} is adjusted to {entry.rescaled:.3g} times its traded price"
        )
        for name in filter(charged, ("cost_per_unit", "slippage_ticks")):
            raise StudyError(
                f"{cause}, so a point of its price is not one that was traded, and {name} would charge the "
                "wrong amount. Give that cost in cost_bps."
            )
        if entry.rescaled_from_raw and execution.whole_units:
            raise StudyError(
                f"{cause}, so whole_units would round to shares that were never traded. Remove it, since "
                "`wfo orders` rounds anyway, or give a data.start after its splits."
            )


def caveats(study: Study, panel: Panel) -> Iterator[str]:
    execution, members = study.execution, list(panel.members.values())
    if execution.fill == "close":
        yield "Orders fill at the very close that signals them, which is optimistic."
    last = len(panel.calendar) - 1 - GRACE_SESSIONS
    if len(members) > 1 and not study.data.universe and all(member.own[-1] >= last for member in members):
        yield "Every instrument survived to the end of the data, which flatters the result. See data.universe."
