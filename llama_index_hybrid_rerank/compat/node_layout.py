"""How LlamaIndex lays a node out: in memory, and in a vector store's payload."""

from collections.abc import Iterable, Mapping
from typing import Any, TypeVar

from llama_index.core.bridge.pydantic import BaseModel
from llama_index.core.schema import BaseNode, Document
from llama_index.core.vector_stores.utils import metadata_dict_to_node

Model = TypeVar("Model", bound=BaseModel)

CONTENT_KEY = "_node_content"
TYPE_KEY = "_node_type"

_set_values, _set_names, _set_extra, _set_private = (
    vars(BaseModel)[slot].__set__
    for slot in (
        "__dict__",
        "__pydantic_fields_set__",
        "__pydantic_extra__",
        "__pydantic_private__",
    )
)


def unvalidated(model: type[Model], values: dict[str, Any], given: Iterable[str]) -> Model:
    """`model_construct` for a value of every field, which was validated before it was stored.

    Validating again, or `model_construct` itself, would cost more than a whole BM25 search.
    """
    instance = object.__new__(model)
    _set_values(instance, values)
    _set_names(instance, set(given))
    _set_extra(instance, None)
    _set_private(instance, None)
    return instance


def node_from_payload(payload: Mapping[str, Any]) -> BaseNode:
    if payload.get(TYPE_KEY) == Document.class_name():  # core would make it an empty TextNode
        return Document.from_json(payload[CONTENT_KEY])
    return metadata_dict_to_node(dict(payload))
