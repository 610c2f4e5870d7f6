"""`as_chat_engine`, in each of its four ways."""

import asyncio

import pytest
from llama_index.core import get_response_synthesizer
from llama_index.core.chat_engine.types import BaseChatEngine
from llama_index.core.llms import ChatMessage, LLMMetadata
from llama_index.core.memory import ChatMemoryBuffer, Memory, StaticMemoryBlock, VectorMemory
from llama_index.core.prompts import RichPromptTemplate
from llama_index.llms.openai_like import OpenAILike

from llama_index_hybrid_rerank import Signals, trace
from llama_index_hybrid_rerank.errors import ConfigurationError, InputError
from tests.helpers import ScriptedLLM, ids, where
from tests.pipeline.talking import FINE, REFUND, WAYS, TermRerank, after, engine_over, say

each_way = pytest.mark.parametrize("way", WAYS)


def turns(chat):
    return [(message.role.value, message.content) for message in chat.chat_history]


class Small(ScriptedLLM):
    metadata = property(lambda _: LLMMetadata(context_window=2000))


class Broken(TermRerank):
    def score(self, query, nodes):
        raise RuntimeError("down")


@each_way
@pytest.mark.parametrize("memory", [lambda: None, Memory.from_defaults])
def test_a_follow_up_is_searched_and_answered_with_the_turns_before_it(way, memory):
    llm = ScriptedLLM(replies=["Pelo jurídico.", "Dez dias."])
    chat = engine_over(llm=llm, top_n=1, lexical_weight=1).as_chat_engine(memory=memory())
    assert isinstance(chat, BaseChatEngine)
    say(way, chat, FINE)
    response, text = say(way, chat, "e o prazo?")
    assert (text, str(response), ids(response.source_nodes)) == (text, "Dez dias.", ["fine"])
    assert all(part in llm.prompts[1] for part in (FINE, "Pelo jurídico.", "prazo de dez dias"))
    assert turns(chat) == [
        ("user", FINE),
        ("assistant", "Pelo jurídico."),
        ("user", "e o prazo?"),
        ("assistant", "Dez dias."),
    ]
    chat.reset()
    assert chat.chat_history == []


@each_way
def test_not_found_calls_no_llm(way):
    llm = ScriptedLLM()
    chat = engine_over(llm=llm, citations=True).with_filters(where(tenant="z")).as_chat_engine()
    with trace() as t:
        response, text = say(way, chat, FINE)
    assert text == "Não encontrei essa informação nos documentos."
    assert response.metadata == {"not_found": True, "citations": [], "invalid_citations": 0}
    assert (llm.prompts, response.source_nodes, turns(chat)[1][1]) == ([], [], text)
    assert [query.not_found for query in t.queries] == [True]


@each_way
def test_filters_degradation_citations_traces_and_signals_together(way):
    llm = ScriptedLLM(replies=["Dez dias [2] [9]."])
    engine = engine_over(llm=llm, reranker=Broken(), on_error="degrade", citations=True)
    chat = engine.with_filters(where(tenant="a")).as_chat_engine()
    with Signals() as signals, trace() as t:
        response, _ = say(way, chat, "Qual o prazo do atestado médico?")
    assert "atestado médico tem" not in llm.prompts[0]
    assert response.metadata["degraded"] == ["RuntimeError: down"]
    (cited,) = response.metadata["citations"]
    assert (cited["node_id"], response.metadata["invalid_citations"]) == (
        t.queries[0].final_ids[1],
        1,
    )
    assert [stage.kind for stage in t.queries[0].stages][-1] == "answer"
    now = signals.snapshot()
    assert (now.queries, now.degraded_rate, now.mean_cited_position) == (1, 1, 2)


@each_way
def test_a_failed_search_raises_and_leaves_no_turn(way):
    chat = engine_over(reranker=Broken()).as_chat_engine()
    with pytest.raises(RuntimeError, match="down"):
        say(way, chat, FINE)
    assert chat.chat_history == []


