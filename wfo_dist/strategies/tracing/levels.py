"""Targets that depend on the bars only through a few conditions, and so take a few levels."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from wfo_dist.arrays import Floats
from wfo_dist.bits import MOST_CONDITIONS
from wfo_dist.strategies.tracing.graph import Node


@dataclass(frozen=True)
class Levels:
    """The steps from `conditions` to `roots`, which read no parameters but those in `parameters`."""

    roots: tuple[Node, ...]
    conditions: tuple[Node, ...]
    parameters: frozenset[str]

    def table(self, width: int, scalar: Callable[[Node], Any]) -> Floats:
        """The targets by [level, leg], for `width` conditions. Those beyond its own are ignored."""
        numbers = np.arange(1 << width)
        known = {node: numbers >> place & 1 == 1 for place, node in enumerate(self.conditions)}
        table = np.array([_value(root, known, scalar) for root in self.roots], float).T
        if np.isinf(table).any():
            raise OverflowError("a target may be infinite")
        return np.where(np.abs(table) > 0, table, 0.0)


def _value(node: Node, known: dict[Node, Any], scalar: Callable[[Node], Any]) -> Any:
    if node not in known:
        inputs = [_value(earlier, known, scalar) for earlier in node.inputs]
        known[node] = node.function(*inputs) if node.function else scalar(node)
    return known[node]


def levels_of(roots: tuple[Node, ...]) -> Levels | None:
    conditions: list[Node] = []
    parameters, waiting = frozenset[str](), list(dict.fromkeys(roots))
    for node in waiting:
        if not node.is_series:
            parameters |= node.parameters
        elif node.dtype == bool:
            conditions.append(node)
        elif node.function is None or node.is_indicator:
            return None
        else:
            waiting += [earlier for earlier in dict.fromkeys(node.inputs) if earlier not in waiting]
    return Levels(roots, tuple(conditions), parameters) if len(conditions) <= MOST_CONDITIONS else None
