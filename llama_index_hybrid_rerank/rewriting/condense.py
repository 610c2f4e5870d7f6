"""An LLM rewrites a follow-up so that it stands alone."""

import copy
from typing import Any, Self

from llama_index.core.llms import LLM
from llama_index.core.llms.utils import LLMType
from llama_index.core.schema import QueryBundle

from llama_index_hybrid_rerank.follow_ups import Standalone, transcript
from llama_index_hybrid_rerank.rewriting.base import Rewriter, Work
from llama_index_hybrid_rerank.rewriting.replies import distinct, parse_queries
from llama_index_hybrid_rerank.rewriting.rewriters import with_identifiers_restored

MAX_LINES = 6

CONDENSE_PROMPT = (
    "A conversation so far:\n"
    "{chat_history}\n"
    "\n"
    "The user now asks: {query}\n"
    "\n"
    "Write that as one question that can be understood without the conversation, by naming what it "
    "refers to. Do not answer it. If it is about a new subject, leave it as it is. Use the same "
    "language as the user, and leave codes and numbers unchanged. Reply only with the question."
)


class CondenseQuestion(Rewriter):
    """Searches a follow-up as an LLM would word it on its own, beside the question as asked.

    It also reads the assistant's turns. A question with no history costs no call.

    Args:
        llm: The model. Unset: the engine's, else `Settings.llm`.
        prompt: A prompt with `{chat_history}` and `{query}`.
        cache_size: For how many follow-ups the rewrites are kept.

    Example:
        hybrid_query_engine(index, expansions=[CondenseQuestion()]).as_chat_engine()
    """

    name = "condense_question"
    prompt_key = "condense_prompt"
    default_prompt = CONDENSE_PROMPT
    _conversation = ""

    def _work(self, question: QueryBundle, llm: LLMType | None, *, on_loop: bool) -> Work:
        if not transcript(question):
            return Work(list, (self,))
        return super()._work(question, llm, on_loop=on_loop)

    def _rewrite(self, question: QueryBundle, llm: LLM) -> list[QueryBundle]:
        rewrites = self._within(question).rewrite(question.query_str, default_llm=llm)
        return _changed(rewrites, question)

    async def _arewrite(self, question: QueryBundle, llm: LLM) -> list[QueryBundle]:
        rewrites = await self._within(question).arewrite(question.query_str, default_llm=llm)
        return _changed(rewrites, question)

    def _needs_llm(self, question: QueryBundle, llm: LLM) -> bool:
        return Rewriter._needs_llm(self._within(question), question, llm)

    def _within(self, question: QueryBundle) -> Self:
        """A copy for one conversation. The cache is shared, and its key holds the turns."""
        view = copy.copy(self)
        view._conversation = "\n".join(transcript(question).splitlines()[-MAX_LINES:])
        return view

    def _variables(self, question: str) -> dict[str, Any]:
        return {**super()._variables(question), "chat_history": self._conversation}

    def _parse(self, reply: str, question: str, prompt: str) -> list[str]:
        queries = parse_queries(reply, prompt=prompt)[:1]
        return [with_identifiers_restored(query, question) for query in queries]

    def _query(self, text: str, question: str) -> QueryBundle:
        return Standalone(text)


def _changed(rewrites: list[QueryBundle], question: QueryBundle) -> list[QueryBundle]:
    return [one for one in rewrites if distinct([one.query_str], known=[question.query_str])]
