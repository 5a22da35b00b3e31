"""Places that users name: folders and s3:// URIs."""

import os
import re
import tempfile
from collections.abc import Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING

from wfo_dist.errors import InputError, StoreError
from wfo_dist.locks import locked
from wfo_dist.store.backend import Backend
from wfo_dist.store.folder import Folder

if TYPE_CHECKING:
    from wfo_dist.store.bucket import Bucket


def is_s3(uri: str | Path) -> bool:
    # A URI that has been through `Path` has lost a slash.
    return str(uri).lower().startswith("s3:/")


def normalise(uri: str | Path) -> str:
    """An absolute path with forward slashes on any system, or `s3://bucket/path` without a closing slash."""
    if is_s3(uri):
        return "s3://{}/{}".format(*_bucket_and_path(uri)).rstrip("/")
    text = str(uri).removeprefix("file://")
    if scheme := re.match(r"(\w{2,})://", text):
        raise InputError(f"{scheme[0]} locations are not supported. Give a folder or an s3:// URI.")
    return Path(text).expanduser().absolute().as_posix()


def folder_name(name: str) -> str:
    """A study's name as a safe name for a folder."""
    return re.sub(r"[^\w-]+", "_", name).strip("_")[:100] or "study"


def open_bucket(uri: str | Path) -> "tuple[Bucket, str]":
    """The whole bucket, and the path within it that `uri` names."""
    from wfo_dist.store.bucket import Bucket

    name, path = _bucket_and_path(uri)
    return Bucket(name, ""), path


def open_backend(uri: str | Path) -> Backend:
    if not is_s3(uri):
        return Folder(Path(normalise(uri)))
    from wfo_dist.store.bucket import Bucket

    return Bucket(*_bucket_and_path(uri))


def check_writable(uri: str | Path) -> None:
    """Fail now where `write_files` would fail after the work. Nothing is left behind."""
    place = open_backend(uri)
    if isinstance(place, Folder):
        with place.reporting("write to"):
            nearest = next(path for path in (place.root, *place.root.parents) if os.path.lexists(path))
            tempfile.TemporaryFile(dir=nearest).close()
        return
    probe = f".wfo-probe-{os.urandom(8).hex()}"
    place.write(probe, [b""], durable=False)
    place.delete([probe])


def write_files(uri: str | Path, files: Mapping[str, bytes | None]) -> None:
    """Replace a set of files, so that at no moment are some old and some new. None removes a file.

    The old files go before the first new one appears. `summary.json` goes first and comes last, so where
    it is, the set is complete. Files with other names are left alone.
    """
    names = sorted(files, key=lambda name: name == "summary.json")
    contents = {name: content for name in names if (content := files[name]) is not None}
    place = open_backend(uri)
    if isinstance(place, Folder):
        _swap_files(place, names, contents)
        return
    place.delete(names[-1:])
    place.delete(names[:-1])
    for group in (list(contents)[:-1], list(contents)[-1:]):
        place.each(lambda name: place.write(name, [contents[name]], durable=True), group)


def _swap_files(folder: Folder, names: list[str], contents: dict[str, bytes]) -> None:
    """Everything is on the disk before anything is removed, so a full disk leaves the old set whole."""
    with folder.reporting("write to"), ExitStack() as stack:
        for name in names:
            if (folder.root / name).is_dir():
                raise StoreError(f"Cannot write {folder.root / name}: a folder has that name. Move it away.")
        folder.discard_abandoned()
        drafts = {
            name: stack.enter_context(folder.draft(name, [content], durable=True))
            for name, content in contents.items()
        }
        with locked(folder.root / ".wfo-lock"):
            folder.delete(names[::-1])
            for name, draft in drafts.items():
                draft.replace(folder.root / name)


def _bucket_and_path(uri: str | Path) -> tuple[str, str]:
    bucket, *path = [part for part in str(uri)[3:].split("/") if part] or [""]
    if not re.fullmatch(r"[\w.-]+", bucket):
        # Not quoted: it may hold a secret key.
        raise InputError(
            "An S3 location is written s3://bucket/path. Credentials belong in the environment, "
            "and a server's address in AWS_ENDPOINT_URL."
        )
    return bucket, "/".join(path)
