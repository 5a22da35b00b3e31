"""An explanation as text, as pandas, and as a chart of prices with the fills on it."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from wfo_dist.arrays import Array
from wfo_dist.engine.by_bar import ENTRY_LEVELS, LEVELS, ORDER_PRICES, PRICES
from wfo_dist.engine.explain import Explained
from wfo_dist.report import style
from wfo_dist.report.columns import listed, read
from wfo_dist.report.elements import Chart, Column, Element, Facts, ReportSection, Table
from wfo_dist.report.fills import action, fill_rows
from wfo_dist.report.page import document, framed
from wfo_dist.report.reported import plotly_figure
from wfo_dist.report.style import BLUE, GREY, INK, ORANGE, Spec, axis, dots, label, line
from wfo_dist.report.terminal import aligned, layout
from wfo_dist.report.wording import assignments, count, moment, number, precise, setting

if TYPE_CHECKING:
    import pandas as pd
    from plotly.graph_objects import Figure

Document = Mapping[str, Any]

_MOST_CANDLES, _MOST_PANELS, _MOST_FILLS_TOLD, _MOST_FILLS_LISTED = 300, 4, 10, 5000
_SERIES_COLOURS = ("#3f8cb5", "#8e5ea2", "#b08d1a", "#2f8f7f")
_EXITS = ("stop", "take_profit", "time", "session_end")
_PRICE_HEIGHT, _PANEL_HEIGHT = 380, 90


@dataclass(frozen=True, eq=False, repr=False)
class Explanation:
    """Why an instrument was traded as it was on one session. In a notebook it appears as a page."""

    _explained: Explained

    @property
    def summary(self) -> dict[str, Any]:
        """What `wfo explain --json` prints."""
        return self._explained.summary

    @cached_property
    def bars(self) -> "pd.DataFrame":
        """By time: the prices, the fold, the rule's series, the target, the position and the levels of exits."""
        return self._explained.bars.to_pandas().set_index("time")

    @cached_property
    def fills(self) -> "pd.DataFrame":
        """The rows of the result's trades that fall on those bars."""
        return self._explained.fills.to_pandas()

    @cached_property
    def leaders(self) -> "pd.DataFrame":
        """The fold's leading cells, with the chosen one among them."""
        import pandas as pd

        rows = (self.summary["choice"] or {}).get("leaders", ())
        return pd.DataFrame(
            [row["parameters"] | {k: v for k, v in row.items() if k != "parameters"} for row in rows]
        )

    def figure(self) -> "Figure":
        """The chart, as a plotly figure."""
        return plotly_figure(_chart(self._explained), {})

    def html(self) -> bytes:
        """The page with the chart and the tables."""
        summary, fills = self.summary, self._explained.fills
        rows = np.arange(len(fills))[-_MOST_FILLS_LISTED:]
        cut = f"The last {len(rows):,} of {len(fills):,} are listed." * (len(rows) < len(fills))
        elements: list[Element | None] = [
            Facts("In short", [*_choice_rows(summary), *_fill_rows(summary)], half=False),
            _chart(self._explained),
            _values_table(summary),
            _leaders_table(summary),
            Table(
                "fills",
                "The fills on the chart",
                "Units are for an account that starts at 1.",
                *fill_rows(fills, rows),
                note=cut,
            )
            if len(rows)
            else None,
        ]
        section = ReportSection("Explanation", "", elements)
        return document(summary["name"], "Why did it trade?", [_subject(summary)], [section])

    def __repr__(self) -> str:
        return describe_explanation(self.summary)

    def _repr_html_(self) -> str:
        return framed(self.html())


def describe_explanation(summary: Document) -> str:
    times, values = _values(summary)
    grid = [("", *times), *((name, *map(_value, row)) for name, row in values.items())]
    leaders = [
        (
            "" if place else "Leaders",
            f"{_scores(row)}: {assignments(row['parameters'])}{' (chosen)' * row['chosen']}",
        )
        for place, row in enumerate(_leaders(summary))
    ]
    rows = [
        *_choice_rows(summary),
        *leaders,
        *_fill_rows(summary),
    ]
    rows += [("Chart", summary["chart"])] if "chart" in summary else []
    return layout(f"{summary['name']}: {_subject(summary)}", rows) + f"\n\n{aligned(grid)}"


