"""A lexical store in an OpenSearch index."""

import inspect
import re
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from llama_index_hybrid_rerank.analysis import Analyzer
from llama_index_hybrid_rerank.errors import ConfigurationError
from llama_index_hybrid_rerank.stores.remote.store import RemoteStore
from llama_index_hybrid_rerank.stores.settings import RequestedSettings
from llama_index_hybrid_rerank.support.extras import require

if TYPE_CHECKING:
    from opensearchpy import OpenSearch

# OpenSearch's rule. It also keeps a name from being read as a pattern over other indexes.
_INDEX_NAME = re.compile(r'[^\s\\/*?"<>|,#:_+-][^\s\\/*?"<>|,#:]*')


class OpenSearchBM25Store(RemoteStore):
    """BM25 over our analyzer's terms, in an index that many processes can write.

    A write is searchable when its call returns. A search uses statistics from all shards, and
    raises rather than answer from some of them. Amazon OpenSearch Serverless is refused.

    Args:
        client: A synchronous `OpenSearch` client. Its timeout and retries apply.
        index_name: An index of this store's own, which the first `add` creates, or an alias of one.
        language, analyzer, k1, b, metadata_keys, metadata_weights: As for `BM25Store`. They are
            stored with the index, and omitted ones are read from it.
        index_settings: OpenSearch's settings for a new index, such as `number_of_shards`.

    Example:
        >>> client = OpenSearch("http://localhost:9200", timeout=5)
        >>> store = OpenSearchBM25Store(client=client, index_name="contracts", language="pt")
        >>> store.add(nodes)
        >>> store.search("multa por rescisão", top_k=5)
    """

    def __init__(
        self,
        *,
        client: "OpenSearch",
        index_name: str,
        language: str | None = None,
        analyzer: Analyzer | None = None,
        k1: float | None = None,
        b: float | None = None,
        metadata_keys: Sequence[str] | None = None,
        metadata_weights: Mapping[str, float] | None = None,
        index_settings: Mapping[str, Any] | None = None,
    ) -> None:
        require("opensearchpy", extra="opensearch")
        from llama_index_hybrid_rerank.stores.remote.opensearch.index import OpenSearchIndex

        if not hasattr(client, "indices") or inspect.iscoroutinefunction(client.close):
            raise ConfigurationError(
                f"client must be a synchronous OpenSearch client, not {type(client).__name__}; "
                "it serves the async methods too"
            )
        if not isinstance(index_name, str) or not _INDEX_NAME.fullmatch(index_name):
            raise ConfigurationError(f"index_name must name one index, not {index_name!r}")
        if not isinstance(index_settings, Mapping | None):
            raise ConfigurationError("index_settings must be a mapping of OpenSearch's settings")
        self.client = client
        self.index_name = index_name
        request = RequestedSettings(
            language=language,
            analyzer=analyzer,
            k1=k1,
            b=b,
            metadata_keys=metadata_keys,
            metadata_weights=metadata_weights,
        )
        super().__init__(OpenSearchIndex(client, index_name, dict(index_settings or {})), request)
