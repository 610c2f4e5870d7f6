import asyncio
import copy

import pytest
from llama_index.core import Settings
from llama_index.core.llms import MockLLM
from llama_index.core.prompts import ChatPromptTemplate, PromptTemplate

from llama_index_hybrid_rerank import HyDE, MultiQuery, Query2Doc
from llama_index_hybrid_rerank.errors import ConfigurationError, InputError
from tests.helpers import ScriptedLLM

REWRITERS = [MultiQuery, HyDE, Query2Doc]


def saying(*replies):
    return ScriptedLLM(replies=list(replies))


def texts(queries):
    return [query.query_str for query in queries]


def test_multi_query_counts_the_original_and_asks_once():
    llm = saying("1. Qual o prazo\n2. um\n3. dois\n4. três")
    assert texts(MultiQuery(llm=llm, num_queries=3).rewrite("qual o prazo?")) == ["um", "dois"]
    [prompt] = llm.prompts
    assert "Suggest 2 other" in prompt
    assert "same language" in prompt


def test_a_repeat_that_the_token_limit_cut_short_is_dropped():
    claim = "p16INK4A accumulation is linked to an abnormal wound response."
    reply = f"1. {claim}\n2. p16INK4A and healing\n3. p16INK"
    assert texts(MultiQuery(llm=saying(reply)).rewrite(claim)) == ["p16INK4A and healing"]


@pytest.mark.parametrize(
    ("rewrite", "searched"),
    [
        ("correção da CVE-2024-1234", "correção da CVE-2024-1234"),
        ("correção da cve_2024_1234", "correção da cve_2024_1234"),
        ("correção da CVE-2024-1243", "correção da CVE-2024-1234"),
        ("correção da falha", "correção da falha CVE-2024-1234"),
        ("falha no TLS1.3", "falha no TLS1.3 CVE-2024-1234"),
        ("CVE-2024-1234 ou CVE-2024-1235", "CVE-2024-1234 ou CVE-2024-1235"),
    ],
)
def test_every_rephrasing_holds_the_identifier(rewrite, searched):
    rewriter = MultiQuery(llm=saying(rewrite))
    assert texts(rewriter.rewrite("Como corrigir a CVE-2024-1234?")) == [searched]


def test_hyde_embeds_the_answer_and_keeps_the_question_as_text():
    [query] = HyDE(llm=saying("Passage: A ZX-451B bombeia óleo.")).rewrite("o que é ZX-450B?")
    assert query.query_str == "o que é ZX-450B?"
    assert query.embedding_strs == ["A ZX-450B bombeia óleo."]


def test_query2doc_gives_both_sides_both_texts():
    answer = "São dez dias, contados do fim do contrato."
    [query] = Query2Doc(llm=saying(answer)).rewrite("qual o prazo?")
    assert query.embedding_strs == [f"qual o prazo?\n{answer}"]
    assert query.query_str == "qual o prazo?\n" * 3 + answer


@pytest.mark.parametrize("kind", REWRITERS)
def test_sync_and_async_agree_and_share_the_cache(kind):
    llm = saying("uma resposta")
    rewriter = kind(llm=llm)
    first = asyncio.run(rewriter.arewrite("pergunta"))
    expected = copy.deepcopy(first)
    first[0].embedding = [1.0]
    assert rewriter.rewrite("pergunta") == expected == kind(llm=llm).rewrite("pergunta")
    assert len(llm.prompts) == 2


def test_the_cache_forgets_the_question_asked_longest_ago():
    llm = saying("outra")
    rewriter = MultiQuery(llm=llm, prompt="{query}", cache_size=2)
    for question in "abacab":
        rewriter.rewrite(question)
    assert llm.prompts == list("abcb")


def test_the_cache_tells_models_apart():
    rewriter = MultiQuery()
    assert texts(rewriter.rewrite("q", default_llm=saying("um"))) == ["um"]
    assert texts(rewriter.rewrite("q", default_llm=saying("dois"))) == ["dois"]


def test_failures_and_useless_replies_are_not_cached(caplog):
    rewriter = MultiQuery(llm=saying(OSError("down"), "Sure!", "outra"))
    with pytest.raises(OSError, match="down"):
        rewriter.rewrite("q")
    assert rewriter.rewrite("q") == []
    assert "nothing to search" in caplog.text
    assert texts(rewriter.rewrite("q")) == ["outra"]


@pytest.mark.parametrize("kind", REWRITERS)
def test_a_new_prompt_is_used_at_once(kind):
    llm = saying("resposta")
    rewriter = kind(llm=llm)
    rewriter.rewrite("{num_queries}")
    [key] = rewriter.get_prompts()
    rewriter.update_prompts({key: PromptTemplate("Responda: {query_str}")})
    rewriter.rewrite("{num_queries}")
    assert llm.prompts[1] == "Responda: {num_queries}"


def test_a_chat_prompt_is_accepted():
    llm = saying("resposta")
    prompt = ChatPromptTemplate.from_messages([("system", "Seja breve."), ("user", "{query}")])
    assert HyDE(llm=llm, prompt=prompt).rewrite("férias")[0].embedding_strs == ["resposta"]
    assert "férias" in llm.prompts[0]


def test_the_global_llm_is_read_when_needed():
    rewriter = MultiQuery()
    Settings.llm = saying("tarde")
    assert texts(rewriter.rewrite("q")) == ["tarde"]


@pytest.mark.parametrize("kind", REWRITERS)
def test_nothing_comes_of_an_echo_or_a_blank_question(kind):
    assert kind(llm=MockLLM()).rewrite("qual o prazo?") == []
    assert kind(llm=saying(AssertionError())).rewrite("  ") == []


def test_a_copy_works():
    assert texts(copy.deepcopy(MultiQuery(llm=saying("um"))).rewrite("q")) == ["um"]


@pytest.mark.parametrize(
    "options",
    [{"num_queries": 1}, {"num_queries": 2.5}, {"cache_size": -1}, {"prompt": "Oi"}, {"prompt": 3}],
)
def test_bad_options(options):
    with pytest.raises(ConfigurationError):
        MultiQuery(**options)


def test_an_oversized_question_never_reaches_the_llm():
    with pytest.raises(InputError, match="limit"):
        HyDE(llm=saying(AssertionError())).rewrite("x" * 20_001)
