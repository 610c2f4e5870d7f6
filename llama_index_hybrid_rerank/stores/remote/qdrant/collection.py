"""The requests that a store sends to Qdrant, for a collection of its own or a shared one."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

from llama_index.core.schema import BaseNode
from llama_index.core.utils import iter_batch
from qdrant_client import QdrantClient, models

from llama_index_hybrid_rerank.compat.node_layout import CONTENT_KEY
from llama_index_hybrid_rerank.errors import ConfigurationError, StoreError
from llama_index_hybrid_rerank.stores.remote.facet_filters import FacetSyntax
from llama_index_hybrid_rerank.stores.remote.qdrant.connection import Connection
from llama_index_hybrid_rerank.stores.remote.qdrant.creation import (
    create_store,
    ensure_payload_indexes,
)
from llama_index_hybrid_rerank.stores.remote.qdrant.layout import (
    PAYLOAD_KEY,
    TOKENS_PATH,
    VECTOR_NAME,
    payload,
    point_id,
    query_vector,
    spelled_node_id,
)
from llama_index_hybrid_rerank.stores.remote.qdrant.syntax import (
    INDEXED,
    SYNTAX,
    among,
    apart_from,
    every,
    unchanged,
)
from llama_index_hybrid_rerank.stores.remote.qdrant.weights import Weights, vector_of
from llama_index_hybrid_rerank.stores.remote.server import (
    PAGE_NODES,
    SETTINGS_KEY,
    Indexer,
    Key,
    ServerEntry,
    ServerHit,
    StoredSettings,
    in_requests,
)


class QdrantCollection:
    def __init__(self, client: QdrantClient, collection: str) -> None:
        self.connection = Connection(client, collection)
        self.name = self.connection.name
        self.syntax: FacetSyntax[models.Filter] = SYNTAX
        self._weights = Weights(self.connection)

    def read_settings(self) -> str | None:
        description = self.connection.describe()
        if description is None or description.settings is None:
            return None
        vector = description.sparse.get(VECTOR_NAME)
        if vector is None or vector.modifier != models.Modifier.IDF:
            raise ConfigurationError(
                f"{self.name} needs a sparse vector {VECTOR_NAME!r} with the IDF modifier"
            )
        return description.settings

    def create(self, settings: StoredSettings) -> None:
        create_store(self.connection, settings)

    def write(self, entries: Sequence[ServerEntry], indexer: Indexer) -> None:
        ensure_payload_indexes(self.connection)
        shared = self.connection.description.shared
        if shared:
            self._require_points(entries)
        average = self._weights.average_for(entries, indexer)
        for batch in in_requests(entries):
            keyed = {self._key(entry.node_id): entry for entry in batch}
            if shared:
                self._attach(keyed, indexer, average)
            else:
                points = [
                    models.PointStruct(
                        id=key,
                        vector=vector_of(entry, indexer, average),
                        payload={**entry.record, **payload(entry)},
                    )
                    for key, entry in keyed.items()
                ]
                self.connection.call("upsert", points=points)
        self._weights.settle(indexer)

    def remove(self, pages: Iterator[list[Key]], indexer: Indexer) -> None:
        ensure_payload_indexes(self.connection)
        removed = 0
        for keys in pages:
            self._remove(among(keys))
            removed += len(keys)
        # With none found, the dense store has probably just deleted the points.
        self._weights.settle(indexer, removed=max(removed, 1))

    def clear(self) -> None:
        ensure_payload_indexes(self.connection)
        self._remove(INDEXED)
        self._weights = Weights(self.connection)

    def backfill(self, indexer: Indexer) -> int:
        return self._index_points(indexer, again=False)

    def rebuild(self, indexer: Indexer) -> None:
        self._index_points(indexer, again=True)
        metadata = {SETTINGS_KEY: indexer.settings.model_dump_json()}
        self.connection.call("update_collection", metadata=metadata)

    def count(self) -> int:
        response = self.connection.read("count", count_filter=INDEXED, exact=True)
        return int(response.count)

    def mean_length(self) -> float:
        description = self.connection.describe()
        return description.average_length if description else 0.0

    def fetch(self, node_ids: Sequence[str]) -> list[ServerHit]:
        keys = list(dict.fromkeys(map(self._key, node_ids)))
        points = self.connection.retrieve(keys, self.connection.node_payload(marks=True))
        return [point for point in points if PAYLOAD_KEY in point.record]

    def scan(self, condition: models.Filter | None) -> Iterator[list[ServerHit]]:
        for page in self.connection.pages(
            every(INDEXED, condition), self.connection.node_payload()
        ):
            yield [*page]

    def node_ids(self) -> Iterator[str]:
        if self.connection.description.shared:  # a point's id has lost the node's spelling of it
            for page in self.connection.pages(INDEXED, [CONTENT_KEY]):
                yield from (point.node_id for point in page)
            return
        for page in self.connection.pages(INDEXED, False):
            spelled = {point.key: spelled_node_id(point.key) for point in page}
            yield from filter(None, spelled.values())
            if hashed := [key for key, node_id in spelled.items() if node_id is None]:
                yield from (p.node_id for p in self.connection.retrieve(hashed, [CONTENT_KEY]))

    def outdated(self, nodes: Sequence[BaseNode]) -> list[BaseNode]:
        """In a shared collection, where the stored node can change without our index of it."""
        found: list[tuple[BaseNode, bool]] = []
        for batch in iter_batch(nodes, PAGE_NODES):
            keys = [self._key(node.node_id) for node in batch]
            points = {point.key: point for point in self.connection.retrieve(keys, [TOKENS_PATH])}
            found += [
                (node, points[key].indexes(node))
                for node, key in zip(batch, keys, strict=True)
                if key in points
            ]
        # A point deleted since its node was listed needs no indexing, and would fail the `add`.
        # With none found these are more likely another collection's nodes, and that must be loud.
        return [node for node, is_current in found if not is_current] if found else list(nodes)

    def best(
        self,
        terms: Mapping[str, int],
        condition: models.Filter | None,
        limit: int,
        skip: Sequence[Key],
    ) -> list[ServerHit]:
        # Another program may take our payload off a shared point and leave our vector on it.
        held = INDEXED if self.connection.description.shared else None
        if held or skip:
            condition = every(held, condition, apart_from(skip))
        points = self.connection.query(
            query=query_vector(terms), using=VECTOR_NAME, query_filter=condition, limit=limit
        )
        return [*points]

    def _key(self, node_id: str) -> Key:
        return point_id(node_id, shared=self.connection.description.shared)

    def _require_points(self, entries: Sequence[ServerEntry]) -> None:
        missing: list[str] = []
        for batch in in_requests(entries):
            keys = [self._key(entry.node_id) for entry in batch]
            found = self.connection.existing(keys)
            missing += [e.node_id for e, key in zip(batch, keys, strict=True) if key not in found]
        if missing:
            raise StoreError(
                f"{self.name} belongs to a dense store, which lacks {len(missing)} of these nodes, "
                f"such as {missing[0]!r}. Add them there first, as HybridVectorStore does, or give "
                "this store a collection of its own."
            )

    def _index_points(self, indexer: Indexer, *, again: bool) -> int:
        """Index points from their own payload: those that we hold, or those that we do not."""
        ensure_payload_indexes(self.connection)
        pending = INDEXED if again else SYNTAX.none_of([INDEXED])
        done, offset, part = 0, None, self.connection.node_payload(marks=again)

        def as_read(keys: Sequence[Key]) -> models.Filter:
            return unchanged(points[key] for key in keys) if again else pending

        while True:
            with self.connection.lock:
                page, offset = self.connection.page(pending, offset, part)
                points = {point.key: point for point in page}
                if keyed := {point.key: indexer.entry(point.node) for point in page}:
                    average = self._weights.average_for([*keyed.values()], indexer)
                    done += self._attach(keyed, indexer, average, as_read)
            if offset is None:
                self._weights.settle(indexer)
                return done

    def _attach(
        self,
        entries: Mapping[Key, ServerEntry],
        indexer: Indexer,
        average: float,
        only: Callable[[Sequence[Key]], models.Filter] | None = None,
    ) -> int:
        """Put our vector and payload on the points that still exist, and count those.

        `only` skips points that another writer has changed since they were read. The payload goes
        last because it marks a point as done.
        """

        def attach(keys: list[Key]) -> None:
            vectors = [
                models.PointVectors(id=key, vector=vector_of(entries[key], indexer, average))
                for key in keys
            ]
            update = models.UpdateVectors(
                points=vectors, update_filter=only(keys) if only else None
            )
            operations: list[Any] = [models.UpdateVectorsOperation(update_vectors=update)]
            for key in keys:
                target: dict[str, Any] = {"points": [key]}
                # Local mode reads every point for a filter, and its lock already keeps writers out.
                if only is not None and not self.connection.is_local:
                    target = {"filter": every(among([key]), only([key]))}
                change = models.SetPayload(payload=payload(entries[key]), **target)
                operations.append(models.SetPayloadOperation(set_payload=change))
            self.connection.call("batch_update_points", update_operations=operations)

        return self.connection.update_existing(list(entries), attach)

    def _remove(self, condition: models.Filter) -> None:
        if not self.connection.description.shared:
            self.connection.call("delete", points_selector=condition)
            return
        vector = models.DeleteVectors(vector=[VECTOR_NAME], filter=condition)
        marks = models.DeletePayload(keys=[PAYLOAD_KEY], filter=condition)
        self.connection.call(
            "batch_update_points",
            update_operations=[
                models.DeleteVectorsOperation(delete_vectors=vector),
                models.DeletePayloadOperation(delete_payload=marks),
            ],
        )
