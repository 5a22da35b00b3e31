"""Sections as one HTML file that needs nothing else."""

from collections.abc import Iterable, Sequence
from html import escape
from importlib.util import find_spec
from pathlib import Path

from wfo_dist.errors import WfoError
from wfo_dist.report.elements import Chart, ReportSection
from wfo_dist.report.style import TEMPLATE, packed
from wfo_dist.report.wording import count, dates, fold_word, instruments
from wfo_dist.schemas import Summary

_ASSETS = Path(__file__).with_name("assets")
_POLICY = (
    "default-src 'none'; script-src 'unsafe-inline'; style-src 'unsafe-inline'; img-src data: blob:; "
    "base-uri 'none'; form-action 'none'"
)


def charts(sections: Iterable[ReportSection]) -> dict[str, Chart]:
    return {
        element.name: element
        for section in sections
        for element in section.elements
        if isinstance(element, Chart)
    }


def page(summary: Summary, kind: str, sections: Sequence[ReportSection]) -> bytes:
    return document(summary["name"], kind, _subject(summary), sections)


def document(name: str, kind: str, subject: Sequence[str], sections: Sequence[ReportSection]) -> bytes:
    """The text comes first and the scripts last, so the verdict shows before plotly has been parsed."""
    name, sections = escape(name), [section for section in sections if any(section.elements)]
    links = "".join(f'<a href="#part-{n}">{escape(each.name)}</a>' for n, each in enumerate(sections))
    figures = {
        name: {"figure": chart.figure, "selectors": chart.selectors, "finding": chart.finding}
        for name, chart in charts(sections).items()
    }
    text = f"""<!DOCTYPE html>
<html lang="en"><head><meta charset="utf-8">
<meta http-equiv="Content-Security-Policy" content="{_POLICY}">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>{name}: {escape(kind)}</title><link rel="icon" href="data:,">
<style>{(_ASSETS / "page.css").read_text("utf-8")}</style></head>
<body><nav><div><b>{name}</b>{links}</div></nav><main>
<header><div><span>{escape(kind)}</span><h1>{name}</h1></div><p>{"<br>".join(map(escape, subject))}</p></header>
{"".join(map(_section, range(len(sections)), sections))}
</main>
"""
    # The figures are kept apart from the text, where one wide character would double their size.
    data = packed({"template": TEMPLATE, "charts": figures}).encode()
    parts = [
        text.encode(errors="replace"),
        b'<script type="application/json" id="figures">',
        data,
        b"</script>\n",
    ]
    for script in (_plotly(), (_ASSETS / "page.js").read_bytes()):
        parts += [b"<script>", script, b"</script>"]
    return b"".join([*parts, b"</body></html>\n"])


def framed(document: bytes) -> str:
    """The page for a notebook. A sandboxed frame keeps it apart from the notebook and from other reports."""
    source = document.decode().replace("&", "&amp;").replace('"', "&quot;")
    return (
        '<iframe title="wfo_dist report" sandbox="allow-scripts allow-downloads" '
        f'style="width:100%;height:860px;border:0" srcdoc="{source}"></iframe>'
    )


def _subject(summary: Summary) -> list[str]:
    oos, what = summary["oos"], summary["strategy"]["name"]
    if symbols := list(summary.get("instruments", ())):
        what += f" on {instruments(symbols)}, {summary['bar_size']} bars"
    when = dates(oos)
    if summary.get("folds"):
        when += f" in {count(len(summary['folds']), fold_word(summary))}"
    return [what, when]


def _section(number: int, section: ReportSection) -> str:
    return f'<section id="part-{number}">{section.html}</section>\n'


def _plotly() -> bytes:
    """Found without importing plotly, which takes longer than all the rest of the report."""
    package = find_spec("plotly")
    if package is None or package.origin is None:
        raise WfoError("The report needs the plotly package. Install it with `pip install plotly`.")
    return (Path(package.origin).parent / "package_data" / "plotly.min.js").read_bytes()