@each_way
def test_a_failing_llm_raises(way):
    chat = engine_over().as_chat_engine(llm=ScriptedLLM(replies=[RuntimeError("down")]))
    with pytest.raises(RuntimeError, match="down"):
        say(way, chat, FINE)
    assert "assistant" not in dict(turns(chat))


@each_way
def test_conversations_from_one_list_stay_apart(way):
    llm, start = ScriptedLLM(), after("Bom dia")
    engine = engine_over(llm=llm)
    first, second = (engine.as_chat_engine(chat_history=start) for _ in "ab")
    say(way, first, "segredo")
    say(way, second, REFUND)
    say(way, engine.as_chat_engine(), REFUND, start)
    engine.query(REFUND)
    assert ["segredo" in prompt for prompt in llm.prompts] == [True, False, False, False]
    assert start == after("Bom dia")


async def test_histories_given_at_once_to_one_chat_engine_stay_apart():
    llm = ScriptedLLM()
    chat = engine_over(llm=llm).as_chat_engine()
    await asyncio.gather(*(chat.achat(f"prazo q{n}q", after(f"h{n}h")) for n in range(8)))
    for prompt in llm.prompts:
        ((asked,), said) = ([n for n in range(8) if f"{x}{n}{x}" in prompt] for x in "qh")
        assert said == [asked]


def test_a_given_history_replaces_the_memorys():
    memory = ChatMemoryBuffer.from_defaults(after(REFUND))
    chat = engine_over(llm=ScriptedLLM(), lexical_weight=1).as_chat_engine(memory=memory)
    assert chat.chat("e o prazo?", after(FINE)).source_nodes[0].node_id == "fine"
    assert [one.content for one in memory.get_all()] == [FINE, "Veja o manual.", "e o prazo?", "ok"]


def test_what_was_typed_stays_text():
    llm = ScriptedLLM()
    chat = engine_over(llm=llm, top_n=1).as_chat_engine(system_prompt="Seja breve.")
    chat.chat("multa {turn_text_0}", after("{context_str} e {query_str}"))
    assert all(part in llm.prompts[0] for part in ("{context_str} e {query_str}", "Seja breve."))
    assert llm.prompts[0].count("multa {turn_text_0}") == 1


def test_a_long_conversation_leaves_room_for_the_passages():
    llm = Small()
    history = [
        ChatMessage(role="system", content="Fale como pirata."),
        *after(*(f"pergunta {n} " + "bla " * 100 for n in range(50))),
    ]
    engine_over(llm=llm).as_chat_engine().chat(FINE, history)
    (prompt,) = llm.prompts
    assert all(part in prompt for part in ("Fale como pirata.", "pergunta 49", "prazo de dez dias"))
    assert "pergunta 40" not in prompt


@each_way
def test_one_long_answer_does_not_erase_the_subject(way):
    llm = Small(replies=["bla " * 3000])
    start = [ChatMessage(role="system", content="Fale como pirata.")]
    chat = engine_over(llm=llm, lexical_weight=1, top_n=1).as_chat_engine(chat_history=start)
    say(way, chat, FINE)
    assert ids(say(way, chat, "e o prazo?")[0].source_nodes) == ["fine"]
    assert all(part in llm.prompts[1] for part in ("Fale como pirata.", FINE, "bla bla"))


def test_a_long_question_and_a_long_answer_both_stay():
    llm = Small()
    turns = [
        {"role": "user", "content": "ene " * 900},
        {"role": "assistant", "content": "bla " * 900},
    ]
    engine_over(llm=llm).as_chat_engine().chat(FINE, turns)
    assert all(part in llm.prompts[0] for part in ("ene ene", "bla bla"))


def test_a_memory_with_no_order_is_refused():
    with pytest.raises(ConfigurationError, match="SimpleComposableMemory"):
        engine_over(llm=ScriptedLLM()).as_chat_engine(memory=VectorMemory.from_defaults())


