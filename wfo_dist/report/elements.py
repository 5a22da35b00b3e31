"""What a section of the page is made of. Every string given to an element is text, and is escaped here."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from html import escape
from itertools import groupby
from typing import Any, NamedTuple, Protocol

from wfo_dist.report.style import Spec, Varying

UNDEFINED = "\N{EN DASH}"
_LONGEST_UNBROKEN = 26


class Element(Protocol):
    def html(self) -> str: ...


@dataclass(frozen=True)
class ReportSection:
    """`name` is its link in the menu. Elements that are None are left out, and so is a section without any."""

    name: str
    title: str
    elements: Sequence[Element | None]

    @cached_property
    def html(self) -> str:
        heading = f"<h2>{escape(self.title)}</h2>" if self.title else ""
        elements = "\n".join(element.html() for element in _paired(self.elements))
        return f'{heading}<div class="blocks">{elements}</div>'


def _paired(elements: Iterable[Any]) -> Iterator[Element]:
    """A half-width element with no other beside it takes the whole width."""
    for half, run in groupby(filter(None, elements), lambda element: getattr(element, "half", False)):
        *before, last = run
        yield from before
        yield replace(last, half=False) if half and len(before) % 2 == 0 else last


class Selector(NamedTuple):
    title: str
    options: Sequence[str]
    start: int = 0


@dataclass(frozen=True)
class Chart:
    """`name` is its key in `result.figures`, and `reading` says in a sentence how to read it.

    `selectors` drive the figure's `Varying` parts. One called "instrument" is shared by the whole page.
    `finding` is a line of text that follows them too.
    """

    name: str
    title: str
    reading: str
    figure: Any | Spec
    height: int = 280
    half: bool = False
    selectors: Mapping[str, Selector] = field(default_factory=dict)
    note: str = ""
    finding: Varying | None = None

    def html(self) -> str:
        # A selector with one option is hidden, except the fold's, which also gives its dates.
        hidden = {name for name, each in self.selectors.items() if len(each.options) < 2} - {"fold"}
        selectors = "".join(
            f'<label{" hidden" * (name in hidden)}>{escape(each.title)} <select name="{name}"></select></label>'
            for name, each in self.selectors.items()
        )
        return (
            f'<figure class="{_width(self.half)}" id="{escape(self.name)}"><figcaption><div>'
            f'{_heading(self.title, self.reading)}</div><div class="controls">{selectors}</div></figcaption>'
            f'<div class="plot" style="height:{self.height}px"></div><p class="finding"></p>'
            f"{_note(self.note)}</figure>"
        )


class Column(NamedTuple):
    """With `show` it holds numbers, which sort and export at full precision."""

    title: str
    show: Callable[[Any], str] | None = None

    def cell(self, value: Any) -> str:
        if self.show is None:
            text = "" if value is None else str(value)
            return f"<td{' class=wraps' * (len(text) > _LONGEST_UNBROKEN)}>{escape(text)}"
        if value is None:
            return f'<td data-n="">{UNDEFINED}'
        return f'<td data-n="{value:.10g}">{escape(self.show(value))}'


class ByInstrument(NamedTuple):
    """Makes a table show one instrument's rows at a time. `symbols` are the page's, in the same order."""

    symbols: Sequence[str]
    owners: Sequence[int]  # Of each row
    notes: Sequence[str]  # For each instrument

    def selector(self) -> str:
        options = "".join(f"<option>{escape(symbol)}" for symbol in self.symbols)
        hidden = " hidden" * (len(self.symbols) < 2)
        return f'<label{hidden}>Instrument <select name="instrument">{options}</select></label>'


@dataclass(frozen=True)
class Table:
    """Sortable, searchable and exported as `name`.csv. With `selects`, row n is that selector's option n."""

    name: str
    title: str
    reading: str
    columns: Sequence[Column]
    rows: Sequence[Sequence[Any]]
    half: bool = False
    selects: str = ""
    note: str = ""
    by_instrument: ByInstrument | None = None

    def html(self) -> str:
        head = "".join(
            f"<th{' class=number' * bool(column.show)}><button>{escape(column.title)}</button>"
            for column in self.columns
        )
        starts, selector = ["<tr tabindex=0>" if self.selects else "<tr>"] * len(self.rows), ""
        notes = '<p class="note matching"></p>' + _note(self.note)
        if own := self.by_instrument:
            starts, selector = [f"<tr{_owned_by(owner)}>" for owner in own.owners], own.selector()
            notes += "".join(
                f'<p class="note"{_owned_by(n)}>{escape(note)}</p>'
                for n, note in enumerate(own.notes)
                if note
            )
        body = "".join(
            start + "".join(map(Column.cell, self.columns, row))
            for start, row in zip(starts, self.rows, strict=True)
        )
        search = '<input type="search" placeholder="Search" aria-label="Search">' * (len(self.rows) > 12)
        return (
            f'<figure class="table {_width(self.half)}" id="{escape(self.name)}" data-selects="{self.selects}">'
            f"<figcaption><div>{_heading(self.title, self.reading)}</div>"
            f'<div class="controls">{selector}{search}<button class="export">CSV</button></div></figcaption>'
            f'<div class="rows"><table><thead><tr>{head}<tbody>{body}</table></div>{notes}</figure>'
        )


@dataclass(frozen=True)
class Facts:
    """Labelled values. A row whose value is None is left out."""

    title: str
    rows: Sequence[tuple[str, str | None]]
    half: bool = True
    note: str = ""

    def html(self) -> str:
        rows = "".join(
            f"<div><dt>{escape(name)}<dd>{escape(value)}</div>"
            for name, value in self.rows
            if value is not None
        )
        return f'<div class="facts {_width(self.half)}">{_heading(self.title)}<dl>{rows}</dl>{_note(self.note)}</div>'


@dataclass(frozen=True)
class Tiles:
    """Headline figures, each as its name, its value and a line beneath."""

    tiles: Sequence[tuple[str, str, str]]

    def html(self) -> str:
        tiles = "".join(
            "<div><span>{}</span><strong>{}</strong><small>{}</small></div>".format(*map(escape, tile))
            for tile in self.tiles
        )
        return f'<div class="tiles">{tiles}</div>'


@dataclass(frozen=True)
class Verdict:
    word: str
    reasons: Sequence[str]

    def html(self) -> str:
        word = escape(self.word)
        return (
            f'<div class="verdict" data-verdict="{word}"><strong>{word}</strong>{_list(self.reasons)}</div>'
        )


@dataclass(frozen=True)
class Sentences:
    title: str
    sentences: Sequence[str]
    half: bool = False

    def html(self) -> str:
        return (
            f'<div class="sentences {_width(self.half)}">{_heading(self.title)}{_list(self.sentences)}</div>'
        )


@dataclass(frozen=True)
class Code:
    title: str
    text: str

    def html(self) -> str:
        return f"<div>{_heading(self.title)}<pre>{escape(self.text)}</pre></div>"


def _owned_by(instrument: int) -> str:
    return f" data-of={instrument}{' hidden' * bool(instrument)}"


def _width(half: bool) -> str:
    return "half" if half else "whole"


def _heading(title: str, reading: str = "") -> str:
    return f"<h3>{escape(title)}</h3>" + (f"<p>{escape(reading)}</p>" if reading else "")


def _note(text: str) -> str:
    return f'<p class="note">{escape(text)}</p>' if text else ""


def _list(sentences: Iterable[str]) -> str:
    return f"<ul>{''.join(f'<li>{escape(sentence)}' for sentence in sentences)}</ul>"
