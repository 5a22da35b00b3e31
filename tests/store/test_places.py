"""Folders, URIs and the files of `--out`."""

import errno
import fcntl
import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
import typer
from typer.testing import CliRunner

from wfo_dist.cli.store import store as store_command
from wfo_dist.errors import InputError, StoreError
from wfo_dist.store import Store
from wfo_dist.store.locations import open_backend, write_files

NAMES = ["summary.json", "oos.parquet", "next.json"]


def held(place):
    backend = open_backend(place)
    return {entry.key: bytes(backend.read(entry.key)) for entry in backend.entries("")}


def wfo_store(*arguments):
    app = typer.Typer()
    app.command()(store_command)
    return CliRunner().invoke(app, list(arguments), catch_exceptions=False).stdout


def test_reading_creates_no_folder(tmp_path):
    store = Store(tmp_path / "none")
    assert not (store.get_json("ledger/a") or store.exists("cache/a") or store.list("") or store.prune())
    assert "holds nothing" in wfo_store("--store", store.uri)
    assert not list(tmp_path.iterdir())


def test_the_disk_store_loads_no_heavy_library(tmp_path):
    program = f"""
import sys, numpy
from wfo_dist.store import Store
store = Store({str(tmp_path)!r})
store.put_arrays("cache/a", dict(x=numpy.zeros(10**5, "datetime64[D]")))
store.get_arrays("cache/a", keep_local=True)
print(sorted(set(sys.modules) & {{"pandas", "obstore", "botocore", "numba"}}))
"""
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "[]\n"


def test_only_permanent_objects_are_synced(tmp_path, monkeypatch):
    synced = []
    monkeypatch.setattr(os, "fsync", synced.append)
    Store(tmp_path).put_json("cache/a", 1)
    assert not synced
    Store(tmp_path).put_json("runs/a", 1)
    assert len(synced) == 3  # the file, its folder and the store's


def test_a_file_in_the_stores_place_is_named(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(StoreError, match=r"Cannot write to .*file: Not a directory"):
        Store(tmp_path / "file").put_json("ledger/a", 1)


@pytest.mark.parametrize("uri", ["s3://", "s3://key:hunter2@bucket/x", "https://key:hunter2@host/x"])
def test_a_bad_uri_is_refused_without_being_quoted(uri):
    with pytest.raises(InputError, match="s3://") as refusal:
        Store(uri)
    assert "hunter2" not in str(refusal.value)


def test_spellings_of_one_place_agree():
    assert {Store(uri).uri for uri in ("s3://b/x/", "S3://b//x", Path("s3://b/x"))} == {"s3://b/x"}


def test_new_results_replace_old_ones_and_nothing_else(place):
    write_files(place, dict.fromkeys([*NAMES, "mine.txt"], b"old"))
    write_files(place, {"summary.json": b"new", "oos.parquet": b"new", "next.json": None})
    assert held(place) == {"summary.json": b"new", "oos.parquet": b"new", "mine.txt": b"old"}


def test_no_moment_shows_two_runs_or_a_summary_without_its_files(place, monkeypatch):
    write_files(place, dict.fromkeys(NAMES, b"old"))
    moments = []

    def observed(owner, name):
        step = getattr(owner, name)
        monkeypatch.setattr(owner, name, lambda *a, **k: (step(*a, **k), moments.append(held(place)))[0])

    for name in ("write", "delete"):
        observed(type(open_backend(place)), name)
    for name in ("replace", "unlink"):
        observed(Path, name)
    write_files(place, dict.fromkeys(NAMES, b"new"))
    assert len(moments) >= 5
    assert all(len(set(files.values())) <= 1 for files in moments)
    assert all(len(files) == 3 for files in moments if "summary.json" in files)


def test_a_full_disk_leaves_the_old_results_whole(tmp_path, monkeypatch):
    write_files(tmp_path, dict.fromkeys(NAMES, b"old"))
    before, room = set(tmp_path.iterdir()), [None, None]

    def sync(descriptor):
        if not room:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        room.pop()

    monkeypatch.setattr(os, "fsync", sync)
    with pytest.raises(StoreError, match="No space left"):
        write_files(tmp_path, dict.fromkeys(NAMES, b"new"))
    assert held(tmp_path) == dict.fromkeys(NAMES, b"old")
    assert set(tmp_path.iterdir()) == before


def test_the_command_shows_kinds_and_prunes_by_age(tmp_path):
    store = Store(tmp_path)
    for key in ("cache/scores/old", "cache/scores/new", "cache/bars/a", "ledger/trials/a", "holdout/a/1"):
        store.put_json(key, 1)
    for key in ("cache/scores/old", "ledger/trials/a", "holdout/a/1"):
        os.utime(tmp_path / key, (0, 0))
    shown = json.loads(wfo_store("--store", store.uri, "--prune", "--older-than", "30", "--json"))
    assert shown["pruned"]["objects"] == 1
    assert [(row["kind"], row["objects"], row["prunable"]) for row in shown["kinds"]] == [
        ("cache/bars", 1, True),
        ("cache/scores", 1, True),
        ("holdout", 1, False),
        ("ledger/trials", 1, False),
    ]
    assert "Pruned 2 objects" in wfo_store("--store", store.uri, "--prune")
    assert store.list("") == ["holdout/a/1", "ledger/trials/a"]


def test_results_that_were_copied_to_a_disk_without_locks_can_be_replaced(tmp_path, monkeypatch):
    def flock(*_):
        raise OSError(errno.ENOSYS, "Function not implemented")

    write_files(tmp_path, {"summary.json": b"old"})
    monkeypatch.setattr(fcntl, "flock", flock)
    write_files(tmp_path, {"summary.json": b"new"})
    assert held(tmp_path) == {"summary.json": b"new"}


def test_the_drafts_of_a_killed_writer_do_not_pile_up(tmp_path):
    for name in (".wfo-draft-old", ".wfo-draft-under-way", ".notes"):
        (tmp_path / name).touch()
        os.utime(tmp_path / name, None if "way" in name else (0, 0))
    write_files(tmp_path, {"summary.json": b"{}"})
    assert {path.name for path in tmp_path.glob(".*")} - {".wfo-lock"} == {".wfo-draft-under-way", ".notes"}
