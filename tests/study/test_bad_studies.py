"""Studies that are refused: quickly, and without quoting a secret."""

import time
import traceback
import tracemalloc

import numpy as np
import pytest

import wfo_dist
from tests.bars import daily_bars
from tests.studies import small_study, wfo, write_study
from wfo_dist.errors import InputError, StudyError
from wfo_dist.parameters.grid import Grid
from wfo_dist.study.study import Study

START = '[strategy]\nuse = "sma_cross"\n[execution]\ncost_bps = 0\n'
URL = "https://hooks.example.com/services/s3cr3t"


@pytest.mark.parametrize(
    "text",
    [
        f"[alerts]\nwebhook = {URL}",
        f'[alerts]\nwebhook = "{URL}\n',
        f"[alerts]\nwebhook = \u201c{URL}\u201d",
        f'[alerts]\nwebhook: "{URL}"',
        '[alerts]\nwebhook = """https://example.com/\n\n\\s3cr3t"""',
        "[alerts]\nurl = example.com/s3cr3t",
        f'[alerts]\nwebhook = "{URL}"\nwebhook = "{URL}"',
        f'[alerts]\nwebhook_always = "{URL}"',
        f'[alerts]\n"{URL}" = true',
        f'[[alerts]]\nwebhook = "{URL}"',
        f'[alerts.webhook]\nurl = "{URL}"',
        f'[params]\nfast = ["{URL}", 1]',
        '[execution.instruments]\nwebhook = "example.com/s3cr3t"',
        "[data]\npath = s3://key:s3cr3t@bucket/bars",
        '[data]\npath = ["s3://key:s3cr3t@bucket/bars"]',
    ],
)
def test_a_mistyped_secret_is_never_quoted(tmp_path, text):
    (path := tmp_path / "study.toml").write_text(START + text)
    with pytest.raises(StudyError) as caught:
        Study.load(path)
    assert "s3cr3t" not in "".join(traceback.format_exception(caught.value))


def test_a_secret_is_not_quoted_from_python_either():
    for load in (Study.load, Study.model_validate):
        with pytest.raises((StudyError, ValueError)) as caught:
            load(small_study() | {"alerts": URL})
        assert "s3cr3t" not in str(caught.value)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("[params]\nfast = " + "[" * 500, "nested too deeply"),
        ("[params]\nfast = " + "[" * 300 + "]" * 300, "params.fast"),
        ("[params]\nfast = " + "{a=" * 2000, "nested too deeply"),
        ("[params" + ".a" * 5000 + "]", "params.a|nested too deeply"),
        ("[params]\nfast = " + "9" * 5000, "thousands of digits"),
        ("[params]\nfast = 0x" + "f" * 5000, "huge number"),
        ("[search]\nseed = " + "9" * 4000, "too large"),
        ("[validation]\nwarmup = 0x" + "f" * 5000, "validation.warmup"),
        ("[validation]\ntrain = 0x" + "f" * 5000, "validation.train"),
        ("risk_free = " + "9" * 400, "execution.risk_free"),
        ('[params]\nfast = 2\nslow = 3\n[search]\nwhere = "' + "(" * 500 + '"', "search.where"),
        ('[params]\nfast = 2\nslow = 3\n[search]\nwhere = "' + "-" * 1900 + 'fast < 1"', "search.where"),
        ("#" * (17 << 20), "16 MiB"),
    ],
    ids=lambda value: value[:24],
)
def test_absurd_studies_get_a_short_message(tmp_path, text, message):
    (path := tmp_path / "study.toml").write_text(START + text)
    with pytest.raises(StudyError, match=message) as caught:
        study = Study.load(path)
        Grid.build(study.params, study.search.where)
    assert len(str(caught.value)) < 1000


@pytest.mark.parametrize("value", ["[" * 500, "9" * 5000], ids=["brackets", "digits"])
def test_absurd_values_on_the_command_line_are_refused(tmp_path, value):
    done = wfo("backtest", write_study(tmp_path / "study.toml", small_study()), "--set", f"fast={value}")
    assert done.status == 2 and "--set fast has too many" in done.err


@pytest.mark.parametrize(
    ("where", "message"),
    [
        (" < ".join(["a + b"] * 150), "operations"),
        (" and ".join(["a < b"] * 150), "operations"),
        ("a < b", "cells"),
    ],
    ids=["chained", "joined", "short"],
)
def test_a_costly_condition_on_a_huge_grid_is_refused_at_once(where, message):
    started = time.process_time()
    tracemalloc.start()
    try:
        with pytest.raises(StudyError, match=f"{message}.*the limit is"):
            Grid.build({"a": tuple(range(7000)), "b": tuple(range(7000))}, where)
        assert tracemalloc.get_traced_memory()[1] < 150e6 and time.process_time() - started < 1
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("shape", [(3, 2, 300_000), (700, 900, 1), (2, 1000, 400)])
def test_a_condition_gives_the_same_cells_block_by_block(shape):
    a, b, c = np.indices(shape)
    grid = Grid.build(
        dict(zip("abc", (tuple(range(size)) for size in shape), strict=True)), "(a + 2*b + c) % 7 == 1"
    )
    assert np.array_equal(grid.places, np.flatnonzero((a + 2 * b + c) % 7 == 1))


@pytest.mark.parametrize(
    ("path", "out", "is_refused"),
    [
        ("bars/daily", "bars/daily", True),
        ("bars/daily", "link", True),
        ("bars/daily", "bars/daily/run=1", True),
        ("bars", "bars/results", True),
        ("bars/**/*.parquet", "bars/a/b", True),
        ("bars/daily/*", "bars/other/../daily/", True),
        ("bars/daily", "bars/daily/results", False),
        ("bars/daily/X*", "bars/daily", False),
        ("bars/daily/X.parquet", "bars/daily", False),
        ("bars/*/*.parquet", "bars/a/b", False),
    ],
)
def test_results_may_not_go_where_bars_are_read(tmp_path, path, out, is_refused):
    (tmp_path / "bars" / "daily").mkdir(parents=True)
    (tmp_path / "link").symlink_to(tmp_path / "bars" / "daily")
    daily_bars(300).to_parquet(tmp_path / "bars" / "daily" / "X.parquet")
    study, out = small_study(data={"path": str(tmp_path / path)}), f"{tmp_path}/{out}"
    if is_refused:
        with pytest.raises(InputError, match="next run would read them"):
            wfo_dist.run(study, out=out)
        assert wfo_dist.revalidate(study, out=out).exit_status == 2
        assert wfo("data", tmp_path / path, "--out", f"{out}/all.parquet").status == 2
        assert len(list(tmp_path.rglob("*.parquet"))) == 1
    else:
        for _ in range(2):
            assert list(wfo_dist.backtest(study, {"fast": 2, "slow": 9}, out=out).summary["instruments"]) == [
                "X"
            ]
