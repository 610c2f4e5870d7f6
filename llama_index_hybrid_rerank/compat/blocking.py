"""Which of LlamaIndex's async methods only call their sync twins, and so block the event loop.

An async method that a class declares for itself is trusted not to block.
"""

from llama_index.core.llms import LLM, CustomLLM
from llama_index.core.postprocessor.types import BaseNodePostprocessor
from llama_index.core.retrievers import BaseRetriever
from llama_index.core.schema import NodeWithScore, QueryBundle

from llama_index_hybrid_rerank.support.calls import in_thread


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


def has_async_postprocessing(part: BaseNodePostprocessor) -> bool:
    """Otherwise it takes the loop's default executor: a few threads, which hold up the exit."""
    methods = ("apostprocess_nodes", "_apostprocess_nodes")
    return any(overrides(part, BaseNodePostprocessor, method) for method in methods)


async def apostprocess(
    part: BaseNodePostprocessor, hits: list[NodeWithScore], question: QueryBundle
) -> list[NodeWithScore]:
    """`part.apostprocess_nodes`, with blocking work in threads of its own."""
    if has_async_postprocessing(part):
        return await part.apostprocess_nodes(hits, query_bundle=question)
    return await in_thread(part, part._postprocess_nodes, hits, question)
