"""A small study, and ways to run it as a user would."""

import contextlib
import io
import json
import sys
from types import SimpleNamespace
from unittest import mock

from wfo_dist.cli import dispatch

SMALL = {
    "strategy": {"use": "sma_cross"},
    "params": {"fast": [3, 5, 8], "slow": [12, 20, 30]},
    "execution": {"cost_bps": 5},
    "validation": {"train": 200, "test": 100, "warmup": 30},
    "evidence": {"noise_paths": 0},
}


def small_study(**tables):
    """SMALL with some settings changed. None removes one."""
    study = dict(SMALL)
    for name, change in tables.items():
        if isinstance(change, dict):
            change = {
                key: value for key, value in (SMALL.get(name, {}) | change).items() if value is not None
            }
        study[name] = change
    return study


def write_study(path, study):
    """Tables of plain values are the same in JSON and in TOML."""
    lines = []
    for name, table in study.items():
        lines += [f"{name}.{key} = {json.dumps(value)}" for key, value in table.items()]
    path.write_text("\n".join(lines))
    return path


def wfo(*arguments):
    """Run the command in this process."""
    out, err = io.StringIO(), io.StringIO()
    with (
        mock.patch.object(sys, "argv", ["wfo", *map(str, arguments)]),
        contextlib.redirect_stdout(out),
        contextlib.redirect_stderr(err),
    ):
        try:
            dispatch()
        except SystemExit as stop:
            return SimpleNamespace(status=stop.code or 0, out=out.getvalue(), err=err.getvalue())
