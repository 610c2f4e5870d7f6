"""What stock retrievers and query engines are made of, which few of them show."""

from collections.abc import Iterator

from llama_index.core.postprocessor.types import BaseNodePostprocessor
from llama_index.core.query_engine import RetrieverQueryEngine

# Users' own retrievers tend to follow the stock ones in this, so no class is asked for.
_WRAPPED = ("index", "_index", "store", "retriever", "_retriever")


def wrapped_parts(component: object) -> Iterator[object]:
    """The index, store or retriever that a retriever or an engine gets all its nodes from."""
    for name in _WRAPPED:
        if (part := getattr(component, name, None)) is not None:
            yield part


def combined_retrievers(component: object) -> list[object]:
    """The retrievers of a fusion or a router. Anything else has none."""
    retrievers = getattr(component, "_retrievers", None)
    return retrievers if isinstance(retrievers, list) else []


def postprocessors_of(engine: RetrieverQueryEngine) -> list[BaseNodePostprocessor]:
    """The engine's own list, not a copy."""
    return engine._node_postprocessors
