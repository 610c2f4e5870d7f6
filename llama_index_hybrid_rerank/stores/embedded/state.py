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
    Entry,
    LiveSegment,
    Segment,
    Snapshot,
    build_segments,
)
from llama_index_hybrid_rerank.stores.embedded import tables
from llama_index_hybrid_rerank.stores.embedded.records import decode
from llama_index_hybrid_rerank.stores.embedded.storage import RECORD, SOURCE, live_pages
from llama_index_hybrid_rerank.stores.embedded.tables import MANIFEST, SETTINGS
from llama_index_hybrid_rerank.stores.settings import RequestedSettings, StoreSettings

# The postings' arrays, as stored; `shapes` is as wide as its segment needs.
_ARRAYS = {
    "lengths": "<u4",
    "offsets": "<i8",
    "documents": "<u4",
    "shape_frequencies": "<u4",
    "shape_lengths": "<u4",
}
_PAYLOAD = {RECORD: "<i8", SOURCE: "<u4"}


@dataclass(frozen=True)
class Listing:
    """A segment's line in the manifest."""

    name: str
    analysis: str
    size: int
    alive: int


@dataclass(frozen=True)
class State:
    """A snapshot, and how the file held it when it was read or written."""

    snapshot: Snapshot
    listings: Mapping[Segment, Listing] = field(default_factory=dict)
    next_row: int = 1
    marker: object = None  # differs from `current_marker` after any other commit


def read_settings(
    connection: sqlite3.Connection, path: Path, request: RequestedSettings
) -> StoreSettings:
    stored = tables.read_json(connection, SETTINGS)
    return request.for_existing_store(f"the store in {path}", **stored)


def write_settings(connection: sqlite3.Connection, settings: StoreSettings) -> None:
    stored = {"analyzer": settings.analyzer.settings(), "metadata_keys": settings.metadata_keys}
    tables.write_json(connection, SETTINGS, stored | asdict(settings.scoring))


def analysis_of(settings: StoreSettings) -> str:
    """Equal for two stores only if they give a node the same terms."""
    options = json.dumps([settings.analyzer.settings(), settings.metadata_keys], sort_keys=True)
    return f"{settings.terms_version}/{crc32(options.encode()):08x}"


def current_marker(connection: sqlite3.Connection) -> object:
    return tables.peek_blob(connection, MANIFEST)


def fetch_records(connection: sqlite3.Connection, addresses: Sequence[Address]) -> list[bytes]:
    rows = [segment.payload[RECORD].item(number) for segment, number in addresses]
    return tables.read_records(connection, rows)


def read_state(connection: sqlite3.Connection, settings: StoreSettings, known: State) -> State:
    """The state that the open transaction sees, reusing what an earlier one has loaded."""
    marker = current_marker(connection)
    if marker == known.marker:
        return known
    manifest = tables.read_json(connection, MANIFEST)
    loaded = {known.listings[part.segment].name: part for part in known.snapshot.parts}
    parts, listings = [], {}
    for line in manifest["segments"]:
        listing = Listing(**line)
        part = loaded.get(listing.name)
        if part is None:
            part = LiveSegment(_read_segment(connection, listing), _read_alive(connection, listing))
            if listing.analysis != analysis_of(settings):
                part = _index_again(connection, part, settings)
        elif part.count != listing.alive:
            part = LiveSegment(part.segment, _read_alive(connection, listing))
        parts.append(part)
        listings[part.segment] = listing
    return State(Snapshot(settings.scoring, parts), listings, manifest["next_row"], marker)


def write_state(
    connection: sqlite3.Connection,
    settings: StoreSettings,
    before: State,
    snapshot: Snapshot,
    next_row: int,
) -> State:
    """Store what `snapshot` has that `before` had not. Its nodes are already in their rows."""
    kept = {part.segment for part in snapshot.parts}
    for segment, old in before.listings.items():
        if segment not in kept:
            tables.delete_blobs(connection, f"{old.name}/")
    listings = {}
    for part in snapshot.parts:
        listing = before.listings.get(part.segment)
        if listing is None:
            size = len(part.segment.keys)
            listing = Listing(uuid.uuid4().hex, analysis_of(settings), size, size)
            _write_segment(connection, listing.name, part.segment)
        if part.alive is not None and part.count != listing.alive:
            tables.write_blob(connection, f"{listing.name}/alive", np.packbits(part.alive).data)
        listings[part.segment] = replace(listing, alive=part.count)
    lines = [asdict(listing) for listing in listings.values()]
    tables.write_json(connection, MANIFEST, {"segments": lines, "next_row": next_row})
    return State(snapshot, listings, next_row, current_marker(connection))


def with_rows(segment: Segment, first_row: int) -> Segment:
    """The segment with its records replaced by the rows that they are given, in order."""
    rows = np.arange(first_row, first_row + len(segment.keys), dtype=np.int64)
    return replace(segment, payload={**segment.payload, RECORD: rows})


def _write_segment(connection: sqlite3.Connection, name: str, segment: Segment) -> None:
    tables.write_json(connection, f"{name}/keys", segment.keys)
    tables.write_json(connection, f"{name}/terms", segment.terms)
    arrays = {key: np.asarray(getattr(segment, key), kind) for key, kind in _ARRAYS.items()}
    arrays |= {key: np.asarray(segment.payload[key], kind) for key, kind in _PAYLOAD.items()}
    arrays["shapes"] = np.asarray(segment.shapes, _shape_type(segment.shape_lengths))
    for key, array in arrays.items():
        tables.write_blob(connection, f"{name}/{key}", array.data)


def _read_segment(connection: sqlite3.Connection, listing: Listing) -> Segment:
    def array(key: str, kind: str) -> NDArray[Any]:
        return np.frombuffer(tables.read_blob(connection, f"{listing.name}/{key}"), dtype=kind)

    arrays = {key: array(key, kind) for key, kind in _ARRAYS.items()}
    return Segment(
        keys=tables.read_json(connection, f"{listing.name}/keys"),
        terms=tables.read_json(connection, f"{listing.name}/terms"),
        payload={key: array(key, kind) for key, kind in _PAYLOAD.items()},
        shapes=array("shapes", _shape_type(arrays["shape_lengths"])),
        **arrays,
    )


def _shape_type(shape_lengths: NDArray[Any]) -> str:
    return "<u2" if len(shape_lengths) <= 1 << 16 else "<u4"


def _read_alive(connection: sqlite3.Connection, listing: Listing) -> NDArray[np.bool_] | None:
    if listing.alive == listing.size:
        return None
    bits = np.frombuffer(tables.read_blob(connection, f"{listing.name}/alive"), dtype=np.uint8)
    return np.unpackbits(bits, count=listing.size).astype(bool)


def _index_again(
    connection: sqlite3.Connection, part: LiveSegment, settings: StoreSettings
) -> LiveSegment:
    """The same documents under the same numbers, with our terms. Deleted ones are left blank."""

    def entries() -> Iterator[Entry]:
        for _, records in live_pages(part, partial(fetch_records, connection)):
            yield from (Entry(node.node_id, settings.node_terms(node)) for node in decode(records))
        if part.alive is not None:
            yield from (Entry(key, ()) for key in compress(part.segment.keys, ~part.alive))

    (segment,) = build_segments(entries(), max_size=sys.maxsize)
    return LiveSegment(replace(segment, payload=part.segment.payload), part.alive)
