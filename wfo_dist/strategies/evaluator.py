"""Runs one strategy on one instrument."""

from collections.abc import Callable, Generator, Iterator
from contextlib import suppress
from contextvars import copy_context
from itertools import chain, tee
from typing import Any, cast

import numpy as np
from numpy import ndarray

from wfo_dist.activity import begin_call, calling, end_call
from wfo_dist.arrays import Array, Floats, Ints
from wfo_dist.bits import LONG_OR_FLAT, Packed, Tile, words_for
from wfo_dist.data.instrument import Instrument
from wfo_dist.errors import StrategyError
from wfo_dist.indicators.memo import Memo, active_memo
from wfo_dist.order_rows import OrderTile, are_orders
from wfo_dist.schemas import Tracing
from wfo_dist.strategies.bars import Bars, is_plainly_aligned
from wfo_dist.strategies.definition import FITTED, Strategy
from wfo_dist.strategies.narrowing import store_bits, store_small, zero_missing
from wfo_dist.strategies.orders import Orders, as_tile
from wfo_dist.strategies.targets import (
    UnusableTargets,
    as_rows,
    cells_per_tile,
    leg_count,
    refuse_infinite,
)
from wfo_dist.strategies.tracing import (
    STEP_ERRORS,
    OrderPlan,
    OrderSweep,
    TracedSweep,
    plan_for,
    suits,
    trace_of,
    why_untraceable,
)
from wfo_dist.study.cells import Cells, Parameters

_LEAST_TRACED_CELLS, _LEAST_TRACED_LONG_CELLS, _LONG_BARS = 48, 8, 1 << 15
_LEAST_TRACED_LIBRARY_CELLS = 4  # A plain call of a pandas rule takes twenty times as long.
_STRIP = 8
_SAMPLED_CELLS = 128
_LARGEST_BATCH = 1 << 16
_FLAG, _SMALL, _FLOAT = map(np.dtype, (np.uint8, np.int8, np.float64))

Answers = Iterator[tuple[Parameters, Array | OrderTile]]


