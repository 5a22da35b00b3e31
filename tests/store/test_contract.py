"""What every store promises, on disk and on S3."""

import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pyarrow as pa
import pytest

from wfo_dist.errors import StoreError
from wfo_dist.store import Store, format
from wfo_dist.store.locations import open_backend

ARRAYS = {
    "large": np.random.default_rng(0).normal(size=(300, 200)),
    "strided": np.arange(24, dtype=np.int32).reshape(2, 3, 4).T[::2],
    "odd length": np.array([True, False, True]),
    "special": np.array([np.nan, -0.0, np.inf], dtype=np.float32),
    "days": np.array(["1962-01-02", "NaT"], dtype="datetime64[D]"),
    "hashes": np.array([2**64 - 1], dtype=np.uint64),
    "words": np.array(["é", "longer"]),
    "empty": np.empty((0, 3)),
    "scalar": np.array(7),
}


def tamper(store, key, change):
    backend = open_backend(store.uri)
    backend.write(key, [change(bytes(backend.read(key)))], durable=False)


def flip(position):
    return lambda raw: raw[:position] + bytes([raw[position] ^ 1]) + raw[position:][1:]


DAMAGE = {
    "content": flip(900),
    "version": flip(-68),
    "checksum": flip(-2),
    "truncated": lambda raw: raw[: len(raw) // 2],
    "emptied": lambda raw: b"",
    "extended": lambda raw: raw + b"\n",
}


def test_arrays_come_back_exactly_aligned_and_read_only(store):
    store.put_arrays("cache/a/1", ARRAYS, {"symbol": "é"})
    arrays, meta = pickle.loads(pickle.dumps(store)).get_arrays("cache/a/1")
    assert meta == {"symbol": "é"}
    assert list(arrays) == list(ARRAYS)
    for name, array in arrays.items():
        sent = ARRAYS[name]
        assert (array.dtype, array.shape, array.tobytes()) == (sent.dtype, sent.shape, sent.tobytes())
        assert array.flags.aligned and not array.flags.writeable


def test_other_programs_can_read_arrays_as_arrow(store):
    store.put_arrays("cache/a/1", {"x": np.arange(3.0)})
    table = pa.ipc.open_stream(bytes(open_backend(store.uri).read("cache/a/1"))).read_all()
    assert np.frombuffer(table["x"][0].as_py()).tolist() == [0, 1, 2]


def test_python_objects_are_never_stored(store):
    with pytest.raises(TypeError, match="dtype object"):
        store.put_arrays("cache/a/1", {"x": np.array([print])})
    assert not store.exists("cache/a/1")


def test_absence_replacement_and_listing(store):
    assert (store.get_json("runs/a"), store.get_arrays("cache/b"), store.list("")) == (None, None, [])
    for key in ["cache/ab/2", "cache/a/1", "cache/a/deep/3", "runs/a"]:
        store.put_json(key, "old")
        store.put_bytes(key, b"")
    Store(store.uri + "-next").put_json("cache/a/9", 9)
    assert store.list("cache/a/") == ["cache/a/1", "cache/a/deep/3"]
    assert store.list("cache/a") == ["cache/a/1", "cache/a/deep/3", "cache/ab/2"]
    assert store.each(store.get_bytes, [*store.list(""), "runs/b"]) == [b"", b"", b"", b"", None]


@pytest.mark.parametrize("damage", DAMAGE)
def test_damage_is_a_miss_in_the_cache_and_an_error_elsewhere(store, damage):
    for key in ("cache/a/1", "ledger/a/1"):
        store.put_arrays(key, ARRAYS)
        tamper(store, key, DAMAGE[damage])
    assert store.get_arrays("cache/a/1") is None
    with pytest.raises(StoreError, match="ledger/a/1 is damaged"):
        store.get_arrays("ledger/a/1")
    assert store.list("") == ["ledger/a/1"]


def test_a_newer_format_is_refused_and_kept(store, monkeypatch):
    with monkeypatch.context() as future:
        future.setattr(format, "VERSION", 2)
        store.put_json("cache/a/1", 1)
    with pytest.raises(StoreError, match="newer wfo_dist"):
        store.get_json("cache/a/1")
    assert store.exists("cache/a/1")


def test_exactly_one_creator_wins_even_with_equal_values(store):
    with ThreadPoolExecutor(6) as pool:
        for key in ("holdout/1", "holdout/2", "holdout/3"):
            assert sum(pool.map(lambda k: Store(store.uri).create_json(k, "same"), [key] * 6)) == 1
    assert not store.create_json("holdout/1", "other")
    assert store.get_json("holdout/1") == "same"
    assert store.list("") == ["holdout/1", "holdout/2", "holdout/3"]


def test_a_reader_sees_whole_objects_while_they_are_replaced(tmp_path):
    store = Store(tmp_path)

    def write(value):
        store.put_arrays("runs/a", {"x": np.full(50_000, value)})

    write(0)
    with ThreadPoolExecutor(2) as pool:
        writes = [pool.submit(write, value) for value in range(30)]
        seen = [store.get_arrays("runs/a")[0]["x"] for _ in range(100)]
    assert [write.result() for write in writes] == [None] * 30
    assert all(np.ptp(values) == 0 for values in seen)


@pytest.mark.parametrize("key", ["ledger/a", "holdout/a", "runs/a", "cache/../ledger/a", "cached/a"])
def test_only_the_cache_can_be_deleted(store, key):
    store.put_json("cache/a", 1)
    store.put_json("ledger/a", 1)
    with pytest.raises(StoreError):
        store.delete(["cache/a", key])
    assert store.list("") == ["cache/a", "ledger/a"]
    store.delete(["cache/a", "cache/absent"])
    assert store.list("") == ["ledger/a"]


def test_pruning_spares_new_work_permanent_records_and_strangers(store):
    store.put_json("cache/a/1", 1)
    store.put_json("ledger/a/1", 1)
    open_backend(store.uri).write("cache/notes.txt", [b"not the store's"], durable=False)
    assert store.prune(3600) == []
    assert [entry.key for entry in store.prune()] == ["cache/a/1"]
    assert store.list("") == ["cache/notes.txt", "ledger/a/1"]


def test_usage_is_counted_across_the_process(store):
    store.put_bytes("cache/a", bytes(1000))
    Store(store.uri).get_bytes("cache/a")
    store.list("cache/")
    usage = store.usage()
    assert (usage.writes, usage.reads, usage.lists) == (1, 1, 1)
    assert usage.bytes_read == usage.bytes_written == 1000 + format.SEAL_SIZE
