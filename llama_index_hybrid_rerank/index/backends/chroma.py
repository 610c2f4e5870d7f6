"""`ChromaVectorStore`, which ignores a second `add` of an id and refuses most operators."""

import inspect
import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any

from llama_index.core.schema import BaseNode, MetadataMode
from llama_index.core.utils import iter_batch
from llama_index.core.vector_stores.types import (
    FilterOperator,
    MetadataFilter,
    MetadataFilters,
    VectorStoreQuery,
    VectorStoreQueryMode,
    VectorStoreQueryResult,
)
from llama_index.core.vector_stores.utils import node_to_metadata_dict

from llama_index_hybrid_rerank.filters.ids import required_ids
from llama_index_hybrid_rerank.filters.meaning import COMPARISONS, EQUALITIES, compile_leaf
from llama_index_hybrid_rerank.filters.pushdown import Dialect, push_down
from llama_index_hybrid_rerank.index.backends import fields
from llama_index_hybrid_rerank.index.backends.base import PAGE_SIZE, lives_on_a_server
from llama_index_hybrid_rerank.index.backends.rows import Row, RowBackend

Where = dict[str, Any]

_BATCH_SIZE = 5_000  # Chroma takes 5,461 records in one write
# Its SQLite nests 1,000 conditions, and binds 32,766 values.
_MAX_TESTS, _MAX_OPERANDS = 600, 20_000
_OPPOSITES = {"$and": "$or", "$in": "$nin", "$contains": "$not_contains"}
_OPPOSITES |= {second: first for first, second in _OPPOSITES.items()}


class _ChromaDialect(Dialect[Where]):
    """For one filter. `flat` is the store's promise that it was not given lists."""

    max_parts = 100

    def __init__(self, *, flat: bool) -> None:
        self._flat = flat
        self._tests_left, self._operands_left = _MAX_TESTS, _MAX_OPERANDS

    def leaf(self, leaf: MetadataFilter, *, wide: bool) -> Where | None:
        if not fields.can_be_said(leaf, wide=wide) or leaf.key.startswith(("$", "#")):
            return None
        if any(abs(number) >= 2**53 for number in fields.numbers(leaf)):
            return None
        if leaf.operator in EQUALITIES:
            tests = self._equalities(leaf, wide=wide)
        elif leaf.operator in COMPARISONS and fields.numbers(leaf) and wide and self._flat:
            tests = _range(leaf)  # Chroma compares neither strings nor a list's items
        else:
            return None
        return self.any_of([{leaf.key: test} for test in tests]) if tests else None

    def all_of(self, parts: Sequence[Where]) -> Where:
        return parts[0] if len(parts) == 1 else {"$and": list(parts)}

    def any_of(self, parts: Sequence[Where]) -> Where:
        return parts[0] if len(parts) == 1 else {"$or": list(parts)}

    def none_of(self, parts: Sequence[Where]) -> Where | None:
        try:
            return _negated(self.any_of(parts))
        except KeyError:  # a range, whose opposite would lose the rows without the key
            return None

    def _equalities(self, leaf: MetadataFilter, *, wide: bool) -> list[Where]:
        texts, reals = fields.strings(leaf), fields.floats(leaf)
        if not wide:  # None is stored as "", and 1.5 is cut to 1 to meet an integer
            texts, reals = list(filter(None, texts)), [n for n in reals if n.is_integer()]
        kinds: list[list[Any]] = [texts, reals, fields.flags(leaf)]
        self._operands_left -= 2 * sum(map(len, kinds))
        if self._operands_left < 0:
            return []
        tests: list[Where] = [{"$in": operands} for operands in kinds if operands]
        items = [item for operands in (*kinds, fields.integers(leaf)) for item in operands]
        if len(items) <= self._tests_left:  # a list's items take a test each
            self._tests_left -= len(items)
            return tests + [{"$contains": item} for item in items]
        return tests if self._flat or not wide else []


def _range(leaf: MetadataFilter) -> list[Where]:
    (bound,) = fields.numbers(leaf)
    tests: list[Where] = [{f"${FilterOperator(leaf.operator).name.lower()}": float(bound)}]
    if bound != int(bound) and compile_leaf(leaf)(int(bound)):  # integers meet the bound cut
        tests.append({"$in": [int(bound)]})
    return tests + [{"$in": [flag]} for flag in fields.flags(leaf)]


def _negated(where: Where) -> Where:
    ((key, inner),) = where.items()
    if isinstance(inner, list):
        return {_OPPOSITES[key]: list(map(_negated, inner))}
    return {key: {_OPPOSITES[operator]: operand for operator, operand in inner.items()}}


