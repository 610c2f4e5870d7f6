"""Making a store's place in Qdrant: the collection, our vector, its indexes and the settings."""

from qdrant_client import models

from llama_index_hybrid_rerank.errors import StoreError
from llama_index_hybrid_rerank.stores.remote.qdrant.connection import Connection
from llama_index_hybrid_rerank.stores.remote.qdrant.layout import PAYLOAD_INDEXES, VECTOR_NAME
from llama_index_hybrid_rerank.stores.remote.server import (
    SETTINGS_KEY,
    ServerUnavailableError,
    StoredSettings,
)


def create_store(connection: Connection, settings: StoredSettings) -> None:
    """Each step can be repeated, so an interrupted or concurrent creation does no harm."""
    metadata = {SETTINGS_KEY: settings.model_dump_json()}
    with connection.lock:
        if connection.describe() is None:
            _create_collection(connection, metadata)
        if VECTOR_NAME not in connection.description.sparse:
            _add_vector(connection)
        # Before the settings, which tell readers to begin: strict mode would refuse their filters.
        ensure_payload_indexes(connection)
        connection.describe()
        if connection.description.settings is None:
            connection.call("update_collection", metadata=metadata)
            connection.describe()
    if connection.description.settings is None:
        raise StoreError(f"{connection.name} did not keep the settings; that needs Qdrant 1.16")


def ensure_payload_indexes(connection: Connection) -> None:
    if connection.is_local:  # it has no payload indexes, and warns when asked for one
        return
    for path, kind in PAYLOAD_INDEXES.items():
        if connection.description.indexes.get(path) != kind:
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
