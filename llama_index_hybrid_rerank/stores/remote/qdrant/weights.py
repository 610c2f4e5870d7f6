"""Keeps the average length in the stored weights close to the real one.

Qdrant has no notion of length, so BM25's normalisation is part of each stored weight. When the real
average has moved away from the one in the weights, they are all written again. An average settles
as a collection grows, so that happens early and seldom.
"""

import math
from collections.abc import Sequence

from qdrant_client import models

from llama_index_hybrid_rerank.stores.remote.qdrant.connection import Connection
from llama_index_hybrid_rerank.stores.remote.qdrant.layout import (
    AVERAGE_KEY,
    LENGTH_PATH,
    VECTOR_NAME,
    document_vector,
)
from llama_index_hybrid_rerank.stores.remote.qdrant.points import Point
from llama_index_hybrid_rerank.stores.remote.qdrant.syntax import INDEXED, unchanged
from llama_index_hybrid_rerank.stores.remote.server import Indexer, ServerEntry
from llama_index_hybrid_rerank.support.forks import CopyableLock

TOLERATED_DRIFT = 0.05
EXACT_UP_TO_NODES = 100

_MEASURE_AFTER_SHARE = 0.01  # of the nodes, or of the terms, has changed
_MAX_DISTINCT_LENGTHS = 100_000


def vector_of(entry: ServerEntry, indexer: Indexer, average: float) -> dict[str, models.Vector]:
    k1, b = indexer.settings.indexed_k1, indexer.settings.b
    return {VECTOR_NAME: document_vector(entry.terms, k1=k1, b=b, average_length=average)}


class Weights:
    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        # In local mode a second lock beside the client's could be taken in either order.
        self._lock = connection.lock if connection.is_local else CopyableLock()
        self._nodes_until_measuring = 0.0
        self._terms_until_measuring = 0.0

    def average_for(self, arriving: Sequence[ServerEntry], indexer: Indexer) -> float:
        """The average to write nodes with, counting them in so that they are written once."""
        with self._lock:
            self._nodes_until_measuring -= len(arriving)
            self._terms_until_measuring -= sum(len(entry.terms) for entry in arriving)
            if self._is_due():
                self._correct(*self._measure(arriving), indexer)
            return self._connection.description.average_length

    def settle(self, indexer: Indexer, removed: int = 0) -> None:
        """After a write, when it is known which nodes were replaced or removed."""
        with self._lock:
            self._nodes_until_measuring -= removed
            if self._is_due():
                nodes, terms = self._measure()
                self._correct(nodes, terms, indexer)
                self._nodes_until_measuring = nodes * _MEASURE_AFTER_SHARE
                self._terms_until_measuring = terms * _MEASURE_AFTER_SHARE

    def _is_due(self) -> bool:
        return (
            min(self._nodes_until_measuring, self._terms_until_measuring) <= 0
            or not self._connection.description.average_length
        )

    def _measure(self, arriving: Sequence[ServerEntry] = ()) -> tuple[int, int]:
        """Counted by the server: a running total would miss other writers and the dense store."""
        lengths = self._connection.call("facet", key=LENGTH_PATH, limit=_MAX_DISTINCT_LENGTHS).hits
        nodes = sum(length.count for length in lengths)
        terms = sum(length.count * length.value for length in lengths)
        return nodes + len(arriving), terms + sum(len(entry.terms) for entry in arriving)

    def _correct(self, nodes: int, terms: int, indexer: Indexer) -> None:
        if not terms:
            return
        average = terms / nodes
        tolerance = TOLERATED_DRIFT if nodes > EXACT_UP_TO_NODES else 1e-9
        if math.isclose(average, self._connection.description.average_length, rel_tol=tolerance):
            return
        self._reweigh(average, indexer)
        # Last, so that the next write finds an interrupted pass still to be done.
        self._connection.call("update_collection", metadata={AVERAGE_KEY: average})
        self._connection.describe()

    def _reweigh(self, average: float, indexer: Indexer) -> None:
        offset, part = None, self._connection.node_payload(marks=True)
        while True:
            with self._connection.lock:
                points, offset = self._connection.page(INDEXED, offset, part)
                self._rewrite(points, average, indexer)
            if offset is None:
                return

    def _rewrite(self, points: Sequence[Point], average: float, indexer: Indexer) -> None:
        vectors = {p.key: vector_of(indexer.entry(p.node), indexer, average) for p in points}
        self._connection.update_existing(
            list(vectors),
            lambda keys: self._connection.call(
                "update_vectors",
                points=[models.PointVectors(id=key, vector=vectors[key]) for key in keys],
                update_filter=unchanged(points),
            ),
        )