class ChromaBackend(RowBackend):
    @property
    def name(self) -> str:
        return f"chroma:{self.store.client.id}"

    def add(self, nodes: Sequence[BaseNode], **kwargs: Any) -> list[str]:
        for batch in iter_batch(fields.latest(nodes).values(), _BATCH_SIZE):
            old = {row.node_id: row.payload for row in self.rows([n.node_id for n in batch])}
            if new := [node for node in batch if node.node_id not in old]:
                self.store.add(new, **kwargs)
            if again := [node for node in batch if node.node_id in old]:
                self.store.client.update(
                    ids=[node.node_id for node in again],
                    embeddings=[node.get_embedding() for node in again],
                    documents=[node.get_content(MetadataMode.NONE) for node in again],
                    # An update keeps each key that it does not set to None.
                    metadatas=[dict.fromkeys(old[n.node_id]) | self._payload(n) for n in again],
                )
        return [node.node_id for node in nodes]

    def delete_nodes(self, node_ids: list[str], **kwargs: Any) -> None:
        for batch in _id_batches(node_ids):
            self.store.client.delete(ids=batch)

    def clear(self) -> None:
        self.delete_nodes(self.store.client.get(include=[])["ids"])

    def query(self, query: VectorStoreQuery, **kwargs: Any) -> VectorStoreQueryResult:
        pushed = self._where(query.filters)
        if pushed is False:
            return fields.result_of([], [])
        if pushed is not True:
            given = kwargs.get("where")
            kwargs["where"] = {"$and": [given, pushed]} if given else pushed
        if query.mode == VectorStoreQueryMode.MMR or query.query_embedding is None:
            return fields.read_again(self, self.store.query(replace(query, filters=None), **kwargs))
        kwargs["where"] = kwargs.get("where") or None
        if (found := self._nearest(query, kwargs)) is None:
            return fields.result_of([], [])
        rows = _rows(*(found[part][0] for part in ("ids", "metadatas", "documents")))
        # A record that is deleted during the search comes back with nothing but its id.
        hits = [
            (self.node_of(row), math.exp(-distance))
            for row, distance in zip(rows, found["distances"][0], strict=True)
            if row.payload or row.text is not None
        ]
        return fields.result_of([node for node, _ in hits], (score for _, score in hits))

    def rows(self, node_ids: Sequence[str]) -> Iterator[Row]:
        for batch in _id_batches(node_ids):
            found = self.store.client.get(ids=batch)
            yield from _rows(found["ids"], found["metadatas"], found["documents"])

    def all_rows(self, filters: MetadataFilters | None = None) -> Iterator[Row]:
        # The ids first: pages by offset would skip a row for each that is deleted meanwhile.
        if (pushed := self._where(filters)) is not False:
            where = None if pushed is True else pushed
            node_ids = self.store.client.get(where=where, include=[])["ids"]
            # Larger replies outlive the young collections, and then stay in httpx's cycles.
            for page in iter_batch(node_ids, PAGE_SIZE):
                yield from self.rows(page)

    def node_of(self, row: Row) -> BaseNode:
        if blank := [key for key, value in row.payload.items() if value == ""]:
            written = fields.written_metadata(row.payload)
            nulls = {key: None for key in blank if written.get(key, "") is None}
            row = row._replace(payload={**row.payload, **nulls})
        return super().node_of(row)

    def check_copyable(self) -> None:
        raise lives_on_a_server(self.store)

    def _where(self, filters: MetadataFilters | None) -> Where | bool:
        return filters is None or push_down(filters, _ChromaDialect(flat=self.store.flat_metadata))

    def _nearest(self, query: VectorStoreQuery, kwargs: dict[str, Any]) -> Any:
        """None if the collection has no node that the filters list."""
        node_ids = None if "ids" in kwargs else self._held_ids(query.filters)
        while node_ids != []:
            try:
                return self.store.client.query(
                    query_embeddings=query.query_embedding,
                    n_results=query.similarity_top_k,
                    **(kwargs if node_ids is None else {**kwargs, "ids": node_ids}),
                )
            except Exception:  # it fails on an id that has just been deleted
                asked, node_ids = node_ids, node_ids and self._held_ids(query.filters)
                if set(asked or ()).issubset(node_ids or ()):
                    raise
        return None

    def _held_ids(self, filters: MetadataFilters | None) -> list[str] | None:
        """The stored nodes that the filters list, or None for any."""
        client, (documents, node_ids) = self.store.client, required_ids(filters)
        if node_ids is not None:
            requests: list[Where] = [{"ids": batch} for batch in _id_batches(node_ids)]
        elif documents is not None:
            requests = [{"where": {"document_id": {"$in": ids}}} for ids in _id_batches(documents)]
        else:
            return None
        if "ids" not in inspect.signature(client.query).parameters:  # an older Chroma
            return None
        return [key for request in requests for key in client.get(**request, include=[])["ids"]]

    def _payload(self, node: BaseNode) -> dict[str, Any]:
        flat = node_to_metadata_dict(node, remove_text=True, flat_metadata=self.store.flat_metadata)
        return {key: "" if value is None else value for key, value in flat.items()}


def _id_batches(node_ids: Sequence[str]) -> Iterable[list[str]]:
    return iter_batch(filter(fields.is_sendable, dict.fromkeys(node_ids)), _BATCH_SIZE)


def _rows(node_ids: list[str], payloads: list[Any], texts: list[str | None]) -> Iterator[Row]:
    return map(Row, node_ids, (payload or {} for payload in payloads), texts)
