"""A node's metadata in a form that any server can filter on.

Servers give dots in keys a meaning, fix one type for a key and limit the number of keys. So no key
of the user's becomes a field: facts about all of them go into two fields of ours. Everything here
is part of the stored format.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from enum import StrEnum
from hashlib import blake2b
from typing import Any

from llama_index_hybrid_rerank.filters.meaning import field_values

Scalar = str | int | float

MAX_ORDERED_CHARS = 1000
_LARGEST_EXACT_INTEGER = 2**53


class Mark(StrEnum):
    """What a field is, whatever its values."""

    FILLED = "filled"
    BLANK = "blank"  # "" or []
    UNORDERED = "unordered"  # it has a value that `is_orderable` refuses


@dataclass(frozen=True)
class Facets:
    tokens: list[str]  # for equality: one for each value, and the marks
    ordered: list[tuple[str, str | float]]  # for ranges: `slot` and value


def digest(*parts: str, size: int = 12) -> str:
    text = "".join(f"{len(part)}:{part}" for part in parts)
    return blake2b(text.encode("utf-8", "surrogatepass"), digest_size=size).hexdigest()


def value_token(key: str, value: Scalar) -> str:
    if isinstance(value, str):
        return digest("string", key, value)
    is_whole = isinstance(value, int) or value.is_integer()  # 1, 1.0 and True are one value
    return digest("number", key, hex(int(value)) if is_whole else float(value).hex())


def mark_token(key: str, mark: Mark) -> str:
    return digest(mark.value, key)


def document_token(ref_doc_id: str) -> str:
    """Apart from the `ref_doc_id` field, which metadata of that name overrides."""
    return digest("document", ref_doc_id)


def slot(key: str, value: Scalar) -> str:
    """Names the values that are compared with each other: a key's strings, or its numbers."""
    return digest("strings" if isinstance(value, str) else "numbers", key, size=8)


def is_orderable(value: Scalar) -> bool:
    """Whether a server can hold the value exactly, as a double or as short UTF-8."""
    if isinstance(value, str):
        return len(value) <= MAX_ORDERED_CHARS and value == value.encode(errors="ignore").decode()
    return math.isfinite(value) if isinstance(value, float) else abs(value) < _LARGEST_EXACT_INTEGER


def orderable(value: Scalar) -> str | float:
    return value if isinstance(value, str) else float(value) + 0.0  # adding turns -0.0 into 0.0


def facets_of(fields: Mapping[str, Any]) -> Facets:
    tokens: list[str] = []
    ordered: list[tuple[str, str | float]] = []
    for key, field in fields.items():
        if field is None:
            continue
        values = field_values(field)
        tokens.append(mark_token(key, Mark.FILLED if values and field != "" else Mark.BLANK))
        for value in values:
            if not isinstance(value, Scalar):
                continue
            tokens.append(value_token(key, value))
            if is_orderable(value):
                ordered.append((slot(key, value), orderable(value)))
            else:
                tokens.append(mark_token(key, Mark.UNORDERED))
    return Facets(list(dict.fromkeys(tokens)), list(dict.fromkeys(ordered)))
