"""Calls a rule on stand-ins, to record its trace."""

from collections.abc import Mapping
from contextlib import suppress
from traceback import walk_tb
from typing import Any

import numpy as np

from wfo_dist.activity import calling
from wfo_dist.indicators.memo import active_memo
from wfo_dist.strategies.definition import FITTED, Strategy
from wfo_dist.strategies.orders import Orders
from wfo_dist.strategies.tracing.detection import undetected
from wfo_dist.strategies.tracing.frames import SymbolicBars
from wfo_dist.strategies.tracing.graph import STEP_ERRORS, Trace, TraceNode, Untraceable, why_it_raised
from wfo_dist.strategies.tracing.levels import simplest_target
from wfo_dist.strategies.tracing.series import ObjectSeries, SeriesSymbol
from wfo_dist.strategies.tracing.stand_ins import StandIns
from wfo_dist.strategies.tracing.symbols import Symbol, node_of


def trace_call(strategy: Strategy, parameters: Mapping[str, Any], legs: int) -> Trace:
    """Record one cell's call, with as many parameters symbolic as it allows. Check the trace's `failure`."""
    symbolic = {name for name, value in parameters.items() if type(value) in (int, float)}
    while True:
        trace = Trace()
        with suppress(Untraceable), np.errstate(all="ignore"):
            _keep(trace, _record(trace, strategy, parameters, symbolic, legs), legs)
        if trace.failure is None or not trace.failure.names & symbolic:
            return trace
        symbolic -= trace.failure.names


def same(value: Any) -> Any:
    return value


def _record(
    trace: Trace, strategy: Strategy, parameters: Mapping[str, Any], symbolic: set[str], legs: int
) -> Any:
    arguments = strategy.own_arguments(parameters) if strategy.is_fitted else dict(parameters)
    for name in [name for name in arguments if name in parameters]:
        node = trace.parameter(name, parameters[name])
        trace.assume(type, node)
        if name in symbolic:
            arguments[name] = Symbol(trace, node)
        else:
            trace.assume(same, node)
    if strategy.is_fitted:
        names = frozenset([FITTED, *strategy.fit_parameters])
        trace.given.append(fitted := TraceNode(1.0, source=FITTED, parameters=names))
        arguments[FITTED] = Symbol(trace, fitted)
    function, outer = StandIns(trace).of(strategy.declared.function), active_memo.set(None)
    try:
        with calling(strategy.name, "any instrument", parameters), undetected(strategy.source, trace.abandon):
            return function(SymbolicBars(trace, legs), **arguments)
    except (Exception, SystemExit) as error:
        modules = [frame.f_globals.get("__name__", "") for frame, _ in walk_tb(error.__traceback__)][1:]
        if not isinstance(error, STEP_ERRORS) and any(name.startswith(__package__) for name in modules):
            raise
        raise trace.abandon(reason=why_it_raised(error)) from None
    finally:
        active_memo.reset(outer)


def _keep(trace: Trace, result: Any, legs: int) -> None:
    """Note what the rule returned as the trace's roots, or its slots."""

    def numbers(value: Any) -> Any:
        return value.astype(float) if type(value) is ObjectSeries else value

    if type(result) is Orders and not legs and (slots := list(result.slots())):
        trace.slots = tuple(
            slot._replace(
                price=None if slot.price is None else node_of(trace, numbers(slot.price)),
                when=node_of(trace, numbers(slot.when)),
            )
            for slot in slots
        )
        return
    rows = [numbers(row) for row in (result if type(result) in (tuple, list) else [result])]
    usable = (
        type(row) in (Symbol, SeriesSymbol) and row.ndim and row._node.dtype.kind in "bif" for row in rows
    )
    if len(rows) != max(legs, 1) or not all(usable):
        raise trace.abandon(
            reason="it does not return one series of numbers for each leg, made from the bars"
        )
    trace.roots = tuple(row._node for row in rows)
    if trace.uses_libraries and not legs:
        trace.roots = (simplest_target(trace, trace.roots[0]),)