def _subject(summary: Document) -> str:
    path = "" if summary["path"] is None else f", path {summary['path']}"
    return f"{summary['strategy']} on {summary['symbol']}, {summary['session']}{path}"


def _choice_rows(summary: Document) -> Iterator[tuple[str, str]]:
    fold, parameters, choice = summary["fold"], summary["parameters"], summary["choice"]
    if summary["is_backtest"]:
        yield "Backtest", assignments(parameters) or "It has no parameters."
        return
    if fold is None:
        yield "Fold", "None tests this session, so the target is flat."
        return
    training, test = (" and ".join(" to ".join(span) for span in fold[name]) for name in ("training", "test"))
    without = f" without {fold['held_out']}" if fold["held_out"] and summary["path"] is None else ""
    yield (
        "Fold" if summary["path"] is None else "Split",
        f"{fold['fold']}, trained on {training}{without}, tested on {test}",
    )
    if choice is None:
        yield "Cell", "None was eligible or accepted in training, so the target is flat."
        return
    scaled = f", at {choice['scale']:.3g} times the size" * (choice["scale"] != 1)
    yield "Cell", (assignments(parameters) or "It has no parameters") + scaled
    whose = (
        "the portfolio"
        if choice["scope"] == "portfolio" or (fold["held_out"] and summary["path"] is None)
        else summary["symbol"]
    )
    why = f"It scored {number(choice['train_score'], 3)} by {choice['objective']} in training on {whose}."
    if choice["rank"] and choice["cells"] > 1:
        by = "its own score"
        if choice["pick"] == "neighbourhood":
            by = f"the mean score of its neighbourhood, {number(choice['neighbourhood_score'], 3)},"
        why += f" By {by} it ranks {choice['rank']:,} of {count(choice['cells'], 'cell')}."
        why += " The rules of [selection] passed over those above it." * (choice["rank"] > 1)
    yield "Why", why
    if top := summary["top_cells"]:
        yield (
            "Traded with",
            f"The target is the mean of these {len(top):,} cells' targets. The rule's series are the first's.",
        )
        for row in top:
            yield "", f"{assignments(row['parameters'])}: target {setting(row['target'])} on the bar before"


def _fill_rows(summary: Document) -> Iterator[tuple[str, str]]:
    fills = summary["fills"]
    for place, fill in enumerate(fills[:_MOST_FILLS_TOLD]):
        yield "" if place else "Fill", _told(fill, summary["capital"])
    if fills[_MOST_FILLS_TOLD:]:
        yield "", f"There are {len(fills) - _MOST_FILLS_TOLD:,} more in this session."
    if not fills:
        yield "Fill", "None in this session."
    if earlier := summary["earlier_fill"]:
        yield "Fill before", _told(earlier, summary["capital"])
        is_wanted = summary["bars"][:-1] and summary["bars"][-2].get("target")
        if not fills and is_wanted and not earlier["position"] and earlier["reason"] in _EXITS:
            yield "", "That exit keeps the position flat for now, although the target is not."


def _told(fill: Document, capital: float | None) -> str:
    (when,), leg = moment(np.array([fill["time"]], "M8[us]")), f" {fill['leg']}" if "leg" in fill else ""
    units = abs(fill["units"])
    scaled = (
        f". For a capital of {capital:,.15g}, that is {precise(units * capital)} units" if capital else ""
    )
    return (
        f"{when}: {action(fill['units'], fill['position']).lower()}{leg} ({fill['reason'].replace('_', ' ')}), "
        f"{precise(units)} units at {precise(fill['price'])}, costing {precise(fill['cost'])}{scaled}"
    )


