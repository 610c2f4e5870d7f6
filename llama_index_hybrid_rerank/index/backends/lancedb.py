"""`LanceDBVectorStore`, with its traps taken out.

Left alone, it reads the table as it was when it opened it, pastes ids and filter values into its
SQL, keeps the old row when an id is added again, and raises when nothing is found.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

from llama_index.core.schema import BaseNode, MetadataMode
from llama_index.core.utils import iter_batch
from llama_index.core.vector_stores.types import (
    MetadataFilters,
    VectorStoreQuery,
    VectorStoreQueryResult,
)
from llama_index.core.vector_stores.utils import node_to_metadata_dict

from llama_index_hybrid_rerank.compat.indexes import is_named
from llama_index_hybrid_rerank.compat.lancedb import is_pinned, opened_table, table_name
from llama_index_hybrid_rerank.filters.ids import required_ids
from llama_index_hybrid_rerank.filters.pushdown import push_down
from llama_index_hybrid_rerank.index.backends import fields
from llama_index_hybrid_rerank.index.backends.base import Listed, lives_on_a_server, stamp_of
from llama_index_hybrid_rerank.index.backends.lancedb_filters import Column, LanceDialect, among
from llama_index_hybrid_rerank.index.backends.rows import Row, RowBackend

_PAGE_SIZE = 2_000
_BULKY = ("fixed_size_list", "binary")  # other vectors, and files


class LanceDBBackend(RowBackend):
    """A row's own fields are those of its `metadata` struct, and the table's further columns."""

    @property
    def name(self) -> str | None:
        table = opened_table(self.store)
        if table is not None and is_named(table, "LanceTable"):
            address = str(table.uri)
        else:
            address = f"{str(self.store.uri).rstrip('/')}/{table_name(self.store)}.lance"
        return None if address.startswith("memory:") else f"lancedb:{address}"

    def add(self, nodes: Sequence[BaseNode], **kwargs: Any) -> list[str]:
        new, table = fields.latest(nodes), self._table()
        if table is not None and new:
            held = table.search().where(_has_id(list(new))).select(["id"]).limit(None).to_arrow()
            if again := [new.pop(key) for key in dict.fromkeys(held["id"].to_pylist())]:
                merge = table.merge_insert("id").when_matched_update_all()
                merge.when_not_matched_insert_all().execute(list(map(self._record, again)))
        self.store.add(list(new.values()), **kwargs)
        return [node.node_id for node in nodes]

    def delete(self, ref_doc_id: str, **kwargs: Any) -> None:
        if (table := self._table()) is not None:
            table.delete(self._of_documents(table, [ref_doc_id]))

    def delete_nodes(self, node_ids: list[str], **kwargs: Any) -> None:
        if (table := self._table()) is not None:
            table.delete(_has_id(node_ids))

    def clear(self) -> None:
        if (table := self._table()) is not None:
            table.delete("true")

    def query(self, query: VectorStoreQuery, **kwargs: Any) -> VectorStoreQueryResult:
        store, table = self.store, self._table()
        if table is None:
            return fields.result_of([], [])
        columns = self._columns(table)
        given = kwargs.pop("where", None)
        where = _where(query.filters, columns) + (f" AND ({given})" if given else "")
        documents, node_ids = required_ids(query.filters)
        if documents is not None:
            where += f" AND {self._of_documents(table, documents)}"
        if node_ids is not None:
            where += f" AND {_has_id(node_ids)}"
        if kwargs.get("query_type", store.query_type) != "vector":
            try:
                result = store.query(replace(query, filters=None), where=where, **kwargs)
            except Warning:  # how it says that nothing was found
                return fields.result_of([], [])
            return fields.read_again(self, result)
        search = table.search(query.query_embedding, vector_column_name=store.vector_column_name)
        search = search.limit(query.similarity_top_k * store.overfetch_factor)
        search = search.nprobes(store.nprobes)
        if where != "true":
            search = search.where(where, prefilter=True)
        if store.refine_factor is not None:
            search = search.refine_factor(store.refine_factor)
        wanted = [*self._selection(columns), store.vector_column_name, "_distance"]
        records = search.select(wanted).to_list()
        scores = [math.exp(-record.pop("_distance")) for record in records]
        vectors = [record.pop(store.vector_column_name) for record in records]
        nodes = [self.node_of(self._row(record)) for record in records]
        for node, vector in zip(nodes, vectors, strict=True):
            node.embedding = vector
        return fields.result_of(nodes, scores)

    def rows(self, node_ids: Sequence[str]) -> list[Row]:
        if (table := self._table()) is None:
            return []
        # Of the rows that share an id, the last is the newest.
        return list({row.node_id: row for row in self._scan(table, _has_id(node_ids))}.values())

    def all_rows(self, filters: MetadataFilters | None = None) -> Iterator[Row]:
        if (table := self._table()) is None:
            return
        counts = table.search().select(["id"]).limit(None).to_arrow()["id"].value_counts()
        repeated = counts.field("values").filter(counts.field("counts").to_numpy() > 1).to_pylist()
        later = set(repeated)
        rows = self._scan(table, _where(filters, self._columns(table)))
        yield from (row for row in rows if row.node_id not in later)
        for batch in iter_batch(repeated, _PAGE_SIZE):
            yield from self.rows(batch)

    def listing(self) -> Iterator[Listed]:
        """Reads only ids. Lance never changes a file, so a row's files and place are its stamp."""
        table = self._table()
        # Neither LanceDB Cloud nor a table in memory shows its files.
        if table is None or not is_named(table, "LanceTable") or self.name is None:
            yield from super().listing()
            return
        dataset = table.to_lance()
        layout = [(field.name, str(field.type)) for field in dataset.schema]
        stamps = {}
        for fragment in dataset.get_fragments():
            facts = fragment.metadata.to_json()
            stamps[fragment.fragment_id] = stamp_of(layout, facts["files"], facts.get("overlays"))
        places = dataset.to_table(columns=["id"], with_row_address=True)
        newest = places.group_by("id", use_threads=False).aggregate([("_rowaddr", "max")])
        for batch in newest.to_batches(_PAGE_SIZE):
            pairs = zip(batch["id"].to_pylist(), batch["_rowaddr_max"].to_pylist(), strict=True)
            for node_id, address in pairs:  # the fragment's id, and then 32 bits of offset
                yield Listed(node_id, stamps[address >> 32] ^ (address & 0xFFFF_FFFF), None)

    def node_of(self, row: Row) -> BaseNode:
        if any(isinstance(value, dict | list) for value in row.payload.values()):
            row = row._replace(payload=_unpadded(row.payload, fields.written_metadata(row.payload)))
        return super().node_of(row)

    def check_copyable(self) -> None:
        raise lives_on_a_server(self.store)

    def _table(self) -> Any | None:
        table = opened_table(self.store)
        if table is not None and not is_pinned(table):
            table.checkout_latest()
        return table

    def _of_documents(self, table: Any, doc_ids: Sequence[str]) -> str:
        key = self.store.doc_id_key
        # The column has no type if the first nodes had no document.
        is_typed = str(table.schema.field(key).type) != "null"
        return among(f"`{key}`", fields.sendable(doc_ids) if is_typed else [])

    def _columns(self, table: Any) -> dict[str, Column]:
        store, columns, inner = self.store, {}, {}
        reserved = ("id", store.text_key, store.doc_id_key, store.vector_column_name)
        for field in table.schema:
            kind = str(field.type)
            if field.name == "metadata" and kind.startswith("struct"):
                inner = {f.name: Column(("metadata", f.name), str(f.type)) for f in field.type}
            elif field.name not in reserved and not any(word in kind for word in _BULKY):
                columns[field.name] = Column((field.name,), kind)
        return columns | inner

    def _selection(self, columns: dict[str, Column]) -> list[str]:
        return ["id", self.store.text_key, *{column.path[0]: 0 for column in columns.values()}]

    def _scan(self, table: Any, where: str) -> Iterator[Row]:
        search = table.search().where(where).select(self._selection(self._columns(table)))
        for batch in search.limit(None).to_batches(_PAGE_SIZE):
            yield from map(self._row, batch.to_pylist())

    def _row(self, record: dict[str, Any]) -> Row:
        node_id, text = record.pop("id"), record.pop(self.store.text_key)
        if isinstance(record.get("metadata"), dict):
            record.update(record.pop("metadata"))
        # Every row has each of the table's keys, with a null for those that its node lacks.
        return Row(node_id, {key: item for key, item in record.items() if item is not None}, text)

    def _record(self, node: BaseNode) -> dict[str, Any]:
        return {
            "id": node.node_id,
            self.store.doc_id_key: node.ref_doc_id,
            self.store.vector_column_name: node.get_embedding(),
            self.store.text_key: node.get_content(MetadataMode.NONE),
            "metadata": node_to_metadata_dict(node, flat_metadata=self.store.flat_metadata),
        }


def _has_id(node_ids: Sequence[str]) -> str:
    return among("id", fields.sendable(node_ids))


def _where(filters: MetadataFilters | None, columns: dict[str, Column]) -> str:
    pushed = True if filters is None else push_down(filters, LanceDialect(columns))
    return str(pushed).lower() if isinstance(pushed, bool) else pushed


def _unpadded(value: Any, written: Any) -> Any:
    """Without the nulls that nested structs add."""
    if isinstance(value, list) and isinstance(written, list) and len(value) == len(written):
        return list(map(_unpadded, value, written))
    if not isinstance(value, dict):
        return value
    written = written if isinstance(written, dict) else {}
    return {
        key: _unpadded(item, written.get(key))
        for key, item in value.items()
        if item is not None or key in written
    }
