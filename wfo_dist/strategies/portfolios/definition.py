"""What a portfolio strategy is: a function of the whole market that returns weights."""

from abc import ABC, abstractmethod
from functools import partial
from inspect import unwrap
from typing import Any

from wfo_dist.arrays import Floats
from wfo_dist.strategies.definition import Declared, Function, Strategy

FEWEST_SAMPLES = 10


class Portfolio(Declared):
    """A function marked with `@portfolio`. Calling it calls the function."""

    def __wfo_code__(self) -> Any:
        return "portfolio", super().__wfo_code__()


class Learner(ABC):
    """A `fit` step that would score itself well on any window that it was fitted to.

    So its cells are fitted without the last share of each training window, `withheld`, and scored on that.
    """

    withheld: float
    horizon: int

    def scored(self, sessions: int) -> int:
        """Of a training window so long."""
        return max(round(self.withheld * sessions), 1)

    @abstractmethod
    def __call__(self, market: Any, first_bar: int, /, **parameters: Any) -> "Learned":
        """The market ends with the training window. Its bars before `first_bar` only warm the indicators."""

    @abstractmethod
    def settled_labels(self, market: Any) -> Floats:
        """Each label, `horizon` bars later. All are 0 if the label is NaN by itself where it is not known."""


class Learned(ABC):
    @property
    @abstractmethod
    def lacks_samples(self) -> bool:
        """Whether nothing could be fitted."""

    @abstractmethod
    def review(self, market: Any, first_bar: int) -> dict[str, Any]:
        """Figures on how well it did from that bar on."""


def portfolio(
    function: Function | None = None, *, warmup: int | Function | None = None, fit: Function | None = None
) -> Any:
    """Mark `function(market, **parameters)`, which returns weights by [bar, symbol], as a portfolio strategy.

    Args:
        function: Returns the weights as fractions of equity, in an array or a DataFrame.
        warmup: The sessions that an instrument needs before it may be held, or a function of the parameters it
            names that gives them.
        fit: `fit(market, **parameters it names)` is run on each training window, and its result is passed as
            the argument `fitted`. `forecaster` makes one from a scikit-learn estimator.
    """
    mark = partial(Portfolio, warmup=warmup, fit=fit)
    return mark if function is None else mark(function)


def is_portfolio(strategy: Strategy) -> bool:
    """Another decorator may have been put on top of `@portfolio`."""
    return isinstance(unwrap(strategy.source.value, stop=lambda each: isinstance(each, Portfolio)), Portfolio)
