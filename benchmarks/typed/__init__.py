"""Whole runs of twenty rules as people type them, in pandas and TA-Lib, beside their twins on our indicators."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from tempfile import mkdtemp
from typing import Any

from benchmarks import measure
from benchmarks.bench import Bench
from benchmarks.table import Row
from benchmarks.workloads import COST_BPS, ROLLING, span, windows
from tests.bars import daily_bars, write_bars
from tests.studies import write_study
from wfo_dist.jit.disk_cache import cache_root
from wfo_dist.jit.sources import kernel_folders

WARMUP, TARGET, LEAST_MET = 260, 2, 16
_MACD = {"fast": span(4, 20, 2), "slow": span(22, 60, 2), "signal": span(5, 15, 2)}


@dataclass(frozen=True)
class Rule:
    """`share` scales the number of made-up instruments: the slowest rules get fewer, and portfolios more."""

    grid: dict[str, list[Any]]
    file: str = "in_pandas"
    share: float = 1
    is_portfolio: bool = False


RULES = {
    "mean_cross": Rule(windows(2)),
    "exponential_cross": Rule(windows(4)),
    "zscore_reversion": Rule(
        {"window": span(10, 200, 5), "entry": span(1, 3, 0.25), "exit": span(0.25, 0.75, 0.25)}
    ),
    "rsi_by_hand": Rule(
        {"period": span(4, 30, 1), "oversold": span(20, 44, 2.0), "overbought": span(50, 74, 2.0)}
    ),
    "macd_signal": Rule(_MACD),
    "bollinger_bands": Rule({"window": span(10, 200, 2), "width": span(1, 3, 0.1)}),
    "donchian": Rule({"entry": span(10, 198, 2), "exit": span(4, 100, 2)}),
    "scaled_momentum": Rule({"lookback": span(20, 250, 10), "window": span(20, 120, 20)}),
    "golden_cross": Rule(windows(4)),
    "keltner": Rule({"window": span(10, 100, 5), "atr_window": span(10, 30, 5), "width": span(1, 3, 0.25)}),
    "stochastic": Rule(
        {"window": span(5, 60, 5), "smoothing": span(2, 10, 1), "ceiling": span(20, 80, 10.0)}
    ),
    "smoothed_spread": Rule({"fast": span(5, 50, 5), "slow": span(60, 200, 10), "smoothing": [3, 5, 10, 20]}),
    "talib_cross": Rule(windows(2), "in_talib"),
    "talib_macd": Rule(_MACD, "in_talib"),
    "talib_bands": Rule(
        {"window": span(10, 100, 5), "width": span(1, 3, 0.25), "oversold": span(25, 50, 5.0)}, "in_talib"
    ),
    "talib_trend": Rule(windows(8) | {"strength": span(15, 35, 5.0)}, "in_talib"),
    "looped_bands": Rule({"window": span(20, 200, 20), "band": span(0, 0.04, 0.01)}, share=1 / 8),
    "applied_weights": Rule({"window": span(20, 200, 20)}, share=1 / 8),
    "top_momentum": Rule(
        {"lookback": span(20, 250, 10), "count": span(2, 20, 2)}, share=6, is_portfolio=True
    ),
    "calm_and_rising": Rule(
        {"window": span(20, 120, 20), "trend": span(50, 200, 50), "count": span(4, 20, 4)},
        share=6,
        is_portfolio=True,
    ),
}


def rows(
    bench: Bench,
    names: Sequence[str] = (),
    bars: Path | None = None,
    seed: int = 0,
    instruments: int = 16,
    sessions: int = 5040,
) -> Iterator[Row]:
    """With `bars`, every rule runs on all the files in that folder, in place of made-up instruments."""
    folder, met = Path(mkdtemp(dir=bench.folder)), 0
    names = names or (["mean_cross", "talib_cross"] if bench.quick else list(RULES))
    instruments, sessions = (1, 1460) if bench.quick else (instruments, sessions)
    for name in names:
        rule = RULES[name]
        data = bars or _made_up(folder, max(round(instruments * rule.share), 1), sessions, seed)
        (typed, summary), (twin, _) = (_run(folder, data, file, name) for file in (rule.file, "twins"))
        basis = f"{typed:.2f} CPU-s against {twin:.2f}; {summary['cells']:,} cells"
        basis += "" if summary["tracing"]["traced"] else f"; {summary['tracing']['reason']}"
        met += typed <= TARGET * twin
        yield Row(name, typed / twin, "times as long", basis, at_most=TARGET)
    if len(names) == len(RULES):
        yield Row("Rules that meet the target", met, f"of {len(RULES)}", "", at_least=LEAST_MET)


def _made_up(folder: Path, count: int, sessions: int, seed: int) -> Path:
    if not (path := folder / f"bars-{count}").exists():
        write_bars({f"S{number:03}": daily_bars(sessions, (seed, number)) for number in range(count)}, path)
    return path


def _run(folder: Path, bars: Path, file: str, name: str) -> tuple[float, dict[str, Any]]:
    """The CPU time and summary of the whole command on an empty store. It is run again if it compiled a kernel."""
    rule = RULES[name]
    tables = {
        "data": {"path": str(bars.resolve())},
        "strategy": {"use": f"{Path(__file__).with_name(file)}.py:{name}"},
        "params": rule.grid,
        "search": {"where": "fast < slow"} if "fast" in rule.grid else {},
        "execution": {"cost_bps": COST_BPS} | ({"rebalance": "1mo"} if rule.is_portfolio else {}),
        "validation": {"warmup": WARMUP, **ROLLING},
    }
    study = write_study(folder / "study.toml", tables)
    for _ in range(2):
        kernels, places = _kernels(), ("--store", mkdtemp(dir=folder), "--out", mkdtemp(dir=folder))
        usage = measure.wfo("run", study, *places, "--ray", "off", "--json")
        if _kernels() == kernels:
            break
    return usage.cpu, json.loads(usage.output)


def _kernels() -> set[Path]:
    return {path for name in kernel_folders() for path in (cache_root() / name).glob("*.nbc")}
