"""Which of LlamaIndex's async methods only call their sync twins, and so block the event loop.

An async method that a class declares for itself is trusted not to block.
"""

import asyncio
from collections.abc import Callable, Coroutine
from typing import Any, TypeVar

from llama_index.core.llms import LLM, CustomLLM
from llama_index.core.retrievers import BaseRetriever

from llama_index_hybrid_rerank.support.concurrency import in_thread

T = TypeVar("T")


def llm_blocks(llm: LLM) -> bool:
    """Whether `llm.apredict` would block."""
    name = "achat" if llm.metadata.is_chat_model else "acomplete"
    return isinstance(llm, CustomLLM) and not overrides(llm, CustomLLM, name)


def has_async_search(retriever: BaseRetriever) -> bool:
    return overrides(retriever, BaseRetriever, "_aretrieve")


def overrides(instance: object, base: type, method: str) -> bool:
    """Whether the class of `instance` has a method of its own in place of `base`'s."""
    owner = next(kind for kind in type(instance).__mro__ if method in vars(kind))
    return owner not in base.__mro__


async def on_own_loop(call: Callable[[], Coroutine[Any, Any, T]]) -> T:
    """Await an async call that blocks, in a thread."""
    return await in_thread(lambda: asyncio.run(call()))
