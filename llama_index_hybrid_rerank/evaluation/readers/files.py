"""Files to text."""

from __future__ import annotations

from pathlib import Path

from llama_index_hybrid_rerank.errors import InputError
from llama_index_hybrid_rerank.support.decoding import decode

MAX_FILE_BYTES = 200 * 2**20


def read_bytes(path: Path) -> bytes:
    """A file's content, refusing what is missing or too large."""
    try:
        if path.stat().st_size > MAX_FILE_BYTES:
            raise InputError(f"{path} is larger than the limit of {MAX_FILE_BYTES >> 20} MB.")
        return path.read_bytes()
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from error


def read_text(path: Path) -> str:
    """A file in UTF-8, UTF-16 or Windows-1252."""
    return decode(read_bytes(path), path).replace("\ufeff", "").rstrip("\x1a")