def _leaders(summary: Document) -> list[Document]:
    leaders = summary["choice"]["leaders"] if summary["choice"] else []
    return leaders if len(leaders) > 1 else []


def _scores(row: Document) -> str:
    return f"own {number(row['train_score'], 3)}, neighbourhood {number(row['neighbourhood_score'], 3)}"


def _values(summary: Document) -> tuple[list[str], dict[str, list[float | None]]]:
    """The times of the last few bars, and each series' values on them."""
    bars, calls = summary["bars"], summary["calls"]
    names = {name: f"{name} = {calls[name]}" if name in calls else name for name in bars[0] if name != "time"}
    times = moment(np.array([bar["time"] for bar in bars], "M8[us]"))
    return times, {title: [bar[name] for bar in bars] for name, title in names.items()}


def _value(value: float | None) -> str:
    return "-" if value is None else precise(value)


def _values_table(summary: Document) -> Table:
    times, values = _values(summary)
    return Table(
        "values",
        "The last few bars",
        "A target or an order is set at a bar's close, and the next bar trades on it. A condition is 1 where it holds.",
        [Column("Series"), *(Column(time, precise) for time in times)],
        [[name, *row] for name, row in values.items()],
    )


def _leaders_table(summary: Document) -> Table | None:
    if not (leaders := _leaders(summary)):
        return None
    scores = [Column(title, lambda score: number(score, 3)) for title in ("Own score", "Neighbourhood score")]
    return Table(
        "leaders",
        "The leading cells in training",
        f"Scores are by {summary['choice']['objective']}.",
        [Column("Parameters"), *scores, Column("Chosen")],
        [
            [
                assignments(row["parameters"]),
                row["train_score"],
                row["neighbourhood_score"],
                "yes" * row["chosen"],
            ]
            for row in leaders
        ],
    )


def _chart(explained: Explained) -> Chart:
    summary, bars = explained.summary, explained.bars
    times = read(bars, "time").astype("M8[us]")
    x, values = moment(times), {name: read(bars, name) for name in bars.column_names if name != "time"}
    traces = [_prices(x, values)]
    for place, name in enumerate(summary["on_price_scale"]):
        traces.append(line(label(name), x, values[name], _SERIES_COLOURS[place % len(_SERIES_COLOURS)], 1.2))
    for name, colour in (
        dict(zip(LEVELS, (ORANGE, BLUE), strict=True)) | dict.fromkeys(ORDER_PRICES, INK)
    ).items():
        if name in values:
            dashes = {"symbol": "line-ew", "size": 4, "line": {"color": colour, "width": 1.2}}
            traces.append(dots(name.replace("_", " ").capitalize(), x, values[name], colour, marker=dashes))
    traces += _markers(explained, times, x)

    targets = [name for name in values if name.partition(" ")[0] == "target"]
    shown = {*PRICES, *LEVELS, *ENTRY_LEVELS, *ORDER_PRICES, "fold", *summary["on_price_scale"]}
    rest = [
        name for name in values if name not in shown and name.partition(" ")[0] not in ("target", "position")
    ]
    # Conditions come last, since the target mostly repeats them.
    conditions = {name for name in rest if np.isin(np.nan_to_num(values[name]), (-1, 0, 1)).all()}
    rest.sort(key=conditions.__contains__)
    panels = [*([name] for name in rest[:_MOST_PANELS]), *([targets] if targets else [])]
    height = _PRICE_HEIGHT + _PANEL_HEIGHT * len(panels)
    axes = {"yaxis": axis("Price", hoverformat=",.6~g", domain=[1 - (_PRICE_HEIGHT - 10) / height, 1])}
    for place, names in enumerate(panels):
        low = (len(panels) - place - 1) * _PANEL_HEIGHT / height
        title = "Target" if names is targets else label(names[0])
        domain = [low, low + 0.8 * _PANEL_HEIGHT / height]
        axes[f"yaxis{place + 2}"] = axis(title, hoverformat=",.6~g", domain=domain, nticks=4)
        on: Spec = {"yaxis": f"y{place + 2}", "showlegend": len(names) > 1}
        on |= {"line": {"shape": "hv"}} if names is targets or names[0] in conditions else {}
        for name, colour in zip(names, (BLUE, *_SERIES_COLOURS[1:], GREY) * 2, strict=False):
            traces.append(line(label(name), x, values[name], colour, 1.2, **on))

    # Nights and weekends would take up most of a chart of intraday bars.
    across = (
        {"type": "category", "nticks": style.by_width(6, 2), "tickangle": 0, "automargin": False}
        if " " in x[0]
        else style.date_axis()
    )
    asked = int(np.searchsorted(times, np.datetime64(summary["time"])))
    folds = np.flatnonzero(np.diff(values["fold"])) + 1 if "fold" in values else np.empty(0, int)
    shapes = [
        style.marker_line(x[bar], "", style.PALE_GREY, "dot") | {"layer": "below"} for bar in folds[-100:]
    ]
    shapes.append(style.marker_line(x[asked], "", INK) | {"opacity": 0.25, "layer": "below"})
    across |= {"anchor": f"y{len(panels) + 1 if panels else ''}", "rangeslider": {"visible": False}}
    left_out = f"Not drawn: {', '.join(rest[_MOST_PANELS:])}." * (len(rest) > _MOST_PANELS)
    return Chart(
        "prices",
        f"{summary['symbol']}: prices, fills and the rule's series",
        "The solid upright line is the bar explained."
        + " At a dotted one, another fold's cell takes over." * bool(len(folds)),
        style.figure(traces, xaxis=across, **axes, shapes=shapes, hovermode="x", hoversubplots="axis"),
        height=height,
        note=left_out,
    )


