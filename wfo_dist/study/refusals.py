"""The combinations of scheme, search, kind of strategy and scope that are refused. Each has a reason of method.

Every other combination runs.
"""

from collections.abc import Callable, Sequence
from typing import Literal, NamedTuple

from wfo_dist.errors import StudyError
from wfo_dist.study.selection import TRADE_OBJECTIVES
from wfo_dist.study.study import Study

Kind = Literal["rule", "fitted rule", "model", "portfolio", "fitted portfolio"]
_PORTFOLIOS: tuple[Kind, ...] = ("portfolio", "fitted portfolio")


class Refusal(NamedTuple):
    kinds: tuple[Kind, ...]
    applies: Callable[[Study], object]
    message: str  # `{name}` is the strategy's
    in_backtests: bool = False


REFUSALS = (
    Refusal(
        ("rule", "fitted rule", "model"),
        lambda study: study.validation.scheme == "instrument_kfold" and study.selection.scope != "portfolio",
        'validation.scheme = "instrument_kfold" chooses on a portfolio of the other instruments. '
        "Remove selection.scope.",
    ),
    Refusal(
        ("rule",),
        lambda study: study.execution.max_positions and study.validation.scheme == "cpcv",
        'Under execution.max_positions a test\'s trades decide which others fit, and validation.scheme = "cpcv" '
        "cannot purge that from its training. Use rolling or anchored folds.",
    ),
    Refusal(
        ("fitted rule", "fitted portfolio"),
        lambda study: study.validation.scheme == "cpcv",
        '{name} has a step that is fitted on one unbroken window, which validation.scheme = "cpcv" does not give: '
        "the joins between its windows would look like price moves. Use rolling or anchored folds.",
    ),
    Refusal(
        ("fitted rule", "fitted portfolio"),
        lambda study: study.validation.exclude,
        "{name} has a step that is fitted on one unbroken window, and the join across a period of validation.exclude "
        "would look like a price move. Remove validation.exclude, or leave those bars out in the fitted step.",
    ),
    Refusal(
        ("fitted rule",),
        lambda study: study.validation.scheme == "instrument_kfold" and not study.validation.walk,
        "{name} has a step that is fitted on the instrument that it trades, so on shared dates it would be fitted "
        'to its own test. Add validation.walk_forward = "rolling", with train and test.',
    ),
    Refusal(
        ("model",),
        lambda study: study.validation.scheme == "instrument_kfold" and not study.validation.walk,
        "A model fitted to other instruments on the same dates can learn those dates' outcomes by heart. "
        'Add validation.walk_forward = "rolling", with train and test.',
    ),
    Refusal(
        ("model",),
        lambda study: study.validation.scale == "volatility",
        "A model is not traded on the samples that it was fitted to, so there is no training volatility to scale "
        'by. Use validation.scale = "count".',
    ),
    Refusal(
        ("rule", "fitted rule", *_PORTFOLIOS),
        lambda study: study.selection.shared_peak and study.validation.scheme != "instrument_kfold",
        "selection.shared_peak compares folds that train on the same dates. Between folds of other dates it would "
        'carry the future into the past. Remove it, or use validation.scheme = "instrument_kfold".',
    ),
    Refusal(
        ("rule", "fitted rule"),
        lambda study: study.selection.shared_peak and study.search.is_sampled,
        "selection.shared_peak needs every fold's whole surface, and a sampler scores other points in each. "
        "Remove it, or search a grid.",
    ),
    Refusal(
        ("model",),
        lambda study: study.selection.shared_peak,
        "A model's fit is gated on its own best cell, so other folds cannot choose for it. "
        "Remove selection.shared_peak.",
    ),
    Refusal(
        ("model",),
        lambda study: study.selection.top > 1,
        "A model's fit is gated on its own best cell, so the next best have passed no gate. Remove selection.top, "
        "or average inside the estimator, as VotingRegressor does.",
    ),
    Refusal(
        ("model",),
        lambda study: study.evidence.noise_paths,
        "evidence.noise_paths repeats a rule's search. Remove it: a model's test against noise is "
        'model.gates = ["shuffled"].',
    ),
    Refusal(
        _PORTFOLIOS,
        lambda study: study.validation.scheme == "instrument_kfold",
        "{name} compares instruments with each other, so on a part of them it is another strategy, and "
        'validation.scheme = "instrument_kfold" would test one and choose on the other. Use rolling, anchored or cpcv.',
    ),
    Refusal(
        _PORTFOLIOS,
        lambda study: study.selection.scope != "portfolio",
        "{name} gives all its weights together, so instruments cannot choose their own parameters. "
        "Remove selection.scope.",
        in_backtests=True,
    ),
    Refusal(
        _PORTFOLIOS,
        lambda study: study.execution.weights is not None or study.execution.combine != "mean",
        "{name} gives each instrument's weight itself, so there are no shares to set. Remove execution.weights and "
        "execution.combine.",
        in_backtests=True,
    ),
    Refusal(
        _PORTFOLIOS,
        lambda study: study.execution.sizing != "equity",
        "{name}'s weights are fractions of equity, which execution.sizing would replace. Size them in the strategy, "
        "as market.inverse_volatility does, or scale the whole account with execution.target_volatility.",
        in_backtests=True,
    ),
    Refusal(
        _PORTFOLIOS,
        lambda study: study.data.legs,
        "{name} gives one weight to each symbol, so it can hold both sides of a pair itself. Remove data.legs.",
        in_backtests=True,
    ),
    Refusal(
        ("rule", "fitted rule", "model"),
        lambda study: study.execution.sectors is not None and study.execution.weights is None,
        "execution.sectors is used only by `weights` and by portfolio strategies. Give weights, or leave it out.",
        in_backtests=True,
    ),
)


def refuse_unsound(
    study: Study, kind: Kind, name: str, walks: bool = True, takes_trades: bool = False
) -> None:
    """`takes_trades` is whether the study's own objective does."""
    selection = study.selection
    if kind in _PORTFOLIOS and (
        takes_trades or selection.objective in TRADE_OBJECTIVES or selection.min_trades
    ):
        raise StudyError(
            f"{name} trades all its instruments together, so one holding is no bet of its own: a hedge is meant to "
            "lose, and a change of weights is no trade. Choose by an objective of returns, with selection.min_fills "
            "in place of selection.min_trades."
        )
    for refusal in REFUSALS:
        if kind in refusal.kinds and (walks or refusal.in_backtests) and refusal.applies(study):
            raise StudyError(refusal.message.format(name=name))


def refuse_unaveraged(study: Study, name: str, gives_orders: bool, account_axes: Sequence[str]) -> None:
    """`selection.top` needs targets to average. `account_axes` are the exits and sizes that differ between cells."""
    if study.selection.top > 1 and gives_orders:
        raise StudyError(
            f"selection.top trades the mean of several cells' targets, and {name} returns Orders, whose prices have "
            "no mean that any cell asked for. Remove selection.top, or return targets."
        )
    if study.selection.top > 1 and account_axes:
        raise StudyError(
            f"selection.top holds one position for several cells, so it has one {account_axes[0]}, but "
            f"params.{account_axes[0]} gives several. Give it one value, or remove selection.top."
        )
