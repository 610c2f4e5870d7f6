"""The requests that a store sends to OpenSearch."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from itertools import islice
from typing import Any

from opensearchpy import OpenSearch, exceptions
from opensearchpy.helpers import streaming_bulk

from llama_index_hybrid_rerank.compat.opensearch import renew_after_fork
from llama_index_hybrid_rerank.errors import ConfigurationError, InputError, StoreError
from llama_index_hybrid_rerank.stores.remote.facet_filters import FacetSyntax
from llama_index_hybrid_rerank.stores.remote.facets import digest
from llama_index_hybrid_rerank.stores.remote.opensearch.layout import (
    KEY_FIELD,
    RECORD_FIELD,
    TERMS_FIELD,
    document,
    index_definition,
    indexed_term,
)
from llama_index_hybrid_rerank.stores.remote.opensearch.syntax import (
    OpenSearchSyntax,
    Query,
    document_key,
)
from llama_index_hybrid_rerank.stores.remote.server import (
    PAGE_NODES,
    SETTINGS_KEY,
    Indexer,
    Key,
    ServerEntry,
    ServerHit,
    ServerUnavailableError,
    StoredSettings,
)

_BULK_BYTES = 5_000_000
_FAILURES_SHOWN = 10
_RETRIES_WHEN_BUSY = 3
_NOT_FOUND, _CONFLICT = 404, 409
_UNAVAILABLE = (502, 503, 504)


class BulkWriteError(StoreError):
    """Some nodes were refused, and the others were written. `failures` maps each id to why."""

    def __init__(self, message: str, failures: Mapping[str, str] | None = None) -> None:
        self.failures = dict(failures or {})
        shown = [f"{key!r}: {why}" for key, why in islice(self.failures.items(), _FAILURES_SHOWN)]
        if len(self.failures) > len(shown):
            shown.append("the rest are in this error's `failures`")
        super().__init__(f"{message}: {'; '.join(shown)}" if shown else message)


class OpenSearchIndex:
    def __init__(self, client: OpenSearch, index: str, index_settings: Mapping[str, Any]) -> None:
        self.name = f"OpenSearch index {index!r}"
        self.syntax: FacetSyntax[Query] = OpenSearchSyntax()
        self._client = client
        self._index = index
        self._index_settings = index_settings
        self._server_checked = False
        renew_after_fork(client)

    def read_settings(self) -> str | None:
        with self._requests():
            indexes = self._mappings()
            if not self._server_checked:
                self._refuse_serverless()
                self._server_checked = True
        if not indexes:
            return None
        if len(indexes) > 1:
            raise ConfigurationError(f"{self.name} is an alias of {len(indexes)} indexes, not one")
        [index] = indexes.values()
        settings: str | None = index["mappings"].get("_meta", {}).get(SETTINGS_KEY)
        if settings is None:
            raise ConfigurationError(
                f"{self.name} exists but is not an OpenSearchBM25Store. Name a new index."
            )
        return settings

    def create(self, settings: StoredSettings) -> None:
        definition = index_definition(settings, self._index_settings)
        with self._requests():
            try:
                self._client.indices.create(index=self._index, body=definition)
            except exceptions.RequestError as error:
                if error.error != "resource_already_exists_exception":
                    raise

    def write(self, entries: Sequence[ServerEntry], indexer: Indexer) -> None:
        node_ids = {document_key(entry.node_id): entry.node_id for entry in entries}
        failures = self._bulk(
            {"_id": key, "_source": document(entry)}
            for key, entry in zip(node_ids, entries, strict=True)
        )
        if failures:
            raise BulkWriteError(
                f"{self.name} refused {len(failures)} of {len(entries)} nodes",
                {node_ids[key]: reason for key, reason in failures.items()},
            )

    def remove(self, pages: Iterator[list[Key]], indexer: Indexer) -> None:
        self._delete(key for page in pages for key in page)

    def clear(self) -> None:
        # In pages: one delete-by-query over a large index would outlast the client's timeout.
        self._delete(row["_id"] for page in self._pages(None, _source=False) for row in page)

    def rebuild(self, indexer: Indexer) -> None:
        pages = self._pages(None, _source=[RECORD_FIELD], seq_no_primary_term=True)
        # The sequence number keeps a stale copy from overwriting what another writer just did.
        actions = (
            {
                "_id": row["_id"],
                "if_seq_no": row["_seq_no"],
                "if_primary_term": row["_primary_term"],
                "_source": document(indexer.entry(_hit(row).node)),
            }
            for page in pages
            for row in page
        )
        self._raise_if_any(self._bulk(actions, harmless=_CONFLICT), "rewrite")
        meta = {SETTINGS_KEY: indexer.settings.model_dump_json()}
        with self._requests():
            self._client.indices.put_mapping(index=self._index, body={"_meta": meta})

    def count(self) -> int:
        return int(self._search({"size": 0, "track_total_hits": True})["total"]["value"])

    def mean_length(self) -> float:
        """That of one shard, which is asked through a document that is not stored."""
        body = {"doc": {TERMS_FIELD: "a"}, "fields": [TERMS_FIELD], "field_statistics": True}
        with self._requests():
            fields = self._client.termvectors(index=self._index, body=body).get("term_vectors", {})
        totals = fields.get(TERMS_FIELD, {}).get("field_statistics", {})
        return float(max(totals.get("sum_ttf", 0), 0) / max(totals.get("doc_count", 0), 1))

    def fetch(self, node_ids: Sequence[str]) -> list[ServerHit]:
        keys = [document_key(node_id) for node_id in node_ids]
        body = {"query": {"ids": {"values": keys}}, "size": len(keys), "_source": [RECORD_FIELD]}
        return [_hit(row) for row in self._search(body)["hits"]]

    def scan(self, condition: Query | None) -> Iterator[list[ServerHit]]:
        for page in self._pages(condition, _source=[RECORD_FIELD]):
            yield [_hit(row) for row in page]

    def best(
        self, terms: Mapping[str, int], condition: Query | None, limit: int, skip: Sequence[Key]
    ) -> list[ServerHit]:
        indexed = {indexed_term(term): count for term, count in terms.items()}
        query = {
            # A term query takes its value as it is: there is no syntax to escape.
            "should": [
                {"term": {TERMS_FIELD: {"value": term, "boost": count}}}
                for term, count in indexed.items()
            ],
            "minimum_should_match": 1,
            "filter": [] if condition is None else [condition],
            "must_not": [{"ids": {"values": list(skip)}}] if skip else [],
        }
        found = self._search(
            {"query": {"bool": query}, "size": limit, "_source": [RECORD_FIELD]},
            search_type="dfs_query_then_fetch",
            # Replicas score a little differently, so one question keeps to the same ones.
            preference=digest(*indexed),
        )
        return [_hit(row) for row in found["hits"]]

    def _mappings(self) -> Any:
        try:
            return self._client.indices.get_mapping(index=self._index, ignore_unavailable=True)
        except exceptions.NotFoundError as error:
            if "index_not_found_exception" not in str(error.info):
                raise
            return {}

    def _refuse_serverless(self) -> None:
        """Deletes search for their nodes, so without a refresh they would miss recent ones."""
        try:
            self._client.indices.refresh(index=self._index, ignore_unavailable=True)
        except exceptions.NotFoundError as error:
            raise ConfigurationError(
                f"The server of {self.name} answers 404 to _refresh, as Amazon OpenSearch "
                "Serverless does. Without it a delete could silently miss a node that was just "
                "added. Use a managed domain or a cluster of your own, or another lexical store."
            ) from error
        except exceptions.TransportError as error:
            # Any other refusal is left to the writes: a reader needs no right to refresh.
            if isinstance(error, exceptions.ConnectionError) or error.status_code in _UNAVAILABLE:
                raise

    def _pages(self, condition: Query | None, **options: Any) -> Iterator[list[dict[str, Any]]]:
        query = {"bool": {"filter": [] if condition is None else [condition]}}
        body = {"query": query, "size": PAGE_NODES, "sort": [KEY_FIELD], **options}
        while True:
            rows = self._search(body)["hits"]
            yield rows
            if len(rows) < PAGE_NODES:
                return
            body["search_after"] = rows[-1]["sort"]

    def _search(self, body: Mapping[str, Any], **parameters: Any) -> Any:
        with self._requests():
            response = self._client.search(
                index=self._index,
                body={"track_total_hits": False, **body},
                allow_partial_search_results=False,
                **parameters,
            )
        _check_complete(response, self.name)
        return response["hits"]

    def _delete(self, keys: Iterable[Key]) -> None:
        actions = ({"_op_type": "delete", "_id": key} for key in keys)
        self._raise_if_any(self._bulk(actions, harmless=_NOT_FOUND), "delete")

    def _raise_if_any(self, failures: Mapping[str, str], verb: str) -> None:
        if failures:
            raise BulkWriteError(
                f"{self.name} refused to {verb} {len(failures)} documents", failures
            )

    def _bulk(
        self, actions: Iterable[dict[str, Any]], harmless: int | None = None
    ) -> dict[str, str]:
        """Run the actions, make them visible to searches, and return why each failure failed."""
        failures: dict[str, str] = {}
        results = streaming_bulk(
            self._client,
            actions,
            index=self._index,
            chunk_size=PAGE_NODES,
            max_chunk_bytes=_BULK_BYTES,
            max_retries=_RETRIES_WHEN_BUSY,
            raise_on_error=False,
            yield_ok=False,
        )
        with self._requests():
            for _, result in results:
                [item] = result.values()
                if item["status"] != harmless:
                    failures[item["_id"]] = _reason_of(item.get("error"))
        if not failures:
            self._refresh()
        else:
            with suppress(StoreError):  # the failures say more, and likely have the same cause
                self._refresh()
        return failures

    def _refresh(self) -> None:
        with self._requests():
            failed = self._client.indices.refresh(index=self._index)["_shards"]["failed"]
        if failed:
            raise StoreError(f"{self.name} took the write, but {failed} shards did not refresh")

    @contextmanager
    def _requests(self) -> Iterator[None]:
        try:
            yield
        except exceptions.ConnectionError as error:
            raise ServerUnavailableError(f"{self.name} did not answer: {error}") from error
        except exceptions.TransportError as error:
            details = error.info.get("error") if isinstance(error.info, dict) else error.error
            reason = _reason_of(details)
            if "maxClauseCount" in str(details):
                raise InputError(
                    f"The query has more distinct terms than {self.name} accepts ({reason})"
                ) from error
            kind = ServerUnavailableError if error.status_code in _UNAVAILABLE else StoreError
            raise kind(f"{self.name} failed with status {error.status_code}: {reason}") from error
        except exceptions.OpenSearchException as error:
            raise StoreError(f"{self.name} failed: {error}") from error


def _hit(row: Mapping[str, Any]) -> ServerHit:
    return ServerHit(row["_id"], row["_source"].get(RECORD_FIELD, {}), row.get("_score") or 0.0)


def _reason_of(error: Any) -> str:
    """The innermost cause in an error of the server's."""
    if not isinstance(error, dict):
        return str(error)
    inner = error.get("caused_by") or next(iter(error.get("root_cause", [])), None)
    return _reason_of(inner) if inner else f"{error.get('type')}: {error.get('reason')}"


def _check_complete(response: Mapping[str, Any], name: str) -> None:
    """A search that lost a shard or ran out of time can still come back as 200 OK."""
    shards = response["_shards"]
    if shards["failed"] or shards["successful"] < shards["total"]:
        reasons = {_reason_of(failure.get("reason")) for failure in shards.get("failures", [])}
        raise StoreError(
            f"{name} answered from {shards['successful']} of {shards['total']} shards, so the "
            f"result was discarded: {'; '.join(sorted(reasons)) or 'no copy is available'}"
        )
    if response.get("timed_out") or response.get("terminated_early"):
        raise StoreError(f"{name} stopped the search early, so the result was discarded")
