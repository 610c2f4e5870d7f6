"""A snapshot in the file: each segment's arrays as blobs, and a manifest that lists the segments.

Segments never change and have random names, so a process that is behind reads only those that it
lacks. Each records which analysis made its terms. One made by another is indexed again from its
nodes, which lets old and new releases share a file during a rolling deploy.
"""

from __future__ import annotations

import json
import sqlite3
import sys
import uuid
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from functools import partial
from itertools import compress
from pathlib import Path
from typing import Any
from zlib import crc32

import numpy as np
from numpy.typing import NDArray

from llama_index_hybrid_rerank.bm25 import (
    Address,
    AnalyzedDocument,
    IndexSnapshot,
    LiveSegment,
    Segment,
    build_segments,
)
from llama_index_hybrid_rerank.stores.embedded import sqlite_file
from llama_index_hybrid_rerank.stores.embedded.node_codec import RECORD, SOURCE, decode, live_pages
from llama_index_hybrid_rerank.stores.embedded.sqlite_file import MANIFEST, SETTINGS
from llama_index_hybrid_rerank.stores.settings import RequestedSettings, StoreSettings

# A segment's arrays: each one's blob, and its type there. `impacts` is as wide as it needs to be.
_ARRAYS = {
    "lengths": ("lengths", "<u4"),
    "offsets": ("offsets", "<i8"),
    "documents": ("documents", "<u4"),
    "impact_frequencies": ("shape_frequencies", "<u4"),
    "impact_lengths": ("shape_lengths", "<u4"),
}
_IMPACTS_BLOB = "shapes"
_PAYLOAD = {RECORD: "<i8", SOURCE: "<u4"}


@dataclass(frozen=True)
class ManifestEntry:
    """A segment's name, the analysis that made its terms, its documents and the live ones."""

    name: str
    analysis: str
    size: int
    alive: int


@dataclass(frozen=True)
class FileState:
    """A snapshot, and how the file held it when it was read or written."""

    snapshot: IndexSnapshot
    manifest: Mapping[Segment, ManifestEntry] = field(default_factory=dict)
    next_row: int = 1
    marker: object = None  # differs from `current_marker` after any other commit


def read_settings(
    connection: sqlite3.Connection, path: Path, request: RequestedSettings
) -> StoreSettings:
    stored = sqlite_file.read_json(connection, SETTINGS)
    return request.for_existing_store(f"the store in {path}", **stored)


def write_settings(connection: sqlite3.Connection, settings: StoreSettings) -> None:
    stored = vars(settings) | {"analyzer": settings.analyzer.settings()}
    if settings.metadata_weights is None:  # so that 0.1 can share the file
        del stored["metadata_weights"]
    sqlite_file.write_json(connection, SETTINGS, stored)


def analysis_of(settings: StoreSettings) -> str:
    """Equal for two stores only if they give a node the same terms."""
    chosen = [settings.analyzer.settings(), settings.metadata_keys, settings.metadata_weights]
    options = json.dumps(chosen, sort_keys=True)
    return f"{settings.terms_version}/{crc32(options.encode()):08x}"


def current_marker(connection: sqlite3.Connection) -> object:
    return sqlite_file.peek_blob(connection, MANIFEST)


def fetch_records(connection: sqlite3.Connection, addresses: Sequence[Address]) -> list[bytes]:
    rows = [segment.payload[RECORD].item(number) for segment, number in addresses]
    return sqlite_file.read_records(connection, rows)


def read_state(
    connection: sqlite3.Connection, settings: StoreSettings, known: FileState
) -> FileState:
    """The state that the open transaction sees, reusing what an earlier one has loaded."""
    marker = current_marker(connection)
    if marker == known.marker:
        return known
    stored = sqlite_file.read_json(connection, MANIFEST)
    loaded = {known.manifest[part.segment].name: part for part in known.snapshot.parts}
    parts, manifest = [], {}
    for line in stored["segments"]:
        entry = ManifestEntry(**line)
        part = loaded.get(entry.name)
        if part is None:
            part = LiveSegment(_read_segment(connection, entry), _read_alive(connection, entry))
            if entry.analysis != analysis_of(settings):
                part = _reindex(connection, part, settings)
        elif part.count != entry.alive:
            part = LiveSegment(part.segment, _read_alive(connection, entry))
        parts.append(part)
        manifest[part.segment] = entry
    return FileState(IndexSnapshot(settings.scoring, parts), manifest, stored["next_row"], marker)