@each_way
def test_a_memorys_blocks_reach_the_llm_and_not_the_search(way):
    block = StaticMemoryBlock(name="profile", static_content="férias " * 200)
    memory, llm = Memory.from_defaults(insert_method="user", memory_blocks=[block]), ScriptedLLM()
    chat = engine_over(llm=llm, lexical_weight=1, top_n=1).as_chat_engine(memory=memory)
    say(way, chat, FINE)
    assert ids(say(way, chat, "e o prazo?")[0].source_nodes) == ["fine"]
    assert "férias férias" in llm.prompts[1]


def test_a_stream_does_not_write_into_the_next_conversation():
    chat = engine_over(llm=ScriptedLLM(replies=["segredo"])).as_chat_engine()
    stream = chat.stream_chat(FINE)
    chat.reset()
    assert (str(stream), chat.chat_history) == ("segredo", [])


def test_an_earlier_answers_citations_are_not_shown_again():
    llm = ScriptedLLM(replies=["Em [2024], por `rows[1]` [2][3], em dias[1] e 十天【1】."])
    chat = engine_over(llm=llm, citations=True).as_chat_engine()
    chat.chat(FINE)
    chat.chat("e o prazo?")
    assert "assistant: Em [2024], por `rows[1]`, em dias e 十天.\n" in llm.prompts[1]
    assert turns(chat)[:2] == [("user", FINE), ("assistant", llm.replies[0])]


def test_a_stream_is_drawn_by_its_reader():
    chat = engine_over(llm=ScriptedLLM(replies=["um dois três"])).as_chat_engine()
    left = chat.stream_chat(FINE)
    assert next(left.response_gen) == "um "
    assert turns(chat) == [("user", FINE)]
    assert str(chat.stream_chat(REFUND)) == "um dois três"


def test_which_llm_answers():
    given, own = ScriptedLLM(replies=["given"]), ScriptedLLM(replies=["own"])
    engine = engine_over(response_synthesizer=get_response_synthesizer(llm=own), llm=ScriptedLLM())
    assert str(engine.as_chat_engine(llm=given).chat(FINE)) == "given"
    assert str(engine.as_chat_engine(chat_mode="context").chat(FINE)) == "own"
    assert str(engine.query(FINE)) == "own"


def test_a_chat_model_gets_the_turns_as_messages():
    class Noting(OpenAILike):
        def chat(self, messages, **kwargs):
            seen.extend((one.role.value, one.content) for one in messages)
            return ScriptedLLM().chat(messages)

    seen = []
    llm = Noting(model="m", api_base="http://127.0.0.1:9", api_key="x", is_chat_model=True)
    chat = engine_over(top_n=1, lexical_weight=1).as_chat_engine(
        llm=llm, context_template="Manual: {context_str}", prefix_messages=after("Oi")[:1]
    )
    chat.chat("e o prazo?", after(FINE))
    assert [role for role, _ in seen] == ["system", "user", "user", "assistant", "user"]
    assert seen[0][1].startswith("Manual: tenant: a\n\nO recurso")
    assert seen[-1][1] == "e o prazo?"


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"filters": where(tenant="a")}, "engine.with_filters"),
        ({"similarity_top_k": 3}, "hybrid_query_engine"),
        ({"chat_mode": "condense_plus_context"}, "CondenseQuestion"),
        ({"memory": after(FINE)}, "chat_history="),
        ({"memory": ChatMemoryBuffer(token_limit=9), "chat_history": []}, "no effect"),
        ({"context_template": "Sem contexto"}, "context_str"),
        ({"context_template": RichPromptTemplate("{{ context_str }}")}, "PromptTemplate"),
    ],
)
def test_what_it_cannot_honour_is_refused(options, message):
    with pytest.raises(ConfigurationError, match=message):
        engine_over().as_chat_engine(**options)


def test_a_message_is_text():
    with pytest.raises(InputError, match="must be a string"):
        engine_over().as_chat_engine().chat(None)
