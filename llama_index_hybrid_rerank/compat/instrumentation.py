"""What a span of LlamaIndex's stands for, and handlers that come and go."""

from typing import Any, Literal

from llama_index.core.base.base_query_engine import BaseQueryEngine
from llama_index.core.base.base_retriever import BaseRetriever
from llama_index.core.instrumentation import get_dispatcher
from llama_index.core.instrumentation.span_handlers import BaseSpanHandler
from llama_index.core.postprocessor.types import BaseNodePostprocessor
from llama_index.core.response_synthesizers import BaseSynthesizer

SpanKind = Literal["query", "retrieve", "postprocess", "answer"]

# `postprocess_nodes` has no span, so its hook's stands for it. An async hook of a postprocessor's
# own has one only if it is decorated.
_SPANNED_METHODS: dict[str, tuple[type, SpanKind]] = {
    "query": (BaseQueryEngine, "query"),
    "aquery": (BaseQueryEngine, "query"),
    "retrieve": (BaseRetriever, "retrieve"),
    "aretrieve": (BaseRetriever, "retrieve"),
    "_postprocess_nodes": (BaseNodePostprocessor, "postprocess"),
    "_apostprocess_nodes": (BaseNodePostprocessor, "postprocess"),
    "synthesize": (BaseSynthesizer, "answer"),
    "asynthesize": (BaseSynthesizer, "answer"),
}


def span_kind(span_id: str, instance: object) -> SpanKind | None:
    """The part of a query that a span covers, if any. Only its id names the method."""
    method = span_id.partition("-")[0].rpartition(".")[2]  # "Class.method-uuid"
    owner, kind = _SPANNED_METHODS.get(method, (object, None))
    return kind if isinstance(instance, owner) else None


def set_span_handler(handler: BaseSpanHandler[Any], *, installed: bool) -> None:
    """Add a handler of every span in the process, or remove it, which LlamaIndex cannot."""
    root = get_dispatcher()
    if any(other is handler for other in root.span_handlers) != installed:
        # A new list, since other threads may be walking the old one.
        others = [other for other in root.span_handlers if other is not handler]
        root.span_handlers = [*others, handler] if installed else others
