"""A lexical store in PostgreSQL tables."""

from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING

from llama_index_hybrid_rerank.analysis import Analyzer
from llama_index_hybrid_rerank.stores.remote.postgres.layout import Tables
from llama_index_hybrid_rerank.stores.remote.store import RemoteStore
from llama_index_hybrid_rerank.stores.settings import RequestedSettings
from llama_index_hybrid_rerank.support.extras import require

if TYPE_CHECKING:
    from sqlalchemy import URL, Engine


class PostgresBM25Store(RemoteStore):
    """BM25 over our analyzer's terms, scored inside PostgreSQL. It needs no extension.

    Any number of processes can share the store. A write is one transaction, a search sees one
    snapshot, and the scores are those of `BM25Store`.

    Args:
        url_or_engine: A `postgresql://` URL, or a synchronous SQLAlchemy engine on psycopg2.
        table_name: Names the store's tables, which the first `add` creates. Their names start
            with `bm25_`, so it can be the `table_name` of a `PGVectorStore` too.
        schema_name: The tables' schema, which is created if it is missing.
        language, analyzer, k1, b, metadata_keys, metadata_weights: As for `BM25Store`. They are
            stored with the tables, and omitted ones are read from there.

    Example:
        >>> store = PostgresBM25Store("postgresql://app@db/rag", table_name="docs", language="pt")
        >>> store.add(nodes)
        >>> store.search("multa por rescisão", top_k=5)
    """

    def __init__(
        self,
        url_or_engine: "str | URL | Engine",
        *,
        table_name: str = "llamaindex",
        schema_name: str = "public",
        language: str | None = None,
        analyzer: Analyzer | None = None,
        k1: float | None = None,
        b: float | None = None,
        metadata_keys: Sequence[str] | None = None,
        metadata_weights: Mapping[str, float] | None = None,
    ) -> None:
        require("sqlalchemy", extra="postgres")
        from llama_index_hybrid_rerank.stores.remote.postgres.tables import PostgresTables

        tables = Tables.named(schema_name, table_name)
        self.table_name = table_name
        self.schema_name = schema_name
        request = RequestedSettings(
            language=language,
            analyzer=analyzer,
            k1=k1,
            b=b,
            metadata_keys=metadata_keys,
            metadata_weights=metadata_weights,
        )
        self._tables = PostgresTables(url_or_engine, tables, lambda: self.settings.scoring)
        try:
            super().__init__(self._tables, request)
        except BaseException:
            self.close()
            raise

    def iter_ids(self) -> Iterator[str]:
        self._reload()
        if self._exists:
            yield from self._tables.ids()

    def close(self) -> None:
        """Close the connections that were made from a URL. An engine that was passed stays open."""
        self._tables.close()
