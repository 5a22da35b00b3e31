"""Measurements as rows of a Markdown table."""

import time
from collections.abc import Iterable
from typing import NamedTuple

HEADER = "| What | Measured | Target | Result | From |\n|---|---|---|---|---|"


class Row(NamedTuple):
    what: str
    value: float
    unit: str
    basis: str
    at_least: float | None = None
    at_most: float | None = None

    def __str__(self) -> str:
        bounds = {"at least": self.at_least, "at most": self.at_most}
        target = ", ".join(f"{words} {bound:g}" for words, bound in bounds.items() if bound is not None)
        met = (self.at_least is None or self.value >= self.at_least) and (
            self.at_most is None or self.value <= self.at_most
        )
        result = "" if not target else "met" if met else "**missed**"
        figure = f"{self.value:.3g}" if abs(self.value) < 1000 else f"{self.value:,.0f}"
        return f"| {self.what} | {figure} {self.unit} | {target} | {result} | {self.basis} |"


def show(title: str, rows: Iterable[Row]) -> None:
    print(f"\n## {title}\n\n{HEADER}", flush=True)
    started = time.monotonic()
    for row in rows:
        print(row, flush=True)
    print(f"\nMeasured in {time.monotonic() - started:.0f} s.", flush=True)
