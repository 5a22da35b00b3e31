"""`wfo init`: a study, a strategy and some bars to start from."""

import math
import random
import shlex
from datetime import date, timedelta
from importlib.resources import files
from pathlib import Path
from typing import Annotated

import typer

from wfo_dist.errors import InputError


def init(folder: Annotated[Path, typer.Argument(help="Where to write them.")] = Path()) -> None:
    """Write a study, a strategy and random bars to start from."""
    starter = files("wfo_dist.cli") / "starter"
    contents = {
        folder / "study.toml": (starter / "study.toml").read_text(),
        folder / "strategy.py": (starter / "strategy.py.txt").read_text(),
    }
    if not (folder / "bars").exists():  # Random bars must never join a folder of real ones.
        contents[folder / "bars" / "RANDOM.csv"] = _random_walk()
    if taken := [str(path) for path in contents if path.exists()]:
        raise InputError(f"{' and '.join(taken)} would be overwritten. Name another folder: wfo init FOLDER")
    try:
        for path, text in contents.items():
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(text)
    except OSError as error:
        raise InputError(f"Cannot write {error.filename}: {error.strerror}. Name another folder.") from None
    typer.echo(
        f"Wrote {', '.join(map(str, contents))}.\nNext: wfo run {shlex.quote(str(folder / 'study.toml'))}"
    )


def _random_walk() -> str:
    draws, close = random.Random(1), 100.0
    lines = ["date,open,high,low,close,volume"]
    for day in (date(2010, 1, 4) + timedelta(days) for days in range(15 * 365)):
        if day.weekday() < 5:
            opened = close * math.exp(draws.gauss(0, 0.004))
            close = opened * math.exp(draws.gauss(0.0002, 0.01))
            high, low = (
                max(opened, close) * (1 + draws.random() / 200),
                min(opened, close) * (1 - draws.random() / 200),
            )
            lines.append(
                f"{day},{opened:.4f},{high:.4f},{low:.4f},{close:.4f},{draws.randrange(10**5, 10**6)}"
            )
    return "\n".join(lines) + "\n"
