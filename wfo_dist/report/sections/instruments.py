"""Each instrument by itself."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from wfo_dist.report.choices import parameters_of
from wfo_dist.report.columns import distinct, listed, positions, read, spaced, varied
from wfo_dist.report.elements import ByInstrument, Chart, Column, ReportSection, Selector, Table
from wfo_dist.report.fills import fill_rows, is_fill, latest_of_each, round_trip_rows
from wfo_dist.report.heat_map import heat_map
from wfo_dist.report.style import (
    BLUE,
    GREY,
    ORANGE,
    Varying,
    axis,
    bars,
    date_axis,
    figure,
    floats,
    growth_axis,
    label,
    line,
)
from wfo_dist.report.wording import (
    assignments,
    count,
    fold_names,
    fold_word,
    number,
    objective,
    percent,
    period,
    profit_parts,
    whole,
)
from wfo_dist.results.result import Result

_POINTS, _TILES = 100_000, 160_000  # About 1 MB of the page each
_FILLS, _TRIPS, _CHOICES = 2000, 1000, 1500  # About 1 MB together
_MOST_BARS = 29


def instruments(result: Result) -> ReportSection | None:
    rows = _rows(result)
    if not (symbols := [row["symbol"] for row in rows]):
        return None
    trades = [own_round_trips(result, symbols, _TRIPS), own_fills(result, symbols, _FILLS)]
    if len(symbols) == 1:
        return ReportSection("Trades", "What did it trade?", trades)
    surface = own_surface(result, symbols, _TILES)
    hint = "`wfo report DIR --symbol SYMBOL` gives all of one instrument's surfaces."
    wanted = surface is None and bool(result.summary["stored_scores"] and varied(result.summary))
    elements = [
        _profits(result),
        instrument_table(result, symbols),
        own_curve(result, symbols, hint * wanted),
        *trades,
        own_choices(result, symbols, _CHOICES),
        surface,
    ]
    return ReportSection("Instruments", "Which instruments carry it?", elements)


def _rows(result: Result) -> list[dict[str, Any]]:
    """A row for each instrument that was traded, the best first."""
    summary = result.summary
    rows: list[Any] = summary.get("evidence", {}).get("instruments") or [
        {"symbol": symbol, "total_return": max(each["equity"], 0) - 1}
        for symbol, each in summary.get("instruments", {}).items()
        if each["equity"] is not None
    ]
    key = "sharpe" if rows and "sharpe" in rows[0] else "total_return"
    return sorted(rows, key=lambda row: np.inf if row[key] is None else -row[key])


def _profits(result: Result) -> Chart | None:
    if "account" not in result.summary:
        return None
    parts = profit_parts(result.summary, _MOST_BARS)
    places, profits = list(range(len(parts))), floats([profit for _, profit in parts])
    colours = [BLUE if profit >= 0 else ORANGE for profit in profits]
    names = {"tickvals": places, "ticktext": [label(name) for name, _ in parts]}
    return Chart(
        "profits",
        "Each instrument's part of the profit",
        "What each added to the shared account after its costs, as a share of the starting equity. "
        f"Together they make {percent(float(profits.sum()))}.",
        figure(
            [bars("", profits, places, colours, orientation="h", hoverinfo="x")],
            xaxis=axis("Profit", "~%", showgrid=True, zeroline=True),
            yaxis=names | {"autorange": "reversed", "showgrid": False, "zeroline": False},
            margin={"t": 10},
        ),
        height=70 + 18 * len(parts),
    )


def instrument_table(result: Result, symbols: Sequence[str]) -> Table:
    rows = {row["symbol"]: dict(row) for row in _rows(result)}
    for symbol, row in rows.items():
        if "account" in result.summary:
            row["profit"] = result.summary["instruments"][symbol]["profit"]
        if (coming := result.next.get(symbol)) is not None:
            row["next"] = "flat" if coming["parameters"] is None else assignments(coming["parameters"])
            if others := coming.get("top_cells", [])[1:]:
                row["next"] += f", with {len(others):,} more"
    columns = {
        "symbol": Column("Symbol"),
        "sessions": Column("Sessions", whole),
        "sharpe": Column("Sharpe", number),
        "buy_and_hold_sharpe": Column("Holding's Sharpe", number),
        "total_return": Column("Total return alone", percent),
        "profit": Column("Part of the profit", percent),
        "p_value": Column("Corrected p", lambda value: number(value, 3)),
        "significant": Column("Significant", lambda value: "yes" if value else "no"),
        "next": Column("Parameters now"),
    }
    columns = {key: column for key, column in columns.items() if key in rows[symbols[0]]}
    reading = "Click a row to see its curve, trades and choices below." * (len(symbols) > 1)
    if "significant" in columns:
        passing = sum(row["significant"] for row in rows.values())
        reading = (
            f"{passing:,} of {count(len(rows), 'instrument')} beat zero at the 5% level, once corrected for "
            f"their number. {reading}"
        )
    return Table(
        "instruments",
        f"{period(result.summary)} results by instrument",
        reading,
        list(columns.values()),
        [list(map(rows[symbol].get, columns)) for symbol in symbols],
        selects="instrument",
        note="Every figure but its part of the profit is that of an account that trades the instrument alone."
        * ("profit" in columns),
    )


def own_curve(result: Result, symbols: Sequence[str], note: str = "") -> Chart | None:
    """The table of curves must hold no other symbols."""
    if not (table := result.tables.get("curves")):
        return None
    sessions, owner = read(table, "session"), positions(table, "symbol", symbols)
    days = distinct(sessions)
    kept = spaced(len(days), _POINTS // len(symbols))
    traces, both, place = [], [], np.searchsorted(days, sessions)
    for name, title, colour, width in (
        ("buy_and_hold", "Buy and hold", GREY, 1.1),
        ("equity", "Strategy", BLUE, 1.8),
    ):
        curves = np.full((len(symbols), len(days)), np.nan)
        curves[owner, place] = read(table, name)
        both.append(curves[:, kept])
        traces.append(line(title, days[kept], Varying(("instrument",), both[-1]), colour, width))
    steps = np.diff(np.searchsorted(read(result.tables["oos"], "session"), days[kept]))
    step = round(float(np.median(steps))) if len(steps) else 1
    thinned = f"The curves are drawn through one session in {step:,}. " * (step > 1)
    drawn = ~np.isnan(both[0])
    ends = np.array([drawn.argmax(axis=1), len(kept) - 1 - drawn[:, ::-1].argmax(axis=1)]).T
    lives = Varying(("instrument",), days[kept][ends].astype(str).tolist())
    return Chart(
        "instrument_equity",
        "One instrument's equity",
        "What 1 grew to in an account that trades this instrument alone, beside simply holding it.",
        figure(
            traces,
            xaxis=date_axis(range=lives),
            yaxis=Varying(
                ("instrument",), [growth_axis(own) for own in np.nan_to_num(np.hstack(both), nan=1)]
            ),
            hovermode="x",
            legend={"traceorder": "reversed"},
        ),
        selectors={"instrument": Selector("Instrument", symbols)},
        note=thinned + note,
    )


def own_fills(result: Result, symbols: Sequence[str], most: int) -> Table | None:
    """The latest of each instrument's, and about `most` in all. The table of trades must hold no other symbols."""
    trades = result.tables.get("trades")
    if not trades or not len(rows := np.flatnonzero(is_fill(trades))):
        return None
    owner, each = positions(trades, "symbol", symbols)[rows], max(most // len(symbols), 1)
    kept, counts = latest_of_each(owner, len(symbols), each)
    has_paths = "path" in trades.column_names
    return Table(
        "fills",
        "One instrument's fills" + " on path 0" * has_paths,
        f"Units and costs are for an account that starts at 1{', which the paths share' * has_paths}. "
        "`wfo explain STUDY SYMBOL DATE` says why a fill was made.",
        *fill_rows(trades, rows[kept]),
        by_instrument=ByInstrument(
            symbols, owner[kept].tolist(), [_cut(total, each, "fill", "trades") for total in counts.tolist()]
        ),
    )


def own_round_trips(result: Result, symbols: Sequence[str], most: int) -> Table | None:
    """As `own_fills`. Results of release 0.2.0 have no round trips."""
    if not (trips := result.tables.get("round_trips")):
        return None
    has_paths, each = "path" in trips.column_names, max(most // len(symbols), 1)
    rows = np.flatnonzero(read(trips, "path") == 0) if has_paths else np.arange(len(trips))
    owner = positions(trips, "symbol", symbols)[rows]
    kept, counts = latest_of_each(owner, len(symbols), each)
    notes = [_cut(total, each, "round trip", "round_trips") for total in counts.tolist()]
    return Table(
        "round_trips",
        "One instrument's round trips" + " on path 0" * has_paths,
        "Profit is after costs, as a share of the account's starting equity. Best and worst are how far the price "
        "went for and against the position.",
        *round_trip_rows(trips, rows[kept]),
        by_instrument=ByInstrument(symbols, owner[kept].tolist(), notes),
    )


def own_choices(result: Result, symbols: Sequence[str], most: int) -> Table | None:
    """As `own_fills`, for the table of folds."""
    table, names = result.tables["folds"], [scale.name for scale in varied(result.summary)]
    if not table or not names:
        return None
    everyone, word = list(result.summary["instruments"]), fold_word(result.summary)
    places = {symbol: place for place, symbol in enumerate(symbols)}
    owner = np.array([places.get(symbol, -1) for symbol in everyone])[positions(table, "symbol", everyone)]
    traded, each = np.flatnonzero(owner >= 0), max(most // len(symbols), 1)
    kept, counts = latest_of_each(owner[traded], len(symbols), each)
    rows = traded[kept]
    tested = {"test_start": Column("Test from"), "test_end": Column("Test to")}
    if "cpcv" in result.summary:
        tested = {"held_out": Column("Tested on")}
    shown = {
        "fold": Column(word.capitalize(), whole),
        **tested,
        "train_score": Column("Training score", number),
    }
    values = [*(listed(table, name, rows) for name in shown), parameters_of(table, names, rows)]
    return Table(
        "instrument_choices",
        "One instrument's choices",
        f"The parameters that it traded in each {word}."
        + " Only the best cell is shown." * ("top_cells" in result.tables),
        [*shown.values(), Column("Parameters")],
        list(zip(*values, strict=True)),
        by_instrument=ByInstrument(
            symbols, owner[rows].tolist(), [_cut(total, each, word, "folds") for total in counts.tolist()]
        ),
    )


def _cut(total: int, shown: int, noun: str, table: str) -> str:
    if total > shown:
        return f"The last {shown:,} of its {count(total, noun)}. {table}.parquet has them all."
    return "" if total else f"It has no {noun}s."


def own_surface(result: Result, symbols: Sequence[str], tiles: int) -> Chart | None:
    """The tables of folds and of instruments' surfaces must hold no other symbols."""
    summary, scores, scales = result.summary, result.tables.get("instrument_surfaces"), varied(result.summary)
    if not scores or not scales:
        return None
    drawn = heat_map(
        scores, result.tables["folds"], scales, fold_names(summary), tiles, symbols, word=fold_word(summary)
    )
    partial = len(symbols) > 1 and len(drawn.selectors["fold"].options) < len(summary["folds"])
    return drawn.chart(
        "instrument_surface",
        f"One instrument's training scores: {objective(summary)}",
        "The surface on which this instrument made its own choice (orange dot); blank if it made none.",
        [f"For its other {fold_word(summary)}s, use `wfo report DIR --symbol SYMBOL`."] * partial,
    )
