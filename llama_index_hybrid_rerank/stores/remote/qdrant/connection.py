"""Calls on one Qdrant collection: one at a time in local mode, and with our errors."""

from collections.abc import Iterator
from contextlib import nullcontext
from dataclasses import dataclass
from typing import Any

import grpc  # type: ignore[import-untyped]
from qdrant_client import QdrantClient, models
from qdrant_client.http.exceptions import ResponseHandlingException, UnexpectedResponse

from llama_index_hybrid_rerank.compat.node_layout import CONTENT_KEY, TYPE_KEY
from llama_index_hybrid_rerank.compat.qdrant import client_lock
from llama_index_hybrid_rerank.errors import StoreError
from llama_index_hybrid_rerank.stores.remote.qdrant.layout import AVERAGE_KEY, VECTOR_NAME
from llama_index_hybrid_rerank.stores.remote.server import (
    PAGE_NODES,
    SETTINGS_KEY,
    ServerHit,
    ServerUnavailableError,
    StoreClearedError,
)

RECORD_KEYS = [CONTENT_KEY, TYPE_KEY]


@dataclass(frozen=True)
class Description:
    """What a collection's configuration says."""

    settings: str | None
    average_length: float  # the one in the stored weights; 0 before there are any
    dense_names: list[str]
    sparse: dict[str, models.SparseVectorParams]
    indexed_paths: frozenset[str]

    @property
    def shared(self) -> bool:
        """Whether the points belong to another store."""
        return bool(self.dense_names or self.sparse.keys() - {VECTOR_NAME})


class Connection:
    def __init__(self, client: QdrantClient, collection: str) -> None:
        self.name = f"Qdrant collection {collection!r}"
        self.lock = client_lock(client)
        self.is_local = not isinstance(self.lock, nullcontext)
        self._client = client
        self._collection = collection
        self._description: Description | None = None

    @property
    def description(self) -> Description:
        """As last read."""
        if self._description is None:
            raise StoreError(f"{self.name} does not exist")
        return self._description

    def describe(self) -> Description | None:
        """Read the configuration. None if there is no collection."""
        try:
            info = self.call("get_collection")
        except StoreError as error:
            if _is_missing(error.__cause__):
                return None
            raise
        metadata, vectors = info.config.metadata or {}, info.config.params.vectors
        self._description = Description(
            settings=metadata.get(SETTINGS_KEY),
            average_length=float(metadata.get(AVERAGE_KEY, 0.0)),
            dense_names=[""] if isinstance(vectors, models.VectorParams) else list(vectors or ()),
            sparse=dict(info.config.params.sparse_vectors or {}),
            indexed_paths=frozenset(info.payload_schema),
        )
        return self._description

    def call(self, method: str, **arguments: Any) -> Any:
        try:
            with self.lock:
                return getattr(self._client, method)(collection_name=self._collection, **arguments)
        except Exception as error:  # REST, gRPC and local mode share no base class
            if _is_unavailable(error):
                cause = getattr(error, "source", error)
                raise ServerUnavailableError(f"{self.name} did not answer: {cause!r}") from error
            raise StoreError(f"{self.name} failed in {method}: {error}") from error

    def read(self, method: str, **arguments: Any) -> Any:
        """A call that expects our vector, which goes when the dense store drops the collection."""
        try:
            return self.call(method, **arguments)
        except StoreError as error:
            if not isinstance(error, ServerUnavailableError) and self.description.shared:
                now = self.describe()
                if now is None or now.settings is None:
                    raise StoreClearedError(f"{self.name} was cleared") from error
            raise

    def page(self, condition: models.Filter, offset: Any) -> tuple[list[ServerHit], Any]:
        """One page of points, and the offset of the next or None."""
        points, offset = self.read(
            "scroll",
            scroll_filter=condition,
            offset=offset,
            limit=PAGE_NODES,
            with_payload=RECORD_KEYS,
        )
        return [ServerHit(point.id, point.payload or {}) for point in points], offset

    def pages(self, condition: models.Filter) -> Iterator[list[ServerHit]]:
        hits, offset = self.page(condition, None)
        yield hits
        while offset is not None:
            hits, offset = self.page(condition, offset)
            yield hits

    def query(self, **arguments: Any) -> list[ServerHit]:
        response = self.read("query_points", with_payload=RECORD_KEYS, **arguments)
        return [ServerHit(point.id, point.payload or {}, point.score) for point in response.points]


def _is_missing(error: BaseException | None) -> bool:
    if isinstance(error, UnexpectedResponse):
        # A proxy's 404 for a wrong path must not read as an empty store.
        return error.status_code == 404 and b"collection" in error.content.lower()
    if isinstance(error, grpc.RpcError):
        return bool(error.code() == grpc.StatusCode.NOT_FOUND)
    return isinstance(error, ValueError) and "not found" in str(error)


def _is_unavailable(error: Exception) -> bool:
    if isinstance(error, UnexpectedResponse):
        return error.status_code in (502, 503, 504)
    if isinstance(error, grpc.RpcError):
        return error.code() in (grpc.StatusCode.UNAVAILABLE, grpc.StatusCode.DEADLINE_EXCEEDED)
    return isinstance(error, ResponseHandlingException)
