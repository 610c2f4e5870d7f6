"""Files that are written whole or not at all, their format versions, and the cache's place."""

import glob
import os
import shutil
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from platformdirs import user_cache_path

StrPath = str | os.PathLike[str]

ABANDONED_SECONDS = 24 * 3600
_NAME_IN_DRAFT = 50  # characters: with the rest, within a file system's 255 bytes


@contextmanager
def replacing(path: StrPath) -> Iterator[Path]:
    """A draft beside `path` to fill. It takes its place in one step, once it is safely on disk.

    A link is followed, and the file's permissions are kept.
    """
    target = Path(os.path.realpath(path))
    prefix = f".{target.name[:_NAME_IN_DRAFT]}."
    draft = target.with_name(f"{prefix}{uuid.uuid4().hex}.tmp")
    target.parent.mkdir(parents=True, exist_ok=True)
    _remove_abandoned_drafts(target.parent, prefix)
    try:
        yield draft
        with draft.open("rb+") as written:
            os.fsync(written.fileno())
        with suppress(OSError):
            shutil.copymode(target, draft)
        draft.replace(target)
        _sync_folder(target.parent)
    finally:
        with suppress(OSError):
            draft.unlink()


def write_file(path: StrPath, content: str | bytes) -> None:
    """Replace a file in one step. Text is written as UTF-8."""
    data = content.encode("utf-8", "replace") if isinstance(content, str) else content
    if Path(path).is_char_device() or Path(path).is_fifo():  # such as /dev/stdout
        Path(path).write_bytes(data)
        return
    with replacing(path) as draft:
        draft.write_bytes(data)


def check_format_version(what: object, found: int, newest: int, error: type[Exception]) -> None:
    """Refuse what a later release wrote, before any of it is read or changed."""
    if found > newest:
        raise error(
            f"{what} has format version {found}, from a newer release; this one reads up to "
            f"version {newest}. To open it, upgrade llama-index-hybrid-rerank."
        )


def cache_dir(name: str) -> Path:
    """A folder in the user's cache, or under `HYBRID_RERANK_CACHE`. It may not exist yet."""
    root = os.environ.get("HYBRID_RERANK_CACHE") or user_cache_path("llama-index-hybrid-rerank")
    return Path(root) / name


def _remove_abandoned_drafts(folder: Path, prefix: str) -> None:
    """Those of killed processes. A recent one may be another process's work in progress."""
    for draft in folder.glob(f"{glob.escape(prefix)}{'[0-9a-f]' * 32}.tmp"):
        with suppress(OSError):
            if time.time() - draft.stat().st_mtime > ABANDONED_SECONDS:
                draft.unlink()


def _sync_folder(folder: Path) -> None:
    with suppress(OSError):  # Windows and some network file systems cannot
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
