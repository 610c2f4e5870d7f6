"""Who is listening, and the span handler that is installed for as long as anybody is."""

import inspect
from contextvars import ContextVar
from typing import Any

from llama_index.core.instrumentation.span_handlers import NullSpanHandler
from llama_index.core.schema import QueryBundle

from llama_index_hybrid_rerank.compat.instrumentation import set_span_handler, span_kind
from llama_index_hybrid_rerank.support.forks import CopyableLock
from llama_index_hybrid_rerank.tracing.scopes import Listener, Scope, current

_in_context: ContextVar[tuple[Listener, ...]] = ContextVar("hybrid_rerank_traces", default=())
_everywhere: tuple[Listener, ...] = ()
_lock = CopyableLock()
_handler_users = 0


def listening() -> tuple[Listener, ...]:
    """The listeners that hear the current thread or task."""
    return _everywhere + _in_context.get()


def attach(listener: Listener, *, all_threads: bool) -> None:
    global _everywhere
    with _lock:
        _use_handler(+1)
        if all_threads:
            _everywhere = (*_everywhere, listener)
        else:
            _in_context.set((*_in_context.get(), listener))


def detach(listener: Listener) -> None:
    global _everywhere
    with _lock:
        _everywhere = tuple(other for other in _everywhere if other is not listener)
        _in_context.set(tuple(other for other in _in_context.get() if other is not listener))
        _use_handler(-1)


def _use_handler(change: int) -> None:
    global _handler_users
    with _lock:
        _handler_users += change
        set_span_handler(_handler, installed=_handler_users > 0)


class _ScopeSpanHandler(NullSpanHandler):
    """Opens a scope for the span of any engine, retriever, postprocessor or synthesizer."""

    @classmethod
    def class_name(cls) -> str:
        return "HybridRerankSpanHandler"

    def span_enter(
        self, id_: str, bound_args: inspect.BoundArguments, instance: Any = None, *_: Any, **__: Any
    ) -> None:
        kind = span_kind(id_, instance)
        if kind is None or not (listeners := listening()):
            return
        if kind == "answer" and current.get() is None:
            return  # a chat engine's summary, say: no query of ours
        arguments = list(bound_args.arguments.values())
        query = next((a for a in arguments if isinstance(a, str | QueryBundle)), "")
        hits = next((a for a in arguments if isinstance(a, list)), [])
        scope = Scope(kind, type(instance).__name__, str(query), hits, listeners, id_)
        if isinstance(query, QueryBundle):
            scope.embedded = "\n".join(query.custom_embedding_strs or ())
        # The handler must see this span end, even if the last listener leaves meanwhile.
        _use_handler(+1)

    def span_exit(
        self, id_: str, bound_args: Any, instance: Any = None, result: Any = None, **_: Any
    ) -> None:
        _end(id_, result, None)

    def span_drop(
        self, id_: str, bound_args: Any, instance: Any = None, err: Any = None, **_: Any
    ) -> None:
        _end(id_, None, err)


def _end(span_id: str, result: object, error: BaseException | None) -> None:
    scope = current.get()
    if scope is not None and scope.span_id == span_id:
        _use_handler(-1)
        scope.end_span(result, error)


_handler = _ScopeSpanHandler()
