"""`MilvusVectorStore`, with its traps taken out.

Left alone, it may miss what other clients have just written, pastes ids and filter values into
its expressions, cannot list its rows, and drops the collection to clear it.
"""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from llama_index.core.schema import BaseNode
from llama_index.core.utils import iter_batch
from llama_index.core.vector_stores.types import (
    MetadataFilters,
    VectorStoreQuery,
    VectorStoreQueryMode,
    VectorStoreQueryResult,
)

from llama_index_hybrid_rerank.compat.node_layout import CONTENT_KEY, TYPE_KEY
from llama_index_hybrid_rerank.filters.ids import required_ids
from llama_index_hybrid_rerank.filters.meaning import DOCUMENT_ID_KEYS
from llama_index_hybrid_rerank.filters.pushdown import push_down
from llama_index_hybrid_rerank.index.backends import fields
from llama_index_hybrid_rerank.index.backends.base import lives_on_a_server
from llama_index_hybrid_rerank.index.backends.milvus_filters import (
    DYNAMIC,
    MilvusDialect,
    among,
    literal,
)
from llama_index_hybrid_rerank.index.backends.rows import Row, RowBackend
from llama_index_hybrid_rerank.support.forks import cached_property

_PAGE_SIZE = 8_192  # a request returns 16,384 rows at most
_CURRENT = "Strong"  # the store's default, "Session", waits only for this client's own writes
_WRITTEN_FOR_EVERY_NODE = (CONTENT_KEY, TYPE_KEY, *DOCUMENT_ID_KEYS)


@dataclass(frozen=True)
class _Layout:
    key: str
    scalars: dict[str, Mapping[str, Any]]
    vectors: list[str]
    is_dynamic: bool
    identity: tuple[object, ...]

    @property
    def output(self) -> list[str]:
        return [*self.scalars, DYNAMIC] if self.is_dynamic else list(self.scalars)

    @property
    def document_field(self) -> str | None:
        """One that the store fills, which it does not do for a `doc_id_field` of another name."""
        typed = (key for key in DOCUMENT_ID_KEYS if key in self.scalars)
        return next(typed, "ref_doc_id" if self.is_dynamic else None)

    def has_id(self, node_ids: Sequence[str]) -> str:
        if self.scalars[self.key]["type"].name == "VARCHAR":
            return among(self.key, filter(fields.is_sendable, node_ids))
        return among(self.key, [int(key) for key in node_ids if re.fullmatch(r"-?\d{1,19}", key)])


