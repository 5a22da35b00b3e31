"""The sections of the report, in order.

To add one, write a function from a result to a `ReportSection` (None if the result has nothing for it) and list it
below. `elements` has what a section can hold, and `style` the parts of a figure. `variations` is a short example.
"""

from collections.abc import Callable, Mapping

from wfo_dist.report.elements import ReportSection
from wfo_dist.report.sections.folds import folds
from wfo_dist.report.sections.headline import headline
from wfo_dist.report.sections.instruments import instruments
from wfo_dist.report.sections.luck import luck
from wfo_dist.report.sections.model import model
from wfo_dist.report.sections.portfolio import portfolio
from wfo_dist.report.sections.record import data, specification
from wfo_dist.report.sections.returns import returns
from wfo_dist.report.sections.schemes import events, instrument_groups, purged_splits
from wfo_dist.report.sections.surface import surface
from wfo_dist.report.sections.trading import trading
from wfo_dist.report.sections.variations import variations
from wfo_dist.results.result import Result

Builder = Callable[[Result], ReportSection | None]
_SECTIONS: tuple[Builder, ...] = (
    headline,
    surface,
    folds,
    events,
    purged_splits,
    instrument_groups,
    model,
    luck,
    returns,
    trading,
    portfolio,
    instruments,
    variations,
    data,
    specification,
)
# Slow sections that can be drawn while the noise test runs. They read neither it, nor `cautions`, nor `work`.
WITHOUT_NOISE: tuple[Builder, ...] = (surface, folds, returns, trading, portfolio, instruments)


def all_sections(result: Result, drawn: Mapping[Builder, ReportSection | None] = {}) -> list[ReportSection]:
    sections = (drawn[build] if build in drawn else build(result) for build in _SECTIONS)
    return list(filter(None, sections))
