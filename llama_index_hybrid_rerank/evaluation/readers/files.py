"""A golden set's files, within their limit."""

from pathlib import Path

from llama_index_hybrid_rerank.support import decoding

MAX_FILE_BYTES = 200 * 2**20


def read_bytes(path: Path) -> bytes:
    return decoding.read_bytes(path, MAX_FILE_BYTES)


def read_text(path: Path) -> str:
    return decoding.read_text(path, MAX_FILE_BYTES)