class MilvusBackend(RowBackend):
    @property
    def name(self) -> str:
        # The store does not keep its address, and Milvus Lite's port changes with each start.
        return ":".join(map(str, ("milvus", self.store.collection_name, *self._layout.identity)))

    @cached_property
    def gives_distances(self) -> bool:
        """The index decides: a store over an existing collection may name another metric."""
        client, collection = self.store.client, self.store.collection_name
        names = client.list_indexes(collection, field_name=self.store.embedding_field)
        index = client.describe_index(collection, names[0]) if names else {}
        return index.get("metric_type", self.store.similarity_metric) not in ("IP", "COSINE")

    def add(self, nodes: Sequence[BaseNode], **kwargs: Any) -> list[str]:
        new, typed = fields.latest(nodes), {*self._layout.scalars, *_WRITTEN_FOR_EVERY_NODE}
        # Milvus Lite's upsert keeps a dynamic field that the new row lacks.
        narrower = [
            row.node_id
            for row in self.rows(list(new))
            if row.payload.keys() - typed - new[row.node_id].metadata.keys()
        ]
        self.delete_nodes(narrower, **kwargs)
        self.store.model_copy(update={"upsert_mode": True}).add(list(new.values()), **kwargs)
        return [node.node_id for node in nodes]

    def delete(self, ref_doc_id: str, **kwargs: Any) -> None:
        self._delete(among(self.store.doc_id_field, [ref_doc_id]), kwargs)

    def delete_nodes(self, node_ids: list[str], **kwargs: Any) -> None:
        for batch in iter_batch(node_ids, _PAGE_SIZE):
            self._delete(self._layout.has_id(batch), kwargs)

    def clear(self) -> None:
        self._delete(f"not ({self._layout.has_id([])})", {})

    def query(self, query: VectorStoreQuery, **kwargs: Any) -> VectorStoreQueryResult:
        store = self.store
        if (pushed := self._expression(query.filters)) is None:
            return fields.result_of([], [])
        tests = [pushed, kwargs.pop("string_expr", "")]
        documents, node_ids = required_ids(query.filters)
        if documents is not None and (name := self._layout.document_field):
            tests.append(among(name, fields.sendable(documents)))
        if node_ids is not None:
            tests.append(self._layout.has_id(node_ids))
        if query.mode != VectorStoreQueryMode.DEFAULT or "milvus_scalar_filters" in kwargs:
            result = store.query(replace(query, filters=None), string_expr=_all(tests), **kwargs)
            return fields.read_again(self, result)
        if query.doc_ids:
            tests.append(among(store.doc_id_field, query.doc_ids))
        if query.node_ids:
            tests.append(self._layout.has_id(query.node_ids))
        hits = self._read(
            lambda: store.client.search(
                store.collection_name,
                data=[query.query_embedding],
                filter=_all(tests),
                limit=query.similarity_top_k,
                output_fields=self._layout.output,
                search_params=kwargs.get("milvus_search_config", store.search_config),
                anns_field=store.embedding_field,
                partition_names=kwargs.get("milvus_partition_names"),
                consistency_level=_CURRENT,
            )[0]
        )
        key = self._layout.key
        nodes = [self.node_of(self._row({**hit["entity"], key: hit[key]})) for hit in hits]
        return fields.result_of(nodes, (hit["distance"] for hit in hits))

    def rows(self, node_ids: Sequence[str]) -> Iterator[Row]:
        for batch in iter_batch(dict.fromkeys(node_ids), _PAGE_SIZE):
            yield from map(self._row, self._get(self._layout.has_id(batch)))

    def all_rows(self, filters: MetadataFilters | None = None) -> Iterator[Row]:
        if not self.store.client.has_collection(self.store.collection_name):
            return
        self._layout = self._described()  # it may have gained a field
        if (pushed := self._expression(filters)) is None:
            return
        # One request for a small collection: on Milvus Lite every iterator logs a warning.
        if len(first := self._get(pushed, limit=_PAGE_SIZE)) < _PAGE_SIZE:
            yield from map(self._row, first)
        else:
            del first
            yield from map(self._row, self._pages(pushed))

    def node_of(self, row: Row) -> BaseNode:
        node = super().node_of(row._replace(payload=self._as_written(row.payload)))
        shown = self.store.output_fields
        if shown and (CONTENT_KEY in shown or "*" in shown):
            return node
        if shown or CONTENT_KEY not in row.payload:  # the store would show a model no other field
            hidden = set(node.metadata).difference(shown, node.excluded_llm_metadata_keys)
            node.excluded_llm_metadata_keys += sorted(hidden)
        return node

    def check_copyable(self) -> None:
        raise lives_on_a_server(self.store)

    @cached_property
    def _layout(self) -> _Layout:
        return self._described()

    def _described(self) -> _Layout:
        facts = self.store.client.describe_collection(self.store.collection_name)
        named = {field["name"]: field for field in facts["fields"] if field["name"] != DYNAMIC}
        vectors = [name for name, field in named.items() if "VECTOR" in field["type"].name]
        return _Layout(
            key=next(name for name, field in named.items() if field.get("is_primary")),
            scalars={name: field for name, field in named.items() if name not in vectors},
            vectors=vectors,
            is_dynamic=facts["enable_dynamic_field"],
            identity=(facts.get("collection_id"), facts.get("created_timestamp")),
        )

    @property
    def _reserved(self) -> list[str]:
        """Fields that take the place of metadata with the same key."""
        return [self._layout.key, self.store.text_key, *self._layout.vectors]

    def _expression(self, filters: MetadataFilters | None) -> str | None:
        """Empty if every row may pass, and None if none does."""
        if filters is None:
            return ""
        layout = self._layout
        dialect = MilvusDialect(layout.scalars, dynamic=layout.is_dynamic, reserved=self._reserved)
        pushed = push_down(filters, dialect)
        return pushed if isinstance(pushed, str) else "" if pushed else None

    def _get(self, expression: str, **options: Any) -> Sequence[Any]:
        return self._read(
            lambda: self.store.client.query(
                self.store.collection_name,
                filter=expression,
                output_fields=self._layout.output,
                consistency_level=_CURRENT,
                **options,
            )
        )

    def _pages(self, expression: str) -> Iterator[Any]:
        key = self._layout.key
        after: str | None = ""
        while after is not None:
            pages = self.store.client.query_iterator(
                self.store.collection_name,
                batch_size=_PAGE_SIZE,
                filter=_all([expression, after]),
                output_fields=self._layout.output,
                consistency_level=_CURRENT,
            )
            after = None
            try:
                while after is None and (page := pages.next()):
                    last = page[-1][key]
                    # The iterator would paste this id into its next request unescaped.
                    if isinstance(last, str) and literal(last) != f'"{last}"':
                        after = f"{key} > {literal(last)}"
                    yield from page
            finally:
                pages.close()

    def _read(self, request: Callable[[], Sequence[Any]]) -> Sequence[Any]:
        try:
            return request()
        except Exception:
            client, collection = self.store.client, self.store.collection_name
            if not client.has_collection(collection):
                return []  # the store's own `clear` has dropped it
            if client.get_load_state(collection)["state"].name != "NotLoad":
                raise
        client.load_collection(collection)  # Milvus Lite opens a file with none loaded
        return request()

    def _delete(self, expression: str, kwargs: Mapping[str, Any]) -> None:
        self.store.client.delete(
            self.store.collection_name,
            filter=expression,
            partition_name=kwargs.get("milvus_partition_name"),
            consistency_level=_CURRENT,
        )

    def _row(self, record: Mapping[str, Any]) -> Row:
        payload = {key: value for key, value in record.items() if value is not None}
        node_id = str(payload.pop(self._layout.key))
        text = payload.pop(self.store.text_key, None)
        return Row(node_id, payload, text)

    def _as_written(self, payload: Mapping[str, Any]) -> dict[str, Any]:
        """With the metadata that a field has displaced, or has rounded to 32 bits."""
        written = fields.written_metadata(payload)
        kept = {key: written[key] for key in self._reserved if key in written}
        for key, field in self._layout.scalars.items():
            value = written.get(key)
            is_rounded = field["type"].name == "FLOAT" and isinstance(value, int | float)
            if is_rounded and float(np.float32(value)) == payload.get(key):
                kept[key] = value
        return {**payload, **kept}


def _all(tests: Sequence[str | None]) -> str:
    return " and ".join(f"({test})" for test in tests if test)
