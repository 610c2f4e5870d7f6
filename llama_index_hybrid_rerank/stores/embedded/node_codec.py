"""A node as bytes. Each reader decodes its own copy, so results share nothing with the store.

A record is a JSON object of the node's fields. A `TextNode` leaves out those at their defaults in
format 1; any other class keeps them all, and names itself and its bases under "classes".
"""

from __future__ import annotations

import json
from base64 import b64decode, b64encode
from collections.abc import Callable, Iterator, Mapping, Sequence
from datetime import date, datetime, time
from decimal import Decimal
from pathlib import Path
from typing import Any
from uuid import UUID

import numpy as np
from llama_index.core.schema import (
    BaseNode,
    Document,
    NodeRelationship,
    NodeWithScore,
    ObjectType,
    RelatedNodeInfo,
    TextNode,
)
from pydantic_core import from_json, to_json, to_jsonable_python

from llama_index_hybrid_rerank.bm25 import Address, LiveSegment
from llama_index_hybrid_rerank.compat.node_layout import unvalidated
from llama_index_hybrid_rerank.errors import InputError, StoreError
from llama_index_hybrid_rerank.filters.meaning import NodeFields

Fetch = Callable[[Sequence[Address]], list[bytes]]  # the records of live documents

# Each document's payload. RECORD is the node's bytes or, once they are in a file, their row there.
# SOURCE is a checksum of its ref_doc_id, which finds a document's nodes without reading the rest.
RECORD, SOURCE = "record", "source"
PAYLOAD_TYPES = {RECORD: np.dtype(object), SOURCE: np.dtype(np.uint32)}

PAGE_SIZE = 500

# Part of the stored format, so never read from LlamaIndex, whose defaults may change.
_V1_DEFAULTS: dict[str, Any] = {
    "embedding": None,
    "metadata": {},
    "excluded_embed_metadata_keys": [],
    "excluded_llm_metadata_keys": [],
    "relationships": {},
    "metadata_template": "{key}: {value}",
    "metadata_separator": "\n",
    "text": "",
    "mimetype": "text/plain",
    "start_char_idx": None,
    "end_char_idx": None,
    "text_template": "{metadata_str}\n\n{content}",
}
# Every field of the installed `TextNode`. LlamaIndex's default serves only for one added since.
_DEFAULTS = {name: _V1_DEFAULTS.get(name, value) for name, value in vars(TextNode()).items()}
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

_JSON_SCALARS = frozenset({str, int, float, bool, type(None)})
_COLLECTIONS: dict[str, type] = {"list": list, "tuple": tuple, "set": set, "frozenset": frozenset}
_AS_TEXT: dict[str, tuple[type, Callable[[Any], str], Callable[[str], Any]]] = {
    "datetime": (datetime, datetime.isoformat, datetime.fromisoformat),  # before its base, date
    "date": (date, date.isoformat, date.fromisoformat),
    "time": (time, time.isoformat, time.fromisoformat),
    "decimal": (Decimal, str, Decimal),
    "uuid": (UUID, str, UUID),
    "path": (Path, str, Path),
    "bytes": (bytes, lambda data: b64encode(data).decode(), b64decode),
}


def encode(node: BaseNode) -> bytes:
    """The node, less its embedding and, as anywhere in LlamaIndex, its raw media bytes."""
    try:
        if type(node) is TextNode:
            fields = {
                name: value
                for name, value in vars(node).items()
                if name not in _V1_DEFAULTS or value != _V1_DEFAULTS[name]
            }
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
        unvalidated(NodeWithScore, {"node": _node(fields), "score": score}, _HIT_FIELDS)
        for fields, score in zip(_parse(records), scores, strict=True)
    ]


def decode_filter_fields(records: Sequence[bytes]) -> Iterator[NodeFields]:
    """Each node's `filter_fields`, without the cost of building the node."""
    for fields in _parse(records):
        source = fields.get("relationships", {}).get(NodeRelationship.SOURCE.value)
        metadata = unpack_metadata(fields.get("metadata", {}))
        yield NodeFields(metadata, source and source["node_id"], fields["id_"])


def live_pages(part: LiveSegment, fetch: Fetch) -> Iterator[tuple[list[int], list[bytes]]]:
    """The numbers and records of a segment's live documents, a page at a time."""
    numbers = part.numbers()
    for start in range(0, len(numbers), PAGE_SIZE):
        page = numbers[start : start + PAGE_SIZE].tolist()
        yield page, fetch([(part.segment, number) for number in page])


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
    if len(values) > len(_DEFAULTS):  # written under a LlamaIndex that had more fields
        values = {name: values[name] for name in _DEFAULTS}
        fields = {name: fields[name] for name in _DEFAULTS if name in fields}
    for name, empty in _MUTABLE_DEFAULTS:
        if name not in fields:
            values[name] = empty()
    return unvalidated(TextNode, values, fields)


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
    return unvalidated(RelatedNodeInfo, packed, _RELATED_FIELDS)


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


def dump_json(value: Any) -> bytes:
    try:
        return to_json(value)
    except ValueError:  # half a surrogate pair, as PDF readers leave behind
        return json.dumps(value).encode()


def load_json(data: bytes) -> Any:
    try:
        return from_json(data, cache_strings="keys")
    except ValueError:
        return json.loads(data)


def pack_metadata(metadata: Mapping[str, Any]) -> Any:
    """The mapping itself if JSON can hold it, and otherwise a list in which types are tagged.

    A date that came back as a string would change its node's hash and the filters that it passes.
    """
    return metadata if _is_json(metadata) else _tag(metadata)


def unpack_metadata(packed: Any) -> Any:
    """The reverse of `pack_metadata`."""
    if type(packed) is not list:
        return packed
    tag, content = packed
    if tag == "dict":
        return {unpack_metadata(key): unpack_metadata(item) for key, item in content}
    if tag in _COLLECTIONS:
        return _COLLECTIONS[tag](map(unpack_metadata, content))
    return _AS_TEXT[tag][2](content)


def _is_json(value: Any) -> bool:
    if type(value) is dict:
        for key, item in value.items():
            if type(key) is not str or not (type(item) in _JSON_SCALARS or _is_json(item)):
                return False
        return True
    return all(map(_is_json, value)) if type(value) is list else type(value) in _JSON_SCALARS


def _tag(value: Any) -> Any:
    if type(value) in _JSON_SCALARS:
        return value
    if isinstance(value, Mapping):
        return ["dict", [[_tag(key), _tag(item)] for key, item in value.items()]]
    for tag, kind in _COLLECTIONS.items():
        if isinstance(value, kind):
            return [tag, list(map(_tag, value))]  # type: ignore[call-overload]
    for tag, (kind, write, _) in _AS_TEXT.items():
        if isinstance(value, kind):
            # pandas marks a missing time with NaT, a datetime that equals nothing.
            return [tag, write(value)] if kind is not datetime or value == value else None
    if isinstance(value, np.generic | np.ndarray):
        return _tag(value.tolist())
    return _tag(to_jsonable_python(value))
