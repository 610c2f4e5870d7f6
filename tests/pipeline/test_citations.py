"""`citations=True`."""

import copy
import json
import pickle

import pytest
from llama_index.core import PromptTemplate, get_response_synthesizer
from pydantic import BaseModel

from llama_index_hybrid_rerank import Signals
from llama_index_hybrid_rerank.errors import ConfigurationError
from tests.helpers import ScriptedLLM, ids, node
from tests.pipeline.talking import FINE, HANDBOOK, engine_over


def citing(answer, nodes=HANDBOOK, **options):
    llm = ScriptedLLM(replies=[answer])
    return engine_over(nodes, llm=llm, citations=True, **options), llm


def numbers(response):
    return [citation["number"] for citation in response.metadata["citations"]]


@pytest.mark.parametrize(
    ("answer", "cited", "invalid"),
    [
        ("Sem fonte.", [], 0),
        ("a [3]. b[1][3] [7] [7] [0]", [3, 1], 2),
        ("[2, 9] [4-5] [1-999999999]", [2, 4, 5], 2),
        ("[Fonte 1, Fonte 2] 【3】 [^4] [1 e 5]", [1, 2, 3, 4, 5], 0),
        ("use `rows[1]`\n```\nx = [2]\n```\n[3.5] [a] [4](http://x)", [4], 0),
    ],
)
def test_only_what_the_answer_cites_is_listed(answer, cited, invalid):
    response = citing(answer)[0].query(FINE)
    assert (numbers(response), response.metadata["invalid_citations"]) == (cited, invalid)
    assert str(response) == answer
    for citation in response.metadata["citations"]:
        assert citation["node_id"] == response.source_nodes[citation["number"] - 1].node_id


def test_the_llm_sees_numbers_and_the_caller_the_passages_as_they_are():
    nodes = [node("a", "multa", page=1, secret="x"), node("b", "outra coisa")]
    nodes[0].excluded_llm_metadata_keys = ["secret"]
    engine, llm = citing("ok", nodes)
    response = engine.query("multa")
    assert "[1]\npage: 1\n\nmulta\n\n[2]\noutra coisa" in llm.prompts[0]
    assert response.source_nodes == engine.retrieve("multa")
    assert response.metadata["a"] == {"page": 1, "secret": "x"}


@pytest.mark.parametrize(
    ("metadata", "place"),
    [
        ({}, [None, None, None]),
        (
            {"file_path": "/d/a.pdf", "file_name": "a.pdf", "page_label": "iv"},
            ["a.pdf", "iv", None],
        ),
        (
            {"url": "http://x", "header_path": "/Frota/Multas/"},
            ["http://x", None, "Frota > Multas"],
        ),
        ({"page": 0, "section": "Multas", "header_path": "/"}, [None, 0, "Multas"]),
    ],
)
def test_a_citation_says_where_its_passage_is(metadata, place):
    (cited,) = (
        citing("[1]", [node("a", "multa", **metadata)])[0].query("multa").metadata["citations"]
    )
    assert list(cited) == ["number", "node_id", "file", "page", "section"]
    assert list(cited.values()) == [1, "a", *place]


def test_only_what_looks_like_an_index_may_touch_a_word():
    engine, llm = citing("ok", [node("a", "multa m[1][1], 十天【1】, 十天[1] e dias[^1]")])
    engine.query("multa")
    assert "m[1][1], 十天(1), 十天(1) e dias(^1)" in llm.prompts[0]


def test_a_passages_own_references_cannot_pass_for_citations():
    text = "A multa é do motorista.[2] Veja [12], rows[1], `x = [1]` e [0, 1].\n[1][2] Código [1-2]"
    engine, llm = citing("ok", [node("a", text), node("b", "outra")])
    engine.query("multa")
    assert (
        "motorista.(2) Veja [12], rows[1], `x = [1]` e [0, 1].\n(1)(2) Código (1-2)"
        in llm.prompts[0]
    )


@pytest.mark.parametrize(
    ("language", "words"),
    [("pt-BR", "entre colchetes"), ("en", "square brackets"), ("fi", "language of the question")],
)
def test_citations_are_asked_for_in_the_pipelines_language(language, words):
    engine, llm = citing("ok", language=language)
    engine.query("multa {query_str}")
    assert words in llm.prompts[0]
    assert "multa {query_str}\n\n" in llm.prompts[0]


@pytest.mark.parametrize("mode", ["compact", "refine", "tree_summarize", "simple_summarize"])
async def test_every_mode_and_template(mode):
    own = PromptTemplate("{context_str} / {query_str}")
    engine, llm = citing("ok [2]", response_mode=mode, text_qa_template=own)
    assert numbers(engine.query(FINE)) == numbers(await engine.aquery(FINE)) == [2]
    assert all("entre colchetes" in prompt for prompt in llm.prompts)


def test_a_synthesizer_of_ones_own():
    synthesizer = get_response_synthesizer(llm=ScriptedLLM(replies=["[1]"]))
    assert numbers(engine_over(citations=True, response_synthesizer=synthesizer).query(FINE)) == [1]


async def test_a_stream_is_listed_and_signalled_when_it_ends():
    engine, _ = citing("dez dias [2, 3] [8]", streaming=True)
    with Signals() as signals:
        response = engine.query(FINE)
        assert numbers(response) == []
        assert "".join(response.response_gen) == "dez dias [2, 3] [8]"
        whole = await (await engine.aquery(FINE)).get_response()
    for one in (response, whole):
        assert (numbers(one), one.metadata["invalid_citations"]) == ([2, 3], 1)
    assert signals.snapshot().mean_cited_position == 2.5


def test_a_structured_answer_cites_in_its_strings():
    class Answer(BaseModel):
        text: str
        days: list[int]

    engine, _ = citing(json.dumps({"text": "dez [2]", "days": [1]}), output_cls=Answer)
    assert numbers(engine.query(FINE)) == [2]


def test_the_request_can_be_reworded_and_goes_along():
    engine, llm = citing("[1]")
    engine.update_prompts({"citation_template": PromptTemplate("Cite! {query_str}")})
    changed = engine.with_config(engine.config.replace(top_n=1))
    assert ids(changed.query(FINE).source_nodes) == ["fine"]
    assert f"Cite! {FINE}" in llm.prompts[0]
    for twin in (copy.deepcopy(engine), pickle.loads(pickle.dumps(engine))):
        assert numbers(twin.query(FINE)) == [1]
    with pytest.raises(ConfigurationError, match="query_str"):
        engine.update_prompts({"citation_template": PromptTemplate("Cite!")})


def test_it_is_off_unless_asked_for():
    llm = ScriptedLLM(replies=["[1]"])
    assert "citations" not in engine_over(llm=llm).query(FINE).metadata
    assert "[1]" not in llm.prompts[0]
    with pytest.raises(ConfigurationError, match="citations"):
        engine_over(citations="no")