def write_state(
    connection: sqlite3.Connection,
    settings: StoreSettings,
    before: FileState,
    snapshot: IndexSnapshot,
    next_row: int,
) -> FileState:
    """Store what `snapshot` has that `before` had not. Its nodes are already in their rows."""
    kept = {part.segment for part in snapshot.parts}
    for segment, old in before.manifest.items():
        if segment not in kept:
            sqlite_file.delete_blobs(connection, f"{old.name}/")
    manifest = {}
    for part in snapshot.parts:
        entry = before.manifest.get(part.segment)
        if entry is None:
            size = len(part.segment.keys)
            entry = ManifestEntry(uuid.uuid4().hex, analysis_of(settings), size, size)
            _write_segment(connection, entry.name, part.segment)
        if part.alive is not None and part.count != entry.alive:
            sqlite_file.write_blob(connection, f"{entry.name}/alive", np.packbits(part.alive).data)
        manifest[part.segment] = replace(entry, alive=part.count)
    lines = [asdict(entry) for entry in manifest.values()]
    sqlite_file.write_json(connection, MANIFEST, {"segments": lines, "next_row": next_row})
    return FileState(snapshot, manifest, next_row, current_marker(connection))


def with_rows(segment: Segment, first_row: int) -> Segment:
    """The segment with its records replaced by the rows that they are given, in order."""
    rows = np.arange(first_row, first_row + len(segment.keys), dtype=np.int64)
    return replace(segment, payload={**segment.payload, RECORD: rows})


def _write_segment(connection: sqlite3.Connection, name: str, segment: Segment) -> None:
    sqlite_file.write_json(connection, f"{name}/keys", segment.keys)
    sqlite_file.write_json(connection, f"{name}/terms", segment.terms)
    arrays = {
        blob: np.asarray(getattr(segment, key), kind) for key, (blob, kind) in _ARRAYS.items()
    }
    arrays |= {key: np.asarray(segment.payload[key], kind) for key, kind in _PAYLOAD.items()}
    arrays[_IMPACTS_BLOB] = np.asarray(segment.impacts, _impact_type(segment.impact_lengths))
    for key, array in arrays.items():
        sqlite_file.write_blob(connection, f"{name}/{key}", array.data)


def _read_segment(connection: sqlite3.Connection, entry: ManifestEntry) -> Segment:
    def array(key: str, kind: str) -> NDArray[Any]:
        return np.frombuffer(sqlite_file.read_blob(connection, f"{entry.name}/{key}"), dtype=kind)

    arrays = {key: array(blob, kind) for key, (blob, kind) in _ARRAYS.items()}
    return Segment(
        keys=sqlite_file.read_json(connection, f"{entry.name}/keys"),
        terms=sqlite_file.read_json(connection, f"{entry.name}/terms"),
        payload={key: array(key, kind) for key, kind in _PAYLOAD.items()},
        impacts=array(_IMPACTS_BLOB, _impact_type(arrays["impact_lengths"])),
        **arrays,
    )


def _impact_type(impact_lengths: NDArray[Any]) -> str:
    return "<u2" if len(impact_lengths) <= 1 << 16 else "<u4"


def _read_alive(connection: sqlite3.Connection, entry: ManifestEntry) -> NDArray[np.bool_] | None:
    if entry.alive == entry.size:
        return None
    bits = np.frombuffer(sqlite_file.read_blob(connection, f"{entry.name}/alive"), dtype=np.uint8)
    return np.unpackbits(bits, count=entry.size).astype(bool)


def _reindex(
    connection: sqlite3.Connection, part: LiveSegment, settings: StoreSettings
) -> LiveSegment:
    """The same documents under the same numbers, with our terms. Deleted ones are left blank."""

    def documents() -> Iterator[AnalyzedDocument]:
        for _, records in live_pages(part, partial(fetch_records, connection)):
            yield from (
                AnalyzedDocument(node.node_id, settings.node_terms(node))
                for node in decode(records)
            )
        if part.alive is not None:
            yield from (
                AnalyzedDocument(key, ()) for key in compress(part.segment.keys, ~part.alive)
            )

    (segment,) = build_segments(documents(), max_size=sys.maxsize)
    return LiveSegment(replace(segment, payload=part.segment.payload), part.alive)
