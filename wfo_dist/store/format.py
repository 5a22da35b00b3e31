"""The bytes of a stored object: its content, then one line with the format's version and a checksum.

That line's layout is the same in every version, so a newer object is never mistaken for a damaged one.
Arrays are an Arrow IPC stream of one row, with a binary column per array.
"""

import json
from collections.abc import Mapping
from typing import Any

import numpy as np
import xxhash

from wfo_dist.arrays import Array
from wfo_dist.errors import StoreError
from wfo_dist.store.backend import Chunks

VERSION = 1
_LABEL = "\nwfo_dist {version:04d} {nonce:32s} "
_LABEL_SIZE = len(_LABEL.format(version=VERSION, nonce=""))
_CHECKSUM_SIZE = 33
SEAL_SIZE = _LABEL_SIZE + _CHECKSUM_SIZE


def seal(content: Chunks, nonce: str = "-") -> Chunks:
    """Append the closing line. `nonce` tells apart writers of equal content."""
    chunks = [*content, _LABEL.format(version=VERSION, nonce=nonce).encode()]
    return [*chunks, _checksum(chunks)]


def is_sealed(tail: bytes) -> bool:
    """Whether an object's last SEAL_SIZE bytes look like the closing line."""
    return tail.startswith(b"\nwfo_dist ")


def unseal(sealed: memoryview, where: str) -> memoryview | None:
    """The content, or None if the object is truncated or altered."""
    checked, checksum = sealed[:-_CHECKSUM_SIZE], sealed[-_CHECKSUM_SIZE:]
    if len(checked) < _LABEL_SIZE or bytes(checksum) != _checksum([checked]):
        return None
    version = int(bytes(checked[-_LABEL_SIZE:]).split()[1])
    if version > VERSION:
        raise StoreError(
            f"{where} was written by a newer wfo_dist (store format {version}; this one reads {VERSION}). "
            "Upgrade wfo_dist to use this store."
        )
    return checked[:-_LABEL_SIZE]


def encode_arrays(arrays: Mapping[str, Array], meta: dict[str, Any]) -> Chunks:
    """The stream in pieces, of which the large ones are the arrays' own memory."""
    import pyarrow as pa

    columns, layouts = [], []
    for name, array in arrays.items():
        array = np.asarray(array, order="C")
        if array.dtype.hasobject or array.dtype.names:
            raise TypeError(f"array {name!r} has dtype {array.dtype}, which the store does not hold")
        offsets = pa.py_buffer(np.array([0, array.nbytes], dtype=np.int64))
        values = pa.py_buffer(array.reshape(-1).view(np.uint8))
        columns.append(pa.Array.from_buffers(pa.large_binary(), 1, [None, offsets, values]))
        layouts.append([name, array.dtype.str, array.shape])
    header = {"arrays": json.dumps(layouts), "meta": json.dumps(meta)}
    batch = pa.RecordBatch.from_arrays(columns, names=list(arrays), metadata=header)
    sink = _Pieces()
    with pa.ipc.new_stream(pa.PythonFile(sink, mode="w"), batch.schema) as writer:
        writer.write_batch(batch)
    return sink.pieces


def decode_arrays(content: memoryview) -> tuple[dict[str, Array], dict[str, Any]]:
    """Read-only views of `content`, and the metadata."""
    import pyarrow as pa

    batch = pa.ipc.open_stream(pa.py_buffer(content)).read_next_batch()
    header = batch.schema.metadata
    # One call gives every buffer: the struct's validity, then each column's validity, offsets and values.
    buffers, layouts = batch.to_struct_array().buffers()[3::3], json.loads(header[b"arrays"])
    arrays = {
        name: np.ndarray(shape, dtype, memoryview(values).toreadonly())
        for values, (name, dtype, shape) in zip(buffers, layouts, strict=True)
    }
    return arrays, json.loads(header[b"meta"])


def _checksum(chunks: Chunks) -> bytes:
    state = xxhash.xxh3_128()
    for chunk in chunks:
        state.update(chunk)
    return state.hexdigest().encode() + b"\n"


class _Pieces:
    """A file that keeps what it is given, uncopied."""

    closed = False

    def __init__(self) -> None:
        self.pieces: list[memoryview] = []

    def write(self, piece: Any) -> None:
        self.pieces.append(memoryview(piece))
