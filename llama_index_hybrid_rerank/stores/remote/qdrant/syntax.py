"""Conditions on facets in Qdrant's terms."""

from collections.abc import Iterable, Sequence

from qdrant_client.models import (
    FieldCondition,
    Filter,
    HasIdCondition,
    MatchAny,
    Nested,
    NestedCondition,
    Range,
)

from llama_index_hybrid_rerank.stores.remote.qdrant.layout import (
    INDEXED_TOKEN,
    ORDERED_BYTES,
    ORDERED_PATH,
    TOKENS_PATH,
    head_and_tail,
    point_id,
)
from llama_index_hybrid_rerank.stores.remote.qdrant.points import Point
from llama_index_hybrid_rerank.stores.remote.server import Key


class QdrantSyntax:
    """Exact, but for substrings and for comparing strings that start with the same 12 bytes."""

    def all_of(self, parts: Sequence[Filter]) -> Filter:
        return parts[0] if len(parts) == 1 else Filter(must=list(parts))

    def any_of(self, parts: Sequence[Filter]) -> Filter:
        return parts[0] if len(parts) == 1 else Filter(should=list(parts))

    def none_of(self, parts: Sequence[Filter]) -> Filter:
        return Filter(must_not=list(parts))

    def any_token(self, tokens: Sequence[str]) -> Filter:
        return Filter(must=[FieldCondition(key=TOKENS_PATH, match=MatchAny(any=list(tokens)))])

    def any_node(self, node_ids: Sequence[str]) -> Filter:
        keys = (point_id(key, shared=shared) for key in node_ids for shared in (False, True))
        return among(list(dict.fromkeys(keys)))

    def compare(self, slot: str, kind: str, operand: str | float, *, wide: bool) -> Filter:
        head, tail = head_and_tail(operand)
        strictly = kind.removesuffix("e")
        if isinstance(operand, str):
            if len(operand.encode()) >= ORDERED_BYTES:  # a tie may hide either order
                kind = f"{strictly}e" if wide else strictly
            tied = Filter(must=[_range("head", gte=head, lte=head), _range("tail", **{kind: tail})])
            beyond = Filter(should=[_range("head", **{strictly: head}), tied])
        else:
            beyond = Filter(must=[_range("head", **{kind: head})])
        one_value = Filter(must=[FieldCondition(key="slot", match=MatchAny(any=[slot])), beyond])
        return Filter(must=[NestedCondition(nested=Nested(key=ORDERED_PATH, filter=one_value))])

    def substring(self, slot: str, text: str, *, ignore_case: bool) -> None:
        return None  # Qdrant's text match compares whole words


SYNTAX = QdrantSyntax()
INDEXED = SYNTAX.any_token([INDEXED_TOKEN])


def among(keys: Sequence[Key]) -> Filter:
    return Filter(must=[HasIdCondition(has_id=list(keys))])


def apart_from(keys: Sequence[Key]) -> Filter | None:
    return SYNTAX.none_of([among(keys)]) if keys else None


def unchanged(points: Iterable[Point]) -> Filter:
    """Those of the points that no other writer has indexed again since they were read."""
    return SYNTAX.any_token([point.revision for point in points])


def every(*conditions: Filter | None) -> Filter:
    return SYNTAX.all_of([condition for condition in conditions if condition is not None])


def _range(key: str, **bounds: float) -> FieldCondition:
    return FieldCondition(key=key, range=Range(**bounds))
