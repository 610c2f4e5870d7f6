"""Filters in LanceDB's SQL, where a field has one type and a wrong name or type is an error."""

import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from llama_index.core.vector_stores.types import FilterOperator, MetadataFilter

from llama_index_hybrid_rerank.filters.meaning import COMPARISONS, EQUALITIES, compile_leaf
from llama_index_hybrid_rerank.filters.pushdown import Dialect
from llama_index_hybrid_rerank.index.backends import fields

_TEXTS = ("string", "large_string")
_LIST = re.compile(r"(?:large_)?list<\w+: (\w+)>")
_INTEGER = re.compile(r"int(\d+)")


class Column(NamedTuple):
    path: tuple[str, ...]
    kind: str  # as Arrow prints it


class LanceDialect(Dialect[str]):
    max_parts = 200

    def __init__(self, columns: Mapping[str, Column]) -> None:
        self._columns = columns

    def leaf(self, leaf: MetadataFilter, *, wide: bool) -> str | None:
        nests = (key for key, column in self._columns.items() if column.kind.startswith("struct"))
        if not fields.can_be_said(leaf, wide=wide) or leaf.key.startswith(
            tuple(f"{key}." for key in nests)
        ):
            return None
        column = self._columns.get(leaf.key)
        if column is None or column.kind == "null":
            return literal(compile_leaf(leaf)(None))
        if any("`" in part or not part for part in column.path):
            return None
        name = ".".join(f"`{part}`" for part in column.path)
        if listed := _LIST.fullmatch(column.kind):
            items = _operands(leaf, listed[1]) if leaf.operator in EQUALITIES else None
            if items is None:
                return None
            return f"array_has_any({name}, [{literals(items)}])" if items else "false"
        return _scalar_test(leaf, name, column.kind, wide=wide)

    def all_of(self, parts: Sequence[str]) -> str:
        return f"({' AND '.join(parts)})"

    def any_of(self, parts: Sequence[str]) -> str:
        return f"({' OR '.join(parts)})"

    def none_of(self, parts: Sequence[str]) -> str:
        return f"({self.any_of(parts)} IS NOT TRUE)"  # NOT would lose the nulls


def _scalar_test(leaf: MetadataFilter, name: str, kind: str, *, wide: bool) -> str | None:
    if (operands := _operands(leaf, kind)) is None:
        return None
    if leaf.operator is FilterOperator.IS_EMPTY:
        return f"({name} IS NULL OR {name} = '')" if kind in _TEXTS else f"({name} IS NULL)"
    if leaf.operator in EQUALITIES or kind == "bool":
        return among(name, operands)
    if isinstance(leaf.value, str) != (kind in _TEXTS):
        return "false"
    if leaf.operator is FilterOperator.TEXT_MATCH:
        return f"contains({name}, {literal(leaf.value)})"
    if leaf.operator not in COMPARISONS:
        return None
    test = f"{name} {fields.SIGNS[leaf.operator]}"
    if integer := _INTEGER.fullmatch(kind):
        bound = fields.integer_bound(leaf)
        return f"{test} {bound}" if fields.fits(abs(bound), int(integer[1])) else None
    if kind in _TEXTS:
        return f"{test} {literal(leaf.value)}"
    if not operands or not wide:  # NaN is in its order of floats, and -0.0 comes before 0.0
        return None
    exact = f"{test} {literal(operands[0])}"
    return f"({exact} OR {among(name, operands)})" if leaf.value == 0 else exact


def _operands(leaf: MetadataFilter, kind: str) -> Sequence[Any] | None:
    """Those that a value of this type can equal. None for a type that we do not know."""
    if kind in _TEXTS:
        return fields.strings(leaf)
    if integer := _INTEGER.fullmatch(kind):
        return fields.integers(leaf, int(integer[1]))
    if kind == "double":
        reals = fields.floats(leaf)
        return [*reals, 0.0, -0.0] if 0 in reals else reals
    return fields.flags(leaf) if kind == "bool" else None


def among(name: str, values: Sequence[Any]) -> str:
    return f"{name} IN ({literals(values)})" if values else "false"


def literals(values: Iterable[Any]) -> str:
    return ", ".join(map(literal, values))


def literal(value: Any) -> str:
    if isinstance(value, str):
        return "'" + value.replace("'", "''") + "'"
    return repr(value).lower()
