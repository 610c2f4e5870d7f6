"""Conditions on facets in SQL, about a row of the `terms` table that is called `node`."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain
from typing import Any

from llama_index_hybrid_rerank.stores.remote.postgres.layout import (
    LOWERED,
    Tables,
    array,
    as_bytes,
    id_digest,
    token_id,
)

_OPERATORS = {"gt": ">", "gte": ">=", "lt": "<", "lte": "<="}
_FEW_TOKENS = 16

Cover = tuple[int, ...]


@dataclass(frozen=True)
class Where:
    sql: str  # with `{}` for each value
    values: tuple[Any, ...]
    # Every node that passes has a token of each cover, so any cover's lists hold them all.
    covers: tuple[Cover, ...] = ()

    def bound(self) -> tuple[str, dict[str, Any]]:
        values = {f"operand_{position}": value for position, value in enumerate(self.values)}
        return self.sql.format(*(f"%({name})s" for name in values)), values


class PostgresSyntax:
    """Every operator is exact. Strings are compared as UTF-8 bytes, under no collation."""

    def __init__(self, tables: Tables) -> None:
        self._tables = tables

    def all_of(self, parts: Sequence[Where]) -> Where:
        return _joined("({})", " AND ", parts, tuple(chain(*(part.covers for part in parts))))

    def any_of(self, parts: Sequence[Where]) -> Where:
        if not all(part.covers for part in parts):
            return _joined("({})", " OR ", parts)
        return _joined("({})", " OR ", parts, (tuple(chain(*(p.covers[0] for p in parts))),))

    def none_of(self, parts: Sequence[Where]) -> Where:
        return _joined("NOT ({})", " OR ", parts)

    def any_token(self, tokens: Sequence[str]) -> Where:
        cover = tuple(set(map(token_id, tokens)))
        sql = "node.tokens && {}::bigint[]"
        if len(cover) > _FEW_TOKENS:  # `&&` compares every pair, and `= ANY` hashes its list
            sql = "EXISTS (SELECT FROM unnest(node.tokens) AS t WHERE t = ANY({}::bigint[]))"
        return Where(sql, (array(cover),), (cover,))

    def any_node(self, node_ids: Sequence[str]) -> Where:
        keys = f"SELECT key FROM {self._tables.nodes} WHERE id_digest = ANY({{}}::uuid[])"
        return Where(f"(node.key IN ({keys})) IS TRUE", (array(map(id_digest, node_ids)),))

    def compare(self, slot: str, kind: str, operand: str | float, *, wide: bool) -> Where:
        if isinstance(operand, str):
            test = f"decode(value, 'base64') {_OPERATORS[kind]} {{}}"
            return _some_value([slot], test, as_bytes(operand))
        return _some_value([slot], f"value::float8 {_OPERATORS[kind]} {{}}::float8", repr(operand))

    def substring(self, slot: str, text: str, *, ignore_case: bool) -> Where:
        slots, text = ([slot + LOWERED, slot], text.lower()) if ignore_case else ([slot], text)
        return _some_value(slots, "position({} IN decode(value, 'base64')) > 0", as_bytes(text))

    def none_with_key(self, keys: Sequence[int | str]) -> Where:
        return Where("node.key <> ALL({}::bigint[])", (array(keys),))


def _joined(around: str, word: str, parts: Sequence[Where], covers: Sequence[Cover] = ()) -> Where:
    sql = around.format(word.join(part.sql for part in parts))
    return Where(sql, tuple(chain(*(part.values for part in parts))), tuple(covers))


def _some_value(slots: Sequence[str], test: str, operand: object) -> Where:
    """A value passes the test, in the first of the slots that the node has."""
    values = f"coalesce({', '.join('node.ordered -> {}::text' for _ in slots)})"
    sql = f"EXISTS (SELECT FROM jsonb_array_elements_text({values}) AS value WHERE {test})"
    return Where(sql, (*slots, operand))