def _prices(x: list[str], values: Mapping[str, Array]) -> Spec:
    if len(x) > _MOST_CANDLES or not all(name in values for name in PRICES):
        return line("Close", x, values["close"], GREY, 1.2)
    edge = {"line": {"color": GREY, "width": 1}}
    colours = {"increasing": edge | {"fillcolor": "white"}, "decreasing": edge | {"fillcolor": GREY}}
    return {
        "type": "candlestick",
        "name": "Price",
        "x": x,
        **{name: values[name] for name in PRICES},
        **colours,
    }


def _markers(explained: Explained, times: Array, x: list[str]) -> list[Spec]:
    """The first leg's fills, at their prices."""
    fills, kinds = explained.fills, defaultdict(list)
    rows = np.arange(len(fills))
    bars = np.searchsorted(times, read(fills, "time").astype("M8[us]")).clip(max=len(x) - 1)
    if "leg" in fills.column_names:
        first = next(name for name in explained.bars.column_names if name.startswith("target "))
        rows = rows[read(fills, "leg") == first.removeprefix("target ").encode()]
    names = ("units", "position", "price", "reason")
    for bar, units, position, price, reason in zip(
        bars[rows], *(listed(fills, name, rows) for name in names), strict=True
    ):
        did = action(units, position)
        kind = "Exit" if not position else "Long" if position > 0 else "Short"
        if reason == "roll" or did.startswith(("Add", "Reduce")):
            kind = "Adjustment"
        kinds[kind].append((x[bar], price, f"{did} ({reason.replace('_', ' ')})"))
    looks = {
        "Long": ("Long entry", BLUE, "triangle-up", 11),
        "Short": ("Short entry", ORANGE, "triangle-down", 11),
        "Exit": ("Exit", INK, "x", 9),
        "Adjustment": ("Resize or roll", INK, "circle-open", 5),
    }
    traces = []
    for kind, (name, colour, symbol, size) in looks.items():
        if kind in kinds:
            when, prices, texts = map(list, zip(*kinds[kind], strict=True))
            hover: Spec = {"text": texts, "hovertemplate": "%{text} at %{y}<extra></extra>"}
            traces.append(dots(name, when, prices, colour, marker={"symbol": symbol, "size": size}, **hover))
    return traces
