"""What the default vector store holds at one moment, and what changed since another.

The store is three plain dicts, and tells nobody of a write. But each write puts new objects in
them, so comparing pointers finds it.
"""

import operator
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from llama_index.core.vector_stores import SimpleVectorStore
from numpy.typing import NDArray

from llama_index_hybrid_rerank.errors import StoreError


@dataclass(frozen=True, eq=False)
class Contents:
    ids: list[str] = field(default_factory=list)
    vectors: list[list[float]] = field(default_factory=list)
    metadata: list[dict[str, Any] | None] = field(default_factory=list)
    # Shared by contents that differ only by what was appended.
    lineage: object = field(default_factory=object)

    def now(self, store: SimpleVectorStore) -> "Contents":
        """The store's contents: this very object, if nothing was written."""
        # Each copy of a dict is atomic, which a loop over it is not.
        data, count = store.data, len(self.ids)
        metadata: list[Any] = list(data.metadata_dict.values())
        same_metadata = len(metadata) >= count and all(map(operator.is_, metadata, self.metadata))
        is_as_long = len(data.embedding_dict) == len(metadata) == count
        if same_metadata and is_as_long and list(data.embedding_dict.values()) == self.vectors:
            return self
        embeddings = data.embedding_dict.copy()
        ids, vectors = list(embeddings), list(embeddings.values())
        if len(metadata) != len(ids) or list(data.metadata_dict) != ids:
            metadata = list(map(data.metadata_dict.get, ids))
            same_metadata = all(map(operator.is_, metadata, self.metadata))
        if not (same_metadata and ids[:count] == self.ids and vectors[:count] == self.vectors):
            return Contents(ids, vectors, metadata)
        return self if len(ids) == count else Contents(ids, vectors, metadata, self.lineage)

    def changes_since(self, old: "Contents") -> tuple[list[str], list[str]]:
        """The ids that were written, and those that were deleted."""
        if self.lineage is old.lineage:
            return self.ids[len(old.ids) :], []
        before = dict(zip(old.ids, old.metadata, strict=True))
        pairs = zip(self.ids, self.metadata, strict=True)
        written = [key for key, stored in pairs if before.pop(key, old) is not stored]
        return written, list(before)


@dataclass(frozen=True, eq=False)
class Matrix:
    """The vectors of `contents` at unit length. `room` has spare rows, for appending in place."""

    contents: Contents = field(default_factory=Contents)
    room: NDArray[np.float32] = field(default_factory=lambda: np.empty((0, 0), np.float32))

    @property
    def rows(self) -> NDArray[np.float32]:
        return self.room[: len(self.contents.ids)]

    def of(self, contents: Contents) -> "Matrix":
        """The matrix of later contents, converting only the vectors that this one lacks."""
        old, count = self.contents, len(contents.ids)
        if contents is old:
            return self
        if not count:
            return Matrix(contents)
        width = len(contents.vectors[0])
        if contents.lineage is old.lineage and count <= len(self.room):
            room, new = self.room, list(range(len(old.ids), count))
        else:
            room = np.empty((count + count // 8 + 64, width), np.float32)
            row_of = dict(zip(map(id, old.vectors), range(len(old.ids)), strict=True))
            rows = np.array([row_of.get(id(vector), -1) for vector in contents.vectors])
            if self.room.shape[1] == width and old.ids:
                np.take(self.room, rows, axis=0, out=room[:count], mode="clip")
            else:
                rows[:] = -1
            new = np.flatnonzero(rows < 0).tolist()
        for row in new:
            if len(contents.vectors[row]) != width:
                raise StoreError("The vector store holds embeddings of different lengths")
            room[row] = unit(contents.vectors[row])
        return Matrix(contents, room)


def unit(vector: Sequence[float]) -> NDArray[np.float32]:
    array = np.asarray(vector, dtype=np.float32)
    return array / (np.linalg.norm(array) or np.float32(1))
