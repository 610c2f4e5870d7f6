"""A node as bytes. Each reader decodes its own copy, so results share nothing with the store.

A record is a JSON object of the node's fields. A `TextNode` leaves out those at their defaults;
any other class keeps them all, and names itself and its bases under "classes".
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from typing import Any, TypeVar

from llama_index.core.bridge.pydantic import BaseModel
from llama_index.core.schema import (
    BaseNode,
    Document,
    NodeRelationship,
    NodeWithScore,
    ObjectType,
    RelatedNodeInfo,
    TextNode,
)

from llama_index_hybrid_rerank.errors import InputError, StoreError
from llama_index_hybrid_rerank.filters.meaning import fields_of
from llama_index_hybrid_rerank.stores.embedded.values import (
    dump_json,
    load_json,
    pack_metadata,
    unpack_metadata,
)

Model = TypeVar("Model", bound=BaseModel)

_DEFAULTS = {**vars(TextNode()), "id_": None}
_MUTABLE_DEFAULTS = [(k, v.copy) for k, v in _DEFAULTS.items() if isinstance(v, list | dict)]
_HIT_FIELDS = frozenset({"node", "score"})
_RELATED_FIELDS = frozenset(RelatedNodeInfo.model_fields)
_RELATIONSHIPS = {kind.value: kind for kind in NodeRelationship}
_OBJECT_TYPES = {kind.value: kind for kind in ObjectType}
_NOT_DUMPED: dict[str, Any] = {
    **dict.fromkeys(["metadata", "relationships", "embedding", "text_embedding"], True),
    **{f"{kind}_resource": {"embeddings"} for kind in ("text", "image", "audio", "video")},
}
_classes: dict[str, type[BaseNode]] = {}

# Writers of a pydantic model's four slots.
_set_values, _set_names, _set_extra, _set_private = (
    vars(BaseModel)[slot].__set__
    for slot in (
        "__dict__",
        "__pydantic_fields_set__",
        "__pydantic_extra__",
        "__pydantic_private__",
    )
)


def encode(node: BaseNode) -> bytes:
    """The node, less its embedding and, as anywhere in LlamaIndex, its raw media bytes."""
    try:
        if type(node) is TextNode:
            fields = {name: value for name, value in vars(node).items() if value != _DEFAULTS[name]}
            fields.pop("embedding", None)
        else:
            fields = _dump_other(node)
        if node.metadata:
            fields["metadata"] = pack_metadata(node.metadata)
        if node.relationships:
            fields["relationships"] = {
                NodeRelationship(kind).value: _pack_related(related)
                for kind, related in node.relationships.items()
            }
        return dump_json(fields)
    except (ValueError, TypeError, RecursionError) as error:
        raise InputError(f"Node {node.node_id!r} cannot be stored as JSON: {error}") from error


def decode(records: Sequence[bytes]) -> list[BaseNode]:
    return [_node(fields) for fields in _parse(records)]


def decode_hits(records: Sequence[bytes], scores: Sequence[float]) -> list[NodeWithScore]:
    return [
        _instance(NodeWithScore, {"node": _node(fields), "score": score}, _HIT_FIELDS)
        for fields, score in zip(_parse(records), scores, strict=True)
    ]


def decode_filter_fields(records: Sequence[bytes]) -> Iterator[dict[str, Any]]:
    """Each node's `filter_fields`, without the cost of building the node."""
    for fields in _parse(records):
        source = fields.get("relationships", {}).get(NodeRelationship.SOURCE.value)
        yield fields_of(unpack_metadata(fields.get("metadata", {})), source and source["node_id"])


def _parse(records: Sequence[bytes]) -> list[dict[str, Any]]:
    parsed: list[dict[str, Any]] = load_json(b"[%b]" % b",".join(records))
    return parsed


def _node(fields: dict[str, Any]) -> BaseNode:
    if type(fields.get("metadata")) is list:
        fields["metadata"] = unpack_metadata(fields["metadata"])
    if "relationships" in fields:
        fields["relationships"] = {
            _RELATIONSHIPS[kind]: _unpack_related(related)
            for kind, related in fields["relationships"].items()
        }
    if "classes" in fields:
        return _find_class(fields.pop("classes")).from_dict(fields)
    values = _DEFAULTS | fields
    for name, empty in _MUTABLE_DEFAULTS:
        if name not in fields:
            values[name] = empty()
    return _instance(TextNode, values, fields)


def _instance(model: type[Model], values: dict[str, Any], given: Iterable[str]) -> Model:
    """`model_construct` for values that were validated before they were stored.

    Validating again, or `model_construct` itself, would cost more than the whole search.
    """
    instance = object.__new__(model)
    _set_values(instance, values)
    _set_names(instance, set(given))
    _set_extra(instance, None)
    _set_private(instance, None)
    return instance


def _pack_related(related: RelatedNodeInfo | list[RelatedNodeInfo]) -> Any:
    if isinstance(related, list):
        return [_pack_related(item) for item in related]
    return {
        "node_id": related.node_id,
        "node_type": related.node_type,
        "metadata": pack_metadata(related.metadata),
        "hash": related.hash,
    }


def _unpack_related(packed: Any) -> Any:
    if type(packed) is list:
        return [_unpack_related(item) for item in packed]
    packed["node_type"] = _OBJECT_TYPES.get(packed["node_type"], packed["node_type"])
    packed["metadata"] = unpack_metadata(packed["metadata"])
    if len(packed) != len(_RELATED_FIELDS):  # LlamaIndex has added a field
        return RelatedNodeInfo(**packed)
    return _instance(RelatedNodeInfo, packed, _RELATED_FIELDS)


def _dump_other(node: BaseNode) -> dict[str, Any]:
    fields = node.model_dump(mode="json", exclude=_NOT_DUMPED)
    if isinstance(node, Document):
        fields.pop("text", None)  # a second copy of text_resource
    _classes[_name(type(node))] = type(node)
    fields["classes"] = [_name(base) for base in type(node).__mro__ if issubclass(base, BaseNode)]
    return fields


def _find_class(names: Sequence[str]) -> type[BaseNode]:
    """The first of these that the program has defined. A file never makes us import anything."""
    if names[0] not in _classes:
        pending = BaseNode.__subclasses__()
        for subclass in pending:
            _classes.setdefault(_name(subclass), subclass)
            pending += subclass.__subclasses__()
    for name in names:
        if name in _classes:
            return _classes[name]
    raise StoreError(f"The store holds nodes of the class {names[0]}; import it before searching.")


def _name(kind: type) -> str:
    # LlamaIndex's own classes go by their bare names, which outlast a move to another module.
    is_builtin = kind.__module__.startswith("llama_index.core.")
    return kind.__qualname__ if is_builtin else f"{kind.__module__}.{kind.__qualname__}"
