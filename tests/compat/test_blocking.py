import asyncio
import threading

import pytest
from llama_index.core import PromptTemplate
from llama_index.core.bridge.pydantic import Field
from llama_index.core.llms import ChatMessage, ChatResponse, CompletionResponse, LLMMetadata
from llama_index.core.postprocessor.types import BaseNodePostprocessor
from llama_index.core.schema import QueryBundle

from llama_index_hybrid_rerank.compat.blocking import (
    apostprocess,
    has_async_postprocessing,
    has_async_search,
    llm_blocks,
)
from tests.helpers import ScriptedLLM, hits, ids
from tests.retrievers.hybrid.parts import Fixed

PROMPT = PromptTemplate("q")


def thread_name(prompt=None):
    return threading.current_thread().name


class Blocking(ScriptedLLM):
    """Its sync methods reply with the name of the thread that they run in."""

    replies: list = Field(default_factory=lambda: [thread_name])
    chats: bool = False

    @property
    def metadata(self):
        return LLMMetadata(is_chat_model=self.chats)


class AsyncCompletion(Blocking):
    async def acomplete(self, prompt, formatted=False, **kwargs):
        return CompletionResponse(text="awaited")


class AsyncChat(Blocking):
    async def achat(self, messages, **kwargs):
        return ChatResponse(message=ChatMessage(content="awaited"))


@pytest.mark.parametrize("chats", [False, True])
async def test_a_custom_llms_async_methods_only_call_the_sync_ones_on_the_loop(chats):
    llm = Blocking(chats=chats)
    assert await llm.apredict(PROMPT) == thread_name()
    assert llm_blocks(llm)


@pytest.mark.parametrize("chats", [False, True])
@pytest.mark.parametrize("kind", [AsyncCompletion, AsyncChat])
async def test_apredict_awaits_achat_for_a_chat_model_and_acomplete_for_any_other(kind, chats):
    llm, awaits = kind(chats=chats), chats == (kind is AsyncChat)
    assert await llm.apredict(PROMPT) == ("awaited" if awaits else thread_name())
    assert llm_blocks(llm) is not awaits


async def test_apredict_can_run_on_a_loop_of_its_own_in_another_thread():
    llm = Blocking()
    assert await asyncio.to_thread(asyncio.run, llm.apredict(PROMPT)) != thread_name()
    assert llm.prompts == ["q"]


async def test_a_retrievers_async_search_only_calls_the_sync_one_on_the_loop():
    threads = []
    retriever = Fixed("a", before=lambda: threads.append(thread_name()))
    await retriever.aretrieve("q")
    assert threads == [thread_name()]
    assert not has_async_search(retriever)


async def test_a_retriever_declares_an_async_search_by_overriding_one_hook():
    class Awaited(Fixed):
        async def _aretrieve(self, query_bundle):
            return hits("awaited")

    class Inherited(Awaited):
        pass

    assert ids(await Inherited("a").aretrieve("q")) == ["awaited"]
    assert has_async_search(Inherited("a"))


class NamesItsThread(BaseNodePostprocessor):
    def _postprocess_nodes(self, nodes, query_bundle=None):
        return hits(thread_name())


async def test_a_postprocessors_async_method_takes_the_default_executor_unless_it_has_its_own():
    class Awaited(NamesItsThread):
        async def _apostprocess_nodes(self, nodes, query_bundle=None):
            return hits("awaited")

    blocking, question = NamesItsThread(), QueryBundle("q")
    assert ids(await blocking.apostprocess_nodes([], question))[0].startswith("asyncio_")
    assert not has_async_postprocessing(blocking)
    assert ids(await apostprocess(blocking, [], question)) == ["hybrid-rerank"]
    assert ids(await apostprocess(Awaited(), [], question)) == ["awaited"]