class Evaluator:
    """Holds the instrument's indicator memo, which may grow to 900 MB: drop it with the instrument.

    `training` is the bars that a fitted strategy's `fit` may see. Evaluators of one instrument may share
    a `memo`. `longer` is bars that begin with the instrument's.
    """

    def __init__(
        self,
        strategy: Strategy,
        instrument: Instrument,
        *,
        training: slice | None = None,
        memo: Memo | None = None,
        longer: Bars | None = None,
    ) -> None:
        if strategy.is_fitted and training is None:
            raise ValueError(f"{strategy.name} has a fitted step, so it needs a training window")
        self.strategy, self.instrument, self.training = strategy, instrument, training
        self.memo = memo or Memo(len(instrument))
        self.bars = Bars(instrument, self.memo, longer)
        self.fits: dict[tuple[Any, ...], Any] = {}
        self.traced_cells = 0  # Of those whose tiles it has given
        self._name = strategy.name
        self._plain = None if strategy.is_fitted else strategy.declared.function
        self._one_row = None if instrument.legs else (len(instrument),)
        # Inside this context indicators use the memo, and NaN arithmetic raises no warning.
        self._context = copy_context()
        self._context.run(active_memo.set, self.memo)
        self._context.run(np.seterr, divide="ignore", invalid="ignore", over="ignore")

    def targets(self, parameters: Parameters) -> Floats:
        """One cell's targets, as [legs, bars], or its orders as [slots, bars], from a plain call of the function."""
        if are_orders(rows := self.rows(parameters)):
            return rows
        targets = np.empty((leg_count(self.instrument), len(self.instrument)))
        self._store_floats(rows, targets, parameters)
        return targets

    def tiles(self, cells: Cells) -> Iterator[Array]:
        """Targets of consecutive runs of cells, as [cells, legs, bars]. Each is overwritten by the next.

        The type is uint8 for booleans, int8 for small whole numbers and otherwise float64. Orders come as
        [cells, slots, bars].
        """
        for tile in self._tiles(cells, pack=False):
            if isinstance(tile, OrderTile):
                yield from (tile[cell : cell + 1].slots() for cell in range(len(tile)))
            else:
                yield cast(Array, tile)

    def packed_tiles(self, cells: Cells) -> Iterator[Tile]:
        """As `tiles`, but packed where the targets allow."""
        return self._tiles(cells, pack=True)

    def _tiles(self, cells: Cells, pack: bool) -> Iterator[Tile]:
        # Tracing is worth its set-up for fewer cells on long data, or when every fold reuses the plan.
        is_long = self.strategy.is_fitted or len(self.instrument) >= _LONG_BARS
        least = _LEAST_TRACED_LONG_CELLS if is_long else _LEAST_TRACED_CELLS
        if _LEAST_TRACED_LIBRARY_CELLS <= len(cells) < least:
            trace = self._context.run(trace_of, self.strategy, cells[0], len(self.instrument.legs))
            least = 0 if trace.uses_libraries and not trace.failure else least
        for start in range(0, len(cells), _LARGEST_BATCH):
            batch, done = cells.take(slice(start, start + _LARGEST_BATCH)), 0
            for tile in self.traced_tiles(batch, pack) if len(batch) >= least else ():
                done += len(tile)
                self.traced_cells += len(tile)
                yield tile
            yield from self.plain_tiles(batch.take(slice(done, None)), pack)

    def best_order(self, cells: Cells) -> Ints | None:
        """An order of the cells in which `tiles` seldom recomputes an indicator that the memo had to drop.

        None means the given order, which will do unless the bars are so many that one axis's series may not fit.
        """
        if 8 * len(self.instrument) * max(map(len, cells.values), default=0) < self.memo.limit:
            return None
        varied = [column for column in cells.positions.T if len(column) and np.ptp(column)]
        if len(varied) < 2 or 8 * len(self.instrument) * len(np.unique(varied[-1])) < self.memo.limit:
            return None
        return np.lexsort([varied[-2], varied[-1], varied[-2] // _STRIP, *varied[-3::-1]])

    def traced_tiles(self, cells: Cells, pack: bool = False) -> Iterator[Tile]:
        """For as many of the first cells as tracing can do. Plain calls explain any failure."""
        plan = self._context.run(plan_for, self.strategy, cells, len(self.instrument.legs), pack)
        if plan is None or not len(cells) or not self._context.run(suits, plan, self.bars, self.fitted):
            return
        if isinstance(plan, OrderPlan):
            yield from self._traced_orders(plan, len(cells))
            return
        try:
            sweep = self._context.run(TracedSweep, plan, self.bars, self.memo, self.fitted)
            samples = self._context.run(sweep.samples)
        except STEP_ERRORS:
            return
        if not all(self.gives(cell, targets) for cell, targets in samples):
            return
        room = sweep.room(len(cells))
        for start in range(0, len(cells), len(room)):
            try:
                tile = self._context.run(sweep.fill, room[: len(cells) - start], start)
            except STEP_ERRORS:
                return
            yield tile

    def _traced_orders(self, plan: OrderPlan, cells: int) -> Iterator[Tile]:
        try:
            sweep = self._context.run(OrderSweep, plan, self.instrument, self.bars, self.memo, self.fitted)
            samples = self._context.run(list, sweep.samples())
        except (*STEP_ERRORS, UnusableTargets):
            return
        done = 0 if all(self.gives(cell, tile.slots()[0]) for cell, tile in samples) else cells
        while done < cells:
            try:
                tile = self._context.run(sweep.tile_from, done)
            except (*STEP_ERRORS, UnusableTargets):
                return
            done += len(tile)
            yield tile

    def plain_tiles(self, cells: Cells, pack: bool = False) -> Iterator[Tile]:
        """As `tiles`, by one call of the function per cell."""
        if not len(cells):
            return
        kept, given = tee(cells)
        answers: Answers = zip(kept, map(self._answer, given, _texts(cells)), strict=True)
        # Fewer cells are never packed by a trace, so the accounts need not be compiled for both kinds.
        if pack and len(cells) >= _LEAST_TRACED_CELLS and not self.instrument.legs:
            answers = yield from self._long_flat_tiles(answers, len(cells))
        shape, filled, seen = (leg_count(self.instrument), len(self.instrument)), 0, 0

        def room(kind: np.dtype[Any]) -> Array:
            count = min(len(cells), cells_per_tile(shape[0] * shape[1] * kind.itemsize or 1))
            return np.empty((count, *shape), kind)

        def ready() -> Array:
            return tile[:filled].view(_FLAG) if tile.dtype is _SMALL and seen in (0, 1) else tile[:filled]

        tile = room(_SMALL)
        for parameters, rows in answers:
            if isinstance(rows, OrderTile):
                yield rows
                continue
            # Once the type has widened it stays so, or cells of mixed types would make many small tiles.
            if tile.dtype is _SMALL and (bits := store_small(rows, tile, filled)) >= 0:
                seen |= bits
            else:
                if tile.dtype is _SMALL:
                    yield from [ready()] * bool(filled)
                    tile, filled = room(_FLOAT), 0
                self._store_floats(rows, tile[filled], parameters)
            filled += 1
            if filled == len(tile):
                yield ready()
                filled = 0
        if filled:
            yield ready()

    def _long_flat_tiles(self, answers: Answers, cells: int) -> Generator[Packed, None, Answers]:
        """For as many of the first cells as are long or flat. It returns the other answers."""
        words, filled = words_for(len(self.instrument)), 0
        count = min(cells, cells_per_tile(8 * words or 1))
        bits = np.zeros((count, 1, words), np.uint64)
        tile = Packed(bits, np.tile(LONG_OR_FLAT, (count, 1, 1)), is_long_flat=True)
        for parameters, rows in answers:
            if isinstance(rows, OrderTile) or not store_bits(rows, bits, filled):
                answers = chain([(parameters, rows)], answers)
                break
            if (filled := filled + 1) == count:
                yield tile
                filled = 0
        if filled:
            yield tile[:filled]
        return answers

    def fitted(self, parameters: Parameters) -> Any:
        """The result of the strategy's `fit` on the training bars."""
        known = self.strategy.defaults | parameters
        chosen = {name: known[name] for name in self.strategy.fit_parameters if name in known}
        key = tuple(chosen.items())
        if key not in self.fits:
            assert self.training is not None and self.strategy.declared.fit is not None
            training_bars = Bars(self.instrument.take(self.training), self.memo)
            with calling(self.strategy.name, self.instrument.symbol, chosen):
                self.fits[key] = self.strategy.declared.fit(training_bars, **chosen)
        return self.fits[key]

    def gives(self, parameters: Parameters, targets: Array) -> bool:
        """Whether a plain call gives exactly these targets."""
        if are_orders(rows := self.filled_rows(parameters)):
            return np.array_equal(rows, targets, equal_nan=True)
        return bool((rows == targets).all())

    def filled_rows(self, parameters: Parameters) -> Array:
        """As `rows`, with 0 for a target of NaN."""
        rows = self.rows(parameters)
        return np.where(np.isnan(rows), 0, rows) if rows.dtype.kind == "f" and not are_orders(rows) else rows

    def locate(self, parameters: Parameters) -> str:
        return f"{self.strategy.source.place}: {self._describe(parameters)}"

    def _describe(self, parameters: Parameters) -> str:
        settings = ", ".join(f"{name}={value!r}" for name, value in parameters.items())
        return f"{self.strategy.name}({settings}) on {self.instrument.symbol}"

    def _call_fitted(self, bars: Bars, /, **parameters: Any) -> Any:
        own = self.strategy.own_arguments(parameters)
        return self.strategy.declared.function(bars, **own, **{FITTED: self.fitted(parameters)})

    def rows(self, parameters: Parameters) -> Array:
        """What the function returns for a cell, checked for shape and type only."""
        answer = self._answer(parameters)
        return answer.slots()[0] if isinstance(answer, OrderTile) else answer

    def _answer(self, parameters: Parameters, text: str = "") -> Array | OrderTile:
        begin_call(self._name, self.instrument.symbol, text or parameters)
        try:
            result = self._context.run(self._plain or self._call_fitted, self.bars, **parameters)
            row = (
                result.values
                if type(result) is not ndarray and is_plainly_aligned(result, self.bars)
                else result
            )
            if type(row) is ndarray and row.shape == self._one_row and row.dtype.kind in "bif":
                return row
            return (as_tile if isinstance(result, Orders) else as_rows)(result, self.instrument)
        except UnusableTargets as problem:
            raise self._unusable(problem, parameters) from None
        except (Exception, SystemExit) as error:
            raise self._failed(error, parameters) from error
        finally:
            end_call()

    def call(self, parameters: Parameters) -> Any:
        """What the function returns for a cell, whatever that is."""
        try:
            with calling(self.strategy.name, self.instrument.symbol, parameters):
                return self._context.run(self._plain or self._call_fitted, self.bars, **parameters)
        except (Exception, SystemExit) as error:
            raise self._failed(error, parameters) from error

    def _failed(self, error: BaseException, parameters: Parameters) -> StrategyError:
        return StrategyError(f"{self._describe(parameters)} failed: {self.strategy.source.explain(error)}")

    def _store_floats(self, rows: Array, targets: Floats, parameters: Parameters) -> None:
        targets[:] = rows
        if rows.dtype.kind == "f" and zero_missing(targets.reshape(-1)):
            try:
                refuse_infinite(targets, self.instrument)
            except UnusableTargets as problem:
                raise self._unusable(problem, parameters) from None

    def _unusable(self, problem: UnusableTargets, parameters: Parameters) -> StrategyError:
        return StrategyError(f"{self.locate(parameters)} {problem}")


def tracing_of(strategy: Strategy, cells: Cells, legs: int, load: Callable[[], Instrument]) -> Tracing:
    """Whether a rule can be traced for a sample of its cells, and if not why. Only a fitted one needs bars."""
    rows = np.random.default_rng(0).choice(len(cells), min(len(cells), _SAMPLED_CELLS), replace=False)
    reason = why_untraceable(strategy, cells.take(np.sort(rows)), legs)
    if reason is None and strategy.is_fitted:
        with suppress(Exception):  # Whether a fit works on some window is the run's business.
            fitted = Evaluator(strategy, load(), training=slice(None)).fitted(cells[0])
            reason = None if isinstance(fitted, float) else "its `fit` returns something other than one float"
    return {"traced": reason is None, "reason": reason}


def _texts(cells: Cells) -> Iterator[str]:
    """Each cell's parameters as a dict would print them, in a tenth of the time."""
    columns = []
    for name, values, positions in zip(cells.names, cells.values, cells.positions.T.tolist(), strict=True):
        texts = {place: f"{name!r}: {values[place]!r}, " for place in set(positions)}
        columns.append(map(texts.__getitem__, positions))
    return map("".join, zip("{" * len(cells), *columns, "}" * len(cells), strict=True))
