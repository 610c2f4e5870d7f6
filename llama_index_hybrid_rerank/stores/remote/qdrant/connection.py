"""Calls on one Qdrant collection: one at a time in local mode, and with our errors."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from typing import Any

import grpc  # type: ignore[import-untyped]
from qdrant_client import QdrantClient, models
from qdrant_client.http.exceptions import ResponseHandlingException, UnexpectedResponse

from llama_index_hybrid_rerank.compat.node_layout import CONTENT_KEY, TYPE_KEY
from llama_index_hybrid_rerank.compat.qdrant import client_lock, usable_client
from llama_index_hybrid_rerank.errors import StoreError
from llama_index_hybrid_rerank.stores.remote.qdrant.layout import (
    AVERAGE_KEY,
    LENGTH_PATH,
    ORDERED_PATH,
    PAYLOAD_KEY,
    TOKENS_PATH,
    VECTOR_NAME,
)
from llama_index_hybrid_rerank.stores.remote.qdrant.points import Point
from llama_index_hybrid_rerank.stores.remote.server import (
    PAGE_NODES,
    SETTINGS_KEY,
    Key,
    ServerUnavailableError,
    StoreClearedError,
)

_RECORD_KEYS = [CONTENT_KEY, TYPE_KEY]
_RETRIES_FOR_REPLACED_POINTS = 3

PayloadPart = bool | list[str] | models.PayloadSelectorExclude


@dataclass(frozen=True)
class Description:
    """What a collection's configuration says."""

    settings: str | None
    average_length: float  # the one in the stored weights; 0 before there are any
    dense_names: list[str]
    sparse: dict[str, models.SparseVectorParams]
    indexes: dict[str, models.PayloadSchemaType]  # by path
    is_empty: bool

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
            indexes={path: index.data_type for path, index in info.payload_schema.items()},
            is_empty=info.points_count == 0,
        )
        return self._description

    def call(self, method: str, **arguments: Any) -> Any:
        try:
            with self.lock:
                client = usable_client(self._client)
                return getattr(client, method)(collection_name=self._collection, **arguments)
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
            if "Index required" in str(error):  # strict mode
                now = self.describe()
                if now is not None and now.settings is not None and not now.is_empty:
                    raise StoreError(
                        f"{error}. Any write or backfill() makes the payload indexes again."
                    ) from error
                raise StoreClearedError(f"{self.name} is still being made") from error
            if not isinstance(error, ServerUnavailableError) and self.description.shared:
                now = self.describe()
                if now is None or now.settings is None:
                    raise StoreClearedError(f"{self.name} was cleared") from error
            raise

    def update_existing(self, keys: Sequence[Key], update: Callable[[list[Key]], object]) -> int:
        """Run a repeatable update for those points that nobody deletes meanwhile, and count them.

        Qdrant refuses an update that names a missing point, even one that its filter leaves out.
        """
        left, retries = list(keys), _RETRIES_FOR_REPLACED_POINTS
        while left:
            try:
                update(left)
                break
            except StoreError as error:
                if not _names_a_missing_point(error.__cause__):
                    raise
                found = self.existing(left)
                if len(found) == len(left):  # it was deleted and written again
                    retries -= 1
                    if retries < 0:
                        raise
                left = [key for key in left if key in found]
        return len(left)

    def existing(self, keys: Sequence[Key]) -> set[Key]:
        return {point.key for point in self.retrieve(keys, False)}

    def node_payload(self, *, marks: bool = False) -> PayloadPart:
        """The part of a payload that gives the node and, with `marks`, its indexed revision."""
        if not self.description.shared:
            return [*_RECORD_KEYS, TOKENS_PATH] if marks else _RECORD_KEYS
        unread = [LENGTH_PATH, ORDERED_PATH] if marks else [PAYLOAD_KEY]
        return models.PayloadSelectorExclude(exclude=unread)

    def retrieve(self, keys: Sequence[Key], part: PayloadPart) -> list[Point]:
        return _points(self.read("retrieve", ids=list(keys), with_payload=part), part)

    def page(
        self, condition: models.Filter, offset: Any, part: PayloadPart
    ) -> tuple[list[Point], Any]:
        """One page of points, and the offset of the next or None."""
        points, offset = self.read(
            "scroll", scroll_filter=condition, offset=offset, limit=PAGE_NODES, with_payload=part
        )
        return _points(points, part), offset

    def pages(self, condition: models.Filter, part: PayloadPart) -> Iterator[list[Point]]:
        points, offset = self.page(condition, None, part)
        yield points
        while offset is not None:
            points, offset = self.page(condition, offset, part)
            yield points

    def query(self, **arguments: Any) -> list[Point]:
        part = self.node_payload()
        return _points(self.read("query_points", with_payload=part, **arguments).points, part)


def _points(found: Sequence[Any], part: PayloadPart) -> list[Point]:
    has_fields = isinstance(part, models.PayloadSelectorExclude)
    return [Point(p.id, p.payload or {}, getattr(p, "score", 0.0), has_fields) for p in found]


def _names_a_missing_point(error: BaseException | None) -> bool:
    return isinstance(error, KeyError) or "No point with id" in str(error)  # local mode; a server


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
