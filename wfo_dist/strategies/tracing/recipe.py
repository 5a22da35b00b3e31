"""Computes some nodes of a trace in Python, for one cell after another."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from wfo_dist.indicators.memo import Memo
from wfo_dist.strategies.tracing.graph import Node
from wfo_dist.study.cells import Parameters

Source = Callable[[Node, Parameters], Any]


class Recipe:
    """The steps to `nodes`, in order. Those that no parameter changes are taken once.

    `source` gives a column, parameter or constant. The memo keeps the series for which `is_wanted_again` holds.
    """

    def __init__(
        self, nodes: Sequence[Node], source: Source, memo: Memo, is_wanted_again: Callable[[Node], bool]
    ) -> None:
        self._source, self._memo, self._is_wanted_again = source, memo, is_wanted_again
        self._places: dict[Node, int] = {}
        self._values: list[Any] = []
        self._parameters: list[tuple[int, Node]] = []
        self._steps: list[tuple[int, Callable[..., Any], list[int]]] = []
        self._results = [self._place(node) for node in nodes]

    def __call__(self, parameters: Parameters) -> list[Any]:
        values = self._values
        fetch = values.__getitem__
        for place, node in self._parameters:
            values[place] = (
                parameters[node.source] if node.source in parameters else self._source(node, parameters)
            )
        for place, function, inputs in self._steps:
            values[place] = function(*map(fetch, inputs))
        return list(map(fetch, self._results))

    def _place(self, node: Node) -> int:
        if node not in self._places:
            inputs = [self._place(earlier) for earlier in node.inputs]
            place = self._places[node] = len(self._values)
            self._values.append(None)
            if node.function is None and node.parameters:
                self._parameters.append((place, node))
            elif node.function is None:
                self._values[place] = self._source(node, {})
            elif node.parameters:
                self._steps.append((place, self._function(node), inputs))
            else:
                self._values[place] = self._function(node)(*(self._values[earlier] for earlier in inputs))
        return self._places[node]

    def _function(self, node: Node) -> Any:
        function: Any = node.function
        if node.is_series and self._is_wanted_again(node):
            return function if node.is_indicator else partial(_remembered, self._memo, function)
        return function.unremembered if node.is_indicator else function


def _remembered(memo: Memo, function: Callable[..., Any], *inputs: Any) -> Any:
    return memo.call(function, inputs)
