"""Filters as Milvus's expressions, over typed fields and over the dynamic one, which is JSON."""

import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from llama_index.core.vector_stores.types import MetadataFilter

from llama_index_hybrid_rerank.filters.meaning import COMPARISONS, EQUALITIES
from llama_index_hybrid_rerank.filters.pushdown import Dialect
from llama_index_hybrid_rerank.index.backends import fields

DYNAMIC = "$meta"

_ESCAPES = str.maketrans({"\\": "\\\\", '"': '\\"', "\n": "\\n", "\r": "\\r"})
_MAX_CHAIN = 2_000
_NAME = re.compile(r"[A-Za-z][A-Za-z0-9_]*")
_KEYWORDS = {
    *("and", "or", "not", "in", "like", "is", "null", "exists", "true", "false", "iso"),
    *("interval", "threshold", "text_match", "phrase_match", "random_sample", "array_length"),
}


class MilvusDialect(Dialect[str]):
    """Each narrow test is true or false for every row: `not` would lose those where it is null."""

    max_parts = 200

    def __init__(
        self, typed: Mapping[str, Mapping[str, Any]], *, dynamic: bool, reserved: Iterable[str]
    ) -> None:
        self._typed, self._dynamic, self._reserved = typed, dynamic, set(reserved)

    def leaf(self, leaf: MetadataFilter, *, wide: bool) -> str | None:
        if (
            not fields.can_be_said(leaf, wide=wide)
            or leaf.operator not in (*EQUALITIES, *COMPARISONS)
            or leaf.key in self._reserved
            or "." in leaf.key  # a key of its own, or a path
            or any(abs(number) >= 2**53 for number in fields.numbers(leaf))
        ):
            return None
        if (field := self._typed.get(leaf.key)) is not None:
            test = _typed_test(leaf, field)
            nullable = test is not None and field.get("nullable")
            return f"({leaf.key} is not null and {test})" if nullable else test
        if not self._dynamic or not leaf.key or literal(leaf.key) != f'"{leaf.key}"':
            return None
        # Milvus Lite takes only a bare name in `in` and in the array tests.
        is_bare = bool(_NAME.fullmatch(leaf.key)) and leaf.key.lower() not in _KEYWORDS
        name = leaf.key if is_bare else f'{DYNAMIC}["{leaf.key}"]'
        is_list = f"array_length({name}) > 0" if is_bare else f"exists {name}[0]"
        if leaf.operator in COMPARISONS:  # a list's items cannot be compared, so every list passes
            test = f"{name} {fields.SIGNS[leaf.operator]} {literal(leaf.value)}"
            tests = [test, is_list, *_equal(name, fields.flags(leaf))]
            return self.any_of(tests) if wide else None
        if is_bare:
            tests = _dynamic_equalities(leaf, name, wide=wide)
        else:
            tests = _equal(
                name, [*fields.strings(leaf), *fields.numbers(leaf), *fields.flags(leaf)]
            )
            tests += [is_list] if wide else []
        if len(tests) > _MAX_CHAIN:
            return None
        return self.any_of(tests) if wide else f"(exists {name} and {self.any_of(tests)})"

    def all_of(self, parts: Sequence[str]) -> str:
        return f"({' and '.join(parts)})"

    def any_of(self, parts: Sequence[str]) -> str:
        return f"({' or '.join(parts)})"

    def none_of(self, parts: Sequence[str]) -> str:
        return f"(not {self.any_of(parts)})"


def _dynamic_equalities(leaf: MetadataFilter, name: str, *, wide: bool) -> list[str]:
    texts, whole, flags = fields.strings(leaf), fields.integers(leaf), fields.flags(leaf)
    fractions = [number for number in fields.floats(leaf) if not number.is_integer()]
    # Milvus Lite's `in` fails on a row with a list, and its array tests read JSON in a string.
    is_text = f'{name} like "%"'
    tests = _equal(name, [*whole, *fractions, *flags, *(texts if len(texts) == 1 else ())])
    if len(texts) > 1:
        tests.append(f"({is_text} and {among(name, texts)})")
    kinds: list[Sequence[Any]] = [texts, whole, fractions, flags]
    for operands in filter(None, kinds):
        test = f"array_contains_any({name}, {literals(operands)})"
        tests.append(test if wide else f"((not ({is_text})) and {test})")
    return tests


def _typed_test(leaf: MetadataFilter, field: Mapping[str, Any]) -> str | None:
    name, kind = leaf.key, field["type"].name
    if is_array := kind == "ARRAY":
        kind = getattr(field.get("element_type"), "name", "")
    operands: Sequence[Any]
    if kind.startswith("INT"):
        operands = fields.integers(leaf, int(kind.removeprefix("INT")))
    elif kind in ("VARCHAR", "DOUBLE"):
        operands = fields.strings(leaf) if kind == "VARCHAR" else fields.floats(leaf)
    else:
        return None
    if leaf.operator in EQUALITIES:
        if is_array:
            return f"array_contains_any({name}, {literals(operands)})" if operands else None
        return among(name, operands)
    if is_array or isinstance(leaf.value, str) != (kind == "VARCHAR"):
        return None
    bound = fields.integer_bound(leaf) if kind.startswith("INT") else operands[0]
    return f"{name} {fields.SIGNS[leaf.operator]} {literal(bound)}"


def _equal(name: str, values: Iterable[Any]) -> list[str]:
    return [f"{name} == {literal(value)}" for value in values]


def among(name: str, values: Iterable[Any]) -> str:
    return f"{name} in {literals(values)}"


def literals(values: Iterable[Any]) -> str:
    return f"[{', '.join(map(literal, values))}]"


def literal(value: Any) -> str:
    return f'"{value.translate(_ESCAPES)}"' if isinstance(value, str) else repr(value).lower()
