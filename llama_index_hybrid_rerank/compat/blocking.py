"""Tell which async methods would in fact block the event loop."""

import asyncio
import dis
import inspect
from collections.abc import Callable, Coroutine
from functools import lru_cache
from types import CodeType
from typing import Any, TypeVar

from llama_index.core.llms import LLM, CustomLLM

from llama_index_hybrid_rerank.support.concurrency import in_thread

T = TypeVar("T")

_SUSPENDING = frozenset({"GET_AWAITABLE", "GET_ANEXT"})


def never_awaits(method: Callable[..., Any]) -> bool:
    """Whether an `async def` holds no `await`, and so does all of its work on the loop's thread.

    LlamaIndex's base classes, and many integrations, write the async twin as a plain call to the
    sync one. Nothing declares that, so the code itself is asked.
    """
    function = inspect.unwrap(getattr(method, "__func__", method))
    return inspect.iscoroutinefunction(function) and _lacks_await(function.__code__)


def llm_blocks(llm: LLM) -> bool:
    """Whether `llm.apredict` would block."""
    name = "achat" if llm.metadata.is_chat_model else "acomplete"
    # CustomLLM's plain calls are hidden inside decorators that do await.
    inherited = isinstance(llm, CustomLLM) and not overrides(llm, CustomLLM, name)
    return inherited or never_awaits(getattr(llm, name))


def overrides(instance: object, base: type, method: str) -> bool:
    """Whether the class of `instance` has a method of its own in place of `base`'s."""
    owner = next(kind for kind in type(instance).__mro__ if method in vars(kind))
    return owner not in base.__mro__


async def on_own_loop(call: Callable[[], Coroutine[Any, Any, T]]) -> T:
    """Await an async call that blocks, in a thread."""
    return await in_thread(lambda: asyncio.run(call()))


@lru_cache(maxsize=256)
def _lacks_await(code: CodeType) -> bool:
    return _SUSPENDING.isdisjoint(step.opname for step in dis.get_instructions(code))


def has_only_async_client(vector_store: object) -> bool:
    """Whether this is a Qdrant store that was given `aclient` and no `client`."""
    is_qdrant = any(kind.__name__ == "QdrantVectorStore" for kind in type(vector_store).__mro__)
    return is_qdrant and getattr(vector_store, "client", None) is None
