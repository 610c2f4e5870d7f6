"""The requests that a store sends to Qdrant, for a collection of its own or a shared one."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any

from qdrant_client import QdrantClient, models

from llama_index_hybrid_rerank.errors import ConfigurationError, StoreError
from llama_index_hybrid_rerank.stores.remote.facet_filters import FacetSyntax
from llama_index_hybrid_rerank.stores.remote.qdrant.connection import RECORD_KEYS, Connection
from llama_index_hybrid_rerank.stores.remote.qdrant.layout import (
    PAYLOAD_INDEXES,
    PAYLOAD_KEY,
    VECTOR_NAME,
    payload,
    point_id,
    query_vector,
)
from llama_index_hybrid_rerank.stores.remote.qdrant.syntax import (
    INDEXED,
    SYNTAX,
    among,
    every,
    unchanged,
)
from llama_index_hybrid_rerank.stores.remote.qdrant.weights import Weights, vector_of
from llama_index_hybrid_rerank.stores.remote.server import (
    SETTINGS_KEY,
    Indexer,
    Key,
    ServerEntry,
    ServerHit,
    ServerUnavailableError,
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
        _create_store(self.connection, settings)

    def write(self, entries: Sequence[ServerEntry], indexer: Indexer) -> None:
        _ensure_payload_indexes(self.connection)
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
        removed = 0
        for keys in pages:
            self._remove(among(keys))
            removed += len(keys)
        # With none found, the dense store has probably just deleted the points.
        self._weights.settle(indexer, removed=max(removed, 1))

    def clear(self) -> None:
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

    def fetch(self, node_ids: Sequence[str]) -> list[ServerHit]:
        keys = list(dict.fromkeys(map(self._key, node_ids)))
        points = self.connection.read(
            "retrieve", ids=keys, with_payload=[*RECORD_KEYS, PAYLOAD_KEY]
        )
        return [
            ServerHit(point.id, point.payload) for point in points if PAYLOAD_KEY in point.payload
        ]

    def scan(self, condition: models.Filter | None) -> Iterator[list[ServerHit]]:
        return self.connection.pages(every(INDEXED, condition))

    def best(
        self,
        terms: Mapping[str, int],
        condition: models.Filter | None,
        limit: int,
        skip: Sequence[Key],
    ) -> list[ServerHit]:
        if skip:
            condition = every(condition, SYNTAX.none_of([among(skip)]))
        return self.connection.query(
            query=query_vector(terms), using=VECTOR_NAME, query_filter=condition, limit=limit
        )

    def _key(self, node_id: str) -> Key:
        return point_id(node_id, shared=self.connection.description.shared)

    def _require_points(self, entries: Sequence[ServerEntry]) -> None:
        missing: list[str] = []
        for batch in in_requests(entries):
            keys = [self._key(entry.node_id) for entry in batch]
            found = {p.id for p in self.connection.call("retrieve", ids=keys, with_payload=False)}
            missing += [e.node_id for e, key in zip(batch, keys, strict=True) if key not in found]
        if missing:
            raise StoreError(
                f"{self.name} belongs to a dense store, which lacks {len(missing)} of these nodes, "
                f"such as {missing[0]!r}. Add them there first, as HybridVectorStore does, or give "
                "this store a collection of its own."
            )

    def _index_points(self, indexer: Indexer, *, again: bool) -> int:
        """Index points from their own payload: those that we hold, or those that we do not."""
        _ensure_payload_indexes(self.connection)
        pending = INDEXED if again else SYNTAX.none_of([INDEXED])
        done, offset = 0, None
        while True:
            with self.connection.lock:
                hits, offset = self.connection.page(pending, offset)
                keyed = {hit.key: indexer.entry(hit.node) for hit in hits}
                if keyed:
                    average = self._weights.average_for([*keyed.values()], indexer)
                    self._attach(keyed, indexer, average, unchanged if again else lambda _: pending)
            done += len(keyed)
            if offset is None:
                self._weights.settle(indexer)
                return done

    def _attach(
        self,
        entries: Mapping[Key, ServerEntry],
        indexer: Indexer,
        average: float,
        only: Callable[[Iterable[ServerEntry]], models.Filter] | None = None,
    ) -> None:
        """Put our vector and payload on existing points.

        `only` skips points that another writer has changed since they were read. The payload goes
        last because it marks a point as done.
        """
        vectors = [
            models.PointVectors(id=key, vector=vector_of(entry, indexer, average))
            for key, entry in entries.items()
        ]
        guard = only(entries.values()) if only else None
        update = models.UpdateVectors(points=vectors, update_filter=guard)
        operations: list[Any] = [models.UpdateVectorsOperation(update_vectors=update)]
        for key, entry in entries.items():
            target: dict[str, Any] = {"points": [key]}
            # Local mode reads every point for a filter, and its lock already keeps writers out.
            if only is not None and not self.connection.is_local:
                target = {"filter": every(among([key]), only([entry]))}
            change = models.SetPayload(payload=payload(entry), **target)
            operations.append(models.SetPayloadOperation(set_payload=change))
        self.connection.call("batch_update_points", update_operations=operations)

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


def _create_store(connection: Connection, settings: StoredSettings) -> None:
    """Each step can be repeated, so an interrupted or concurrent creation does no harm."""
    metadata = {SETTINGS_KEY: settings.model_dump_json()}
    with connection.lock:
        if connection.describe() is None:
            _create_collection(connection, metadata)
        if VECTOR_NAME not in connection.description.sparse:
            _add_vector(connection)
        if connection.description.settings is None:
            connection.call("update_collection", metadata=metadata)
            connection.describe()
    if connection.description.settings is None:
        raise StoreError(f"{connection.name} did not keep the settings; that needs Qdrant 1.16")


def _ensure_payload_indexes(connection: Connection) -> None:
    if connection.is_local:  # it has no payload indexes, and warns when asked for one
        return
    for path, kind in PAYLOAD_INDEXES.items():
        if path not in connection.description.indexed_paths:
            connection.call("create_payload_index", field_name=path, field_schema=kind)


def _create_collection(connection: Connection, metadata: dict[str, str]) -> None:
    try:
        connection.call(
            "create_collection",
            vectors_config={},
            sparse_vectors_config={
                VECTOR_NAME: models.SparseVectorParams(modifier=models.Modifier.IDF)
            },
            metadata=metadata,
        )
    except StoreError as error:
        if "already exists" not in str(error):
            raise
    connection.describe()


def _add_vector(connection: Connection) -> None:
    sparse = models.SparseVectorConfig(modifier=models.Modifier.IDF)
    try:
        connection.call(
            "create_vector_name",
            vector_name=VECTOR_NAME,
            vector_name_config=models.SparseVectorNameConfig(sparse=sparse),
        )
    except ServerUnavailableError:
        raise
    except StoreError as error:
        if "already exists" not in str(error):
            raise StoreError(
                f"{error}. Adding a vector to an existing collection needs Qdrant 1.18; on an "
                "older server give this store a collection of its own."
            ) from error
    connection.describe()
