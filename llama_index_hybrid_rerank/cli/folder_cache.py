"""What was read, chunked and embedded from a folder, kept in one SQLite file."""

import hashlib
import json
import os
import sqlite3
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np
from filelock import FileLock, Timeout
from llama_index.core.schema import BaseNode, TextNode

from llama_index_hybrid_rerank.analysis.detection import SAMPLE_LENGTH, detect_language
from llama_index_hybrid_rerank.cli.readers.pages import Page
from llama_index_hybrid_rerank.cli.terminal import say, warn
from llama_index_hybrid_rerank.errors import StoreError
from llama_index_hybrid_rerank.support.files import cache_dir

# Raise this when the tables change, or what the readers make of a file. It is in the file's name,
# so releases that share a cache never open each other's files.
FORMAT_VERSION = 1
# Raise this when a text may be given another language. It is the file's `user_version`.
_DETECTOR_VERSION = 1

UNDETERMINED = "und"
_LETTERS_IN_A_SENTENCE = 20

_SCHEMA = """
PRAGMA secure_delete = ON;
PRAGMA foreign_keys = ON;
PRAGMA synchronous = NORMAL;
CREATE TABLE IF NOT EXISTS files (
    name TEXT PRIMARY KEY, stamp TEXT NOT NULL, language TEXT NOT NULL, pages TEXT NOT NULL
);
CREATE TABLE IF NOT EXISTS chunks (
    name TEXT NOT NULL REFERENCES files ON DELETE CASCADE,
    recipe TEXT NOT NULL,
    digest TEXT NOT NULL,
    nodes TEXT NOT NULL,
    parents TEXT NOT NULL,
    vectors BLOB NOT NULL,
    PRIMARY KEY (name, recipe)
);
"""
_VECTOR_TYPE = np.dtype("<f4")


class FileText(NamedTuple):
    stamp: str
    language: str
    pages: list[Page]

    @classmethod
    def of(cls, stamp: str, pages: list[Page]) -> Self:
        text = "\n".join(page.text for page in pages)
        return cls(stamp, detect_language(text, default=UNDETERMINED), pages)

    @property
    def is_prose(self) -> bool:
        """Whether there is enough to tell a language by: a sentence or more, mostly letters."""
        sample = "".join(page.text[:SAMPLE_LENGTH] for page in self.pages)[:SAMPLE_LENGTH]
        return sum(map(str.isalpha, sample)) > max(len(sample) / 2, _LETTERS_IN_A_SENTENCE)

    @property
    def digest(self) -> str:
        return hashlib.sha256(json.dumps(self.pages).encode()).hexdigest()


class FileChunks(NamedTuple):
    """A file's nodes, with their embeddings, and the digest of the text they were cut from."""

    digest: str
    nodes: Sequence[BaseNode]
    parents: Sequence[BaseNode]


class FolderCache:
    """Each write is one transaction, so an interrupted run keeps the files that it finished.

    Text is kept apart from chunks: another `recipe` (chunker, model) parses no PDF again.
    """

    def __init__(self, database: sqlite3.Connection) -> None:
        self._database = database
        if database.execute("PRAGMA user_version").fetchone()[0] < _DETECTOR_VERSION:
            for name, text in self.texts().items():
                detected = FileText.of(text.stamp, text.pages) if text.is_prose else text
                if detected != text:
                    self.save_text(name, detected)
            database.execute(f"PRAGMA user_version = {_DETECTOR_VERSION}")

    def texts(self) -> dict[str, FileText]:
        rows = self._database.execute("SELECT name, stamp, language, pages FROM files")
        return {
            name: FileText(stamp, language, [Page(*page) for page in json.loads(pages)])
            for name, stamp, language, pages in rows
        }

    def save_text(self, name: str, text: FileText) -> None:
        with self._database:
            self._database.execute(
                "INSERT INTO files VALUES (?, ?, ?, ?) ON CONFLICT (name) DO UPDATE SET "
                "stamp = excluded.stamp, language = excluded.language, pages = excluded.pages",
                (name, text.stamp, text.language, json.dumps(text.pages)),
            )

    def forget(self, names: Iterable[str]) -> None:
        with self._database:
            self._database.executemany("DELETE FROM files WHERE name = ?", zip(names))

    def chunks(self, recipe: str) -> dict[str, FileChunks]:
        rows = self._database.execute(
            "SELECT name, digest, nodes, parents, vectors FROM chunks WHERE recipe = ?", (recipe,)
        )
        return {
            name: FileChunks(digest, _embedded(_loaded(nodes), vectors), _loaded(parents))
            for name, digest, nodes, parents, vectors in rows
        }

    def save_chunks(self, name: str, recipe: str, chunks: FileChunks) -> None:
        vectors = np.array([node.embedding for node in chunks.nodes], dtype=_VECTOR_TYPE)
        nodes, parents = _dumped(chunks.nodes), _dumped(chunks.parents)
        with self._database:
            self._database.execute(
                "REPLACE INTO chunks VALUES (?, ?, ?, ?, ?, ?)",
                (name, recipe, chunks.digest, nodes, parents, vectors.tobytes()),
            )


def cache_path(folder: Path) -> Path:
    key = hashlib.sha256(os.fsencode(folder.resolve())).hexdigest()[:24]
    return cache_dir("folders") / f"{key}-v{FORMAT_VERSION}.sqlite"


@contextmanager
def open_cache(folder: Path) -> Iterator[FolderCache]:
    """The folder's cache, held by one run at a time so that nothing is embedded twice."""
    path = cache_path(folder)
    lock = FileLock(path.with_suffix(".lock"))
    try:
        path.parent.mkdir(parents=True, exist_ok=True, mode=0o700)  # it holds the documents' text
        try:
            lock.acquire(timeout=1)
        except Timeout:
            say("Waiting for another run that is indexing this folder.")
            lock.acquire()
    except OSError as error:
        raise _unusable(path, error) from error
    try:
        with closing(_connect(path)) as database:
            yield FolderCache(database)
    except sqlite3.Error as error:
        raise _unusable(path, error) from error
    finally:
        lock.release()


def _connect(path: Path) -> sqlite3.Connection:
    if path.exists() and _is_damaged(path):
        warn(f"The cache {path} is damaged, so the folder is indexed again.")
        path.unlink()
    database = sqlite3.connect(path)
    database.executescript(_SCHEMA)
    return database


def _is_damaged(path: Path) -> bool:
    with closing(sqlite3.connect(path)) as database:
        try:
            return bool(database.execute("PRAGMA quick_check(1)").fetchone() != ("ok",))
        except sqlite3.OperationalError:
            raise  # the disk's fault, not the file's
        except sqlite3.DatabaseError:
            return True


def _unusable(path: Path, error: Exception) -> StoreError:
    return StoreError(
        f"Cannot use the cache {path} ({error}). Set HYBRID_RERANK_CACHE to a writable folder."
    )


def _dumped(nodes: Sequence[BaseNode]) -> str:
    return json.dumps([node.model_dump(mode="json", exclude={"embedding"}) for node in nodes])


def _loaded(dumped: str) -> list[TextNode]:
    return [TextNode.model_validate(fields) for fields in json.loads(dumped)]


def _embedded(nodes: list[TextNode], vectors: bytes) -> list[TextNode]:
    if nodes:
        rows = np.frombuffer(vectors, dtype=_VECTOR_TYPE).reshape(len(nodes), -1)
        for node, row in zip(nodes, rows.tolist(), strict=True):
            node.embedding = row
    return nodes
