"""A small handbook in which "e o prazo?" has three answers, and ways to talk about it."""

import asyncio

from llama_index.core import VectorStoreIndex
from llama_index.core.llms import ChatMessage

from llama_index_hybrid_rerank import hybrid_query_engine
from tests.evaluation.support import OverlapRerank
from tests.helpers import node

HANDBOOK = [
    node("refund", "O reembolso de viagem cobre hotel, e tem prazo de sete dias", tenant="a"),
    node("fine", "O recurso contra multa de trânsito tem prazo de dez dias", tenant="a"),
    node("note", "O atestado médico tem prazo curto", tenant="b"),
    node("holidays", "As férias são de trinta dias por ano", tenant="a"),
    node("pump", "A bomba ZX-450B usa filtro de papel", tenant="a"),
    node("press", "A prensa ZX-540B usa filtro", tenant="a"),
]
REFUND, FINE = "Como peço reembolso de viagem?", "Como faço recurso contra multa?"


class TermRerank(OverlapRerank):
    """The share of the question's longer words that a passage holds."""

    def score(self, query, nodes):
        self.pairs.extend((query, one.node_id) for one in nodes)
        asked = [word.strip("?") for word in query.split() if len(word.strip("?")) > 3]
        return [sum(word in one.text for word in asked) / max(len(asked), 1) for one in nodes]


def engine_over(nodes=HANDBOOK, **options):
    options = {"language": "pt", "reranker": None, **options}
    return hybrid_query_engine(VectorStoreIndex(nodes), **options)


def after(*questions):
    turns = [(("user", question), ("assistant", "Veja o manual.")) for question in questions]
    return [ChatMessage(role=role, content=text) for pair in turns for role, text in pair]


async def _astreamed(chat, *arguments):
    response = await chat.astream_chat(*arguments)
    return response, "".join([token async for token in response.async_response_gen()])


def say(way, chat, *arguments):
    """The response, and the text that the caller got, by one of the four `WAYS`."""
    if way == "astream_chat":
        return asyncio.run(_astreamed(chat, *arguments))
    if way == "stream_chat":
        response = chat.stream_chat(*arguments)
        return response, "".join(response.response_gen)
    response = chat.chat(*arguments) if way == "chat" else asyncio.run(chat.achat(*arguments))
    return response, response.response


WAYS = ["chat", "achat", "stream_chat", "astream_chat"]
