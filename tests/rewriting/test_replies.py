import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from llama_index_hybrid_rerank.rewriting.replies import MAX_TEXT_CHARS, parse_passage, parse_queries

A, B = "prazo de rescisão", "Quando pagar as verbas?"
PASSAGE = "As verbas são pagas em dez dias. O atraso gera multa."


@pytest.mark.parametrize(
    "reply",
    [
        f"{A}\n{B}",
        f"\r\n  {A}  \r\n\r\n{B}\r\n",
        f"1. {A}\n2. {B}",
        f"1) {A}\n\n2) {B}",
        f"1.{A}\n2.{B}",
        f"(1) {A}\n[2] {B}",
        f"1 - {A}\n2: {B}",
        f"- {A}\n* {B}",
        f"• {A}\n• {B}",
        f'1. "{A}"\n2. “{B}”',
        f"1. **{A}**\n2. `{B}`",
        f"**1. {A}**\n**2.** {B}",
        f"Query 1: {A}\n**Consulta 2:** {B}",
        f"Q1: {A}\nQ2: {B}",
        f"Query 1:\n{A}\nQuery 2:\n{B}",
        f"Sure! Here are 2 search queries:\n\n1. {A}\n2. {B}\n\nLet me know if you need more!",
        f"Claro! Aqui estão duas reformulações.\n{A}\n{B}\nEspero ter ajudado!",
        f"Here are some alternatives\n{A}\n{B}\nI hope this helps.",
        f"Certainly!\n{A}\n{B}\nNote: I kept the meaning.",
        f"Tässä on kaksi hakua.\n1. {A}\n2. {B}\n\nToivottavasti auttaa",
        f"Tässä on kaksi hakua.\n\n{A}\n{B}\n\nToivottavasti auttaa!",
        f"以下是两个查询：\n1、{A}\n2、{B}",
        f"### Reformulações\n{A}\n---\n{B}",
        f"**Rewrites:**\n- {A}\n- {B}\nExplanation:\n- the first is shorter",
        f"1. {A}\n   - uses a synonym\n2. {B}\n   - asks it directly",
        f"```\n{A}\n{B}\n```",
        f"Of course.\n```text\n1. {A}\n2. {B}\n```\nAnything else?",
        f"```\n{A}\n{B}",
        f"{A}\n{B}\n```",
        json.dumps([A, B]),
        json.dumps([f"1. {A}", f"2. {B}"], indent=2),
        json.dumps({"language": "pt", "queries": [A, B]}),
        json.dumps([{"id": 1, "query": A, "why": "shorter"}, {"id": 2, "query": B}]),
        json.dumps({"original_query": "qual o prazo", "query1": A, "query2": B}),
        f"Here you go: {json.dumps([A, B])} Enjoy!",
        f"```json\n{json.dumps({'consultas': [A, B]}, indent=2)}\n```",
        f"{json.dumps({'query': A})}\n{json.dumps({'query': B})}",
        f'{{"queries": ["{A}", "{B}", "cut sho',
        f'[\n  "{A}",\n  "{B}",\n]',
        repr([A, B]),
        f"<think>\nThe user wants:\n1. synonyms\n```\n</think>\n{A}\n{B}",
        f"The template hid the opening tag.\n</think>\n\n1. {A}\n2. {B}",
        f"<queries>\n<query>{A}</query>\n<query>{B}</query>\n</queries>",
        f"{A}\n{A.upper()}?\n{B}\n{B}",
    ],
)
def test_only_the_real_queries_are_kept(reply):
    assert parse_queries(reply) == [A, B]


@pytest.mark.parametrize(
    "query",
    [
        "10.024/2019 pregão eletrônico",
        "12.345.678/0001-95 razão social",
        "3.x migration guide",
        "3M respirator 6200",
        "2024 vacation policy",
        "1.5 GHz limit",
        "-40 degrees rating",
        "C++ or C#",
        "__init__ in Python",
        "*args and **kwargs",
        "2**10 and 3**4",
        '"exact phrase" or "another"',
        "Q1: revenue",
        "[ERR-42] disk full",
        "what does {x} mean",
        'config: ["a", "b"] meaning',
        "Claro plano de dados",
        "I can't log in",
        "Seguem valendo as regras antigas?",
    ],
)
def test_a_query_that_looks_like_markup_stays_intact(query):
    assert parse_queries(f"{A}\n{query}") == [A, query]
    assert parse_queries(f"1. {query}\n2. {A}") == [query, A]


@pytest.mark.parametrize(
    "reply",
    [
        "",
        " \n",
        "[]",
        "```\n```",
        "<think>never done",
        "I'm sorry, I can't help with that.",
        "1.\n2.",
    ],
)
def test_a_reply_without_content(reply):
    assert parse_queries(reply) == []
    assert parse_passage(reply) == ""


def test_an_echo_of_the_prompt_is_dropped():
    prompt = "Rewrite it in two ways.\nQuery: qual o prazo?\nRewrites:"
    assert parse_queries(f"{prompt}\n{A}", prompt=prompt) == [A]
    assert parse_passage(prompt, prompt=prompt) == ""


@pytest.mark.parametrize(
    "reply",
    [
        PASSAGE,
        f'"{PASSAGE}"',
        f"Passage: {PASSAGE}",
        f"**Resposta:**\n\n{PASSAGE}",
        f"Sure! Here is a passage: {PASSAGE}",
        f"Claro! {PASSAGE}",
        f"Claro! Aqui está um trecho:\n\n{PASSAGE}\n\nEspero que ajude!",
        f"Tässä on teksti:\n{PASSAGE}",
        f"<think>dez ou trinta?</think>{PASSAGE}",
        f"```markdown\n{PASSAGE}\n```",
        f"Here it is:\n```json\n{json.dumps({'language': 'pt', 'passage': PASSAGE})}\n```",
        f"{PASSAGE}\n{PASSAGE}\nNote: this is hypothetical.",
    ],
)
def test_only_the_passage_is_kept(reply):
    assert parse_passage(reply) == PASSAGE


@pytest.mark.parametrize(
    "passage", ["Os prazos são:\n1. dez dias\n2. trinta dias", 'Set the hosts.\n{"hosts": ["a"]}']
)
def test_a_passage_keeps_its_own_structure(passage):
    assert parse_passage(passage) == passage


def test_a_runaway_reply_is_cut():
    reply = "palavra " * 1_000_000
    assert len(parse_passage(reply)) in range(MAX_TEXT_CHARS - 10, MAX_TEXT_CHARS + 1)
    assert parse_queries(f"{A}\n{reply}") == [A]


@pytest.mark.parametrize("piece", ["[", '{"a":', '["', "**a ", ": ", "\\", "<think>", "\n", "`"])
def test_a_degenerate_reply_is_survived(piece):
    assert parse_queries(f"1. {A}\n2. {B}\n\n{piece * 50_000}")[:2] == [A, B]
    assert len(parse_passage(piece * 50_000)) <= MAX_TEXT_CHARS


@given(st.text(alphabet="ab1 .:-*`\"'[]{},\\<>/\n", max_size=60))
def test_any_reply_gives_distinct_one_line_queries(reply):
    queries = parse_queries(reply)
    assert len(set(queries)) == len(queries)
    assert all(query == query.strip() and query and "\n" not in query for query in queries)
    assert isinstance(parse_passage(reply), str)
