"""The page in headless Chromium. `opened` fails a test on any console error or request."""

import csv

import numpy as np
import pytest

from tests.report import studies
from tests.report.studies import FORMULA, HOSTILE

DRAW_ALL = "dispatchEvent(new Event('beforeprint')); dispatchEvent(new Event('afterprint'))"
UNDRAWN = ".plot:not(.js-plotly-plot)"


def traces(page, name):
    return page.evaluate("name => document.querySelector(`#${name} .plot`).data", name)


def column(page, table, number):
    return page.locator(f"#{table} tbody tr:not([hidden]) td:nth-child({number})").all_text_contents()


def test_the_first_screen_and_the_selectors(ran, opened):
    result, out = ran(studies.several)
    page = opened(out / "report.html")
    page.wait_for_selector("#equity .main-svg")
    assert page.locator(".verdict strong").text_content() == result.summary["verdict"]
    box = page.locator("#equity").bounding_box()
    assert box["y"] + box["height"] < 860
    assert page.locator(f"#months {UNDRAWN}").count() == 1
    equity = traces(page, "equity")[1]
    np.testing.assert_allclose(equity["y"][1:], (1 + result.oos).cumprod(), rtol=1e-6)
    assert (np.array(equity["x"][1:], "M8[ms]") == result.oos.index).all()

    for fold in (3, 0):
        page.select_option("#surface [name=fold]", index=fold)
        raw, marks, smooth, _ = traces(page, "surface")
        rows = result.surface.query("fold == @fold")
        for trace, name in ((raw, "train_score"), (smooth, "neighbourhood_score")):
            expected = rows.pivot(index="slow", columns="fast", values=name)
            np.testing.assert_allclose(np.array(trace["z"], float), expected, rtol=1e-3, atol=1e-8)
        chosen = result.folds.query("fold == @fold").dropna()
        drawn = {(int(x), int(y)) for x, y in zip(marks["x"], marks["y"], strict=True)}
        assert drawn == set(zip(chosen.fast, chosen.slow, strict=True))


def test_tables_sort_search_and_open_an_instrument(ran, opened):
    result, out = ran(studies.several)
    page, rows = opened(out / "report.html"), result.summary["evidence"]["instruments"]
    by_return = [row["symbol"] for row in sorted(rows, key=lambda row: row["total_return"])]
    for expected in (by_return[::-1], by_return):
        page.click("#instruments th:has-text('Total return')")
        assert column(page, "instruments", 1) == expected

    page.fill("#folds input", result.summary["folds"][5]["test_start"])
    assert column(page, "folds", 1) == ["5"]

    symbol = by_return[1]
    page.click(f"#instruments tr:has-text('{symbol}')")
    curve = [value for value in traces(page, "instrument_equity")[1]["y"] if value is not None]
    assert curve[-1] == pytest.approx(result.summary["instruments"][symbol]["equity"], rel=1e-6)
    choice = result.folds.query("symbol == @symbol").dropna().iloc[-1]
    page.select_option("#instrument_surface [name=fold]", index=int(choice.fold))
    tiles, marks = traces(page, "instrument_surface")[:2]
    x, y = str(int(choice.fast)), str(int(choice.slow))
    assert (marks["x"], marks["y"]) == ([x], [y])
    assert tiles["z"][tiles["y"].index(y)][tiles["x"].index(x)] == pytest.approx(choice.train_score, rel=1e-3)


def test_users_text_stays_text(ran, opened):
    page = opened(ran(studies.hostile)[1] / "report.html")
    page.evaluate(DRAW_ALL)
    page.select_option("#surface [name=axes]", label="fast, price")
    assert page.title().startswith(HOSTILE) and page.locator("h1").text_content() == HOSTILE
    assert page.locator("img, main a[href]").count() == 0
    assert HOSTILE in page.locator("#surface .ytick").all_text_contents()
    assert HOSTILE in page.locator("#variations .ytick").all_text_contents()
    assert sorted(column(page, "instruments", 1)) == sorted([HOSTILE, FORMULA, "日本 7203"])

    with page.expect_download() as download:
        page.click("#instruments .export")
    with download.value.path().open(encoding="utf-8-sig", newline="") as file:
        rows = list(csv.DictReader(file))
    assert {row["Symbol"] for row in rows} == {HOSTILE, f"'{FORMULA}", "日本 7203"}
    assert [f"{float(row['Sharpe']):.2f}" for row in rows] == column(page, "instruments", 3)


def test_printing_draws_every_figure(ran, opened):
    page = opened(ran(studies.cpcv)[1] / "report.html")
    assert page.locator(UNDRAWN).count() > 0
    assert page.pdf().startswith(b"%PDF")
    assert page.locator(UNDRAWN).count() == 0


def test_two_results_share_a_notebook(ran, opened, tmp_path):
    results = [ran(kind)[0] for kind in (studies.hostile, studies.backtest)]
    notebook = tmp_path / "notebook.html"
    frames = "".join(result._repr_html_() for result in results)
    notebook.write_text(f'<meta charset="utf-8"><body style="display:flex">{frames}', "utf-8")
    page = opened(notebook)
    for frame, result in zip(page.frames[1:], results, strict=True):
        frame.wait_for_selector("#equity .main-svg")
        assert frame.locator("h1").text_content() == result.summary["name"]
        assert frame.evaluate("origin") == "null"
    assert page.evaluate("typeof Plotly") == "undefined"
