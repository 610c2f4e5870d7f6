import copy
import json
import logging
import pickle
import random
from datetime import UTC, date, datetime, timedelta
from itertools import combinations

import numpy as np
import pytest
from llama_index.core import VectorStoreIndex
from llama_index.core.llms import MockLLM
from llama_index.core.schema import NodeWithScore
from llama_index.core.vector_stores import MetadataFilter, MetadataFilters

from llama_index_hybrid_rerank import BM25Retriever, hybrid_query_engine, trace
from llama_index_hybrid_rerank.analysis.synonyms import Rewording
from llama_index_hybrid_rerank.errors import ConfigurationError
from llama_index_hybrid_rerank.postprocessors.boost import Boosts, MetadataBoost
from llama_index_hybrid_rerank.results import (
    Interpretation,
    PinnedNode,
    interpretation_of,
    interpreted,
)
from tests.helpers import HashEmbedding, ids, node, where

QUESTION = "Qual é a diária atual?"
VERSIONS = {
    "2019": "A diária atual é de R$ 180,00.",
    "2020": "A diária de viagem é de R$ 220,00.",
    "2021": "A diária de viagem é de R$ 260,00 por dia.",
    "2022": "A diária de viagem passa a ser de R$ 320,00, paga em até cinco dias úteis.",
}
NEWEST_FIRST = ["2022", "2021", "2020", "2019"]
UNRELATED = [
    "O refeitório abre às 11h e fecha às 14h.",
    "O valor do vale-refeição é de R$ 40.",
    "A política de férias é de 30 dias por ano.",
]
POLICY = "A diária de viagem é de R$ 200."


def recent(**options):
    return MetadataBoost(**{"key": "updated", "half_life_days": 365, **options})


def hit(name, score, text=POLICY, **metadata):
    return NodeWithScore(node=node(name, text, **metadata), score=score)


def order(boost, given, question=QUESTION):
    return ids(boost.postprocess_nodes(given, query_str=question))


def days_ago(days):
    return datetime.now(UTC) - timedelta(days=days)


def policies(scores):
    """The versions, oldest first, and then an unrelated passage of today."""
    texts = [*VERSIONS.items(), ("new", UNRELATED[0])]
    return [
        hit(name, score, text, updated=date.today() if name == "new" else name)
        for (name, text), score in zip(texts, scores, strict=False)
    ]


SCALES = {
    "cosines": [0.62, 0.58, 0.55, 0.51, 0.2],
    "compressed cosines": [0.86, 0.85, 0.85, 0.84, 0.75],
    "BM25": [9.1, 4.2, 4.0, 3.1, 0.4],
    "probabilities": [0.99, 0.95, 0.9, 0.8, 0.01],
    "negative logits": [-2.0, -2.3, -2.4, -3.0, -10.5],
    "RRF": [1 / rank for rank in range(61, 66)],
    "distances": [0.2, 0.25, 0.3, 0.32, 0.9],
    "none": [None] * 5,
    "ties": [1.0] * 5,
    "zeros": [0.0] * 5,
}


@pytest.mark.parametrize("scale", SCALES)
def test_the_newest_version_leads_and_a_new_unrelated_passage_stays(scale):
    given = policies(SCALES[scale])
    before = copy.deepcopy(given)
    result = recent().postprocess_nodes(given, query_str=QUESTION)
    assert ids(result) == [*NEWEST_FIRST, "new"]
    assert [one.score for one in result] == SCALES[scale]
    assert given == before


@pytest.mark.parametrize("scale", ["cosines", "compressed cosines", "probabilities", "none"])
def test_a_list_of_nothing_but_versions(scale):
    assert order(recent(), policies(SCALES[scale][:4])) == NEWEST_FIRST


@pytest.mark.parametrize("question", [None, "What is the daily allowance?"])
@pytest.mark.parametrize("scale", ["compressed cosines", "probabilities", "negative logits"])
def test_scores_decide_where_the_question_cannot(scale, question):
    assert order(recent(), policies(SCALES[scale]), question) == [*NEWEST_FIRST, "new"]


@pytest.mark.parametrize("scores", [(0.85, 0.84), (7.0, 6.0), (-3.0, -3.5), (None, None)])
def test_lists_of_two(scores):
    old = hit("old", scores[0], updated=2020)
    assert order(recent(), [old, hit("new", scores[1], updated=2024)]) == ["new", "old"]
    assert order(recent(), [old, hit("new", scores[1], UNRELATED[0], updated=2024)])[0] == "old"


def test_lists_of_one_and_none():
    assert order(recent(), [hit("only", 0.5, updated=2020)]) == ["only"]
    assert order(recent(), []) == []


@pytest.mark.parametrize("first", [POLICY, VERSIONS["2019"]])
def test_the_words_of_the_question_do_not_outweigh_a_low_score(first):
    cleaning = hit("new", 0.3, "A limpeza diária do escritório começa cedo.", updated=2025)
    assert order(recent(), [hit("old", 0.9, first, updated=2005), cleaning]) == ["old", "new"]


@pytest.mark.parametrize(
    ("question", "old", "new"),
    [
        ("Qual é a diária em Recife?", "A diária em Recife é 200.", "A diária em Manaus é 300."),
        ("Qual era a diária em 2019?", "Em 2019, a diária é 200.", "Em 2024, a diária é 300."),
        ("Qual é o valor da diária?", "O valor da diária é R$ 200.", UNRELATED[1]),
        ("Which currency is used?", "The currency used is the euro.", "The form used is blue."),
    ],
)
def test_a_passage_that_lacks_what_was_asked_does_not_rise(question, old, new):
    given = [hit("old", 0.85, old, updated=2019), hit("new", 0.84, new, updated=2024)]
    assert order(recent(), given, question) == ["old", "new"]


def test_what_was_asked_may_be_in_the_metadata():
    given = [
        hit("old", 0.85, city="Recife", updated=2019),
        hit("elsewhere", 0.84, city="Manaus", updated=2025),
        hit("new", 0.83, city="Recife", updated=2024),
    ]
    assert order(recent(), given, "Qual é a diária em Recife?") == ["new", "elsewhere", "old"]


@pytest.mark.parametrize(
    "taken_for",
    [
        Interpretation("Qual é a dairia atual?", Rewording(QUESTION)),
        Interpretation(
            "Qual é a ajuda de custo atual?",
            BM25Retriever([], language="pt", synonyms={"diária": "ajuda de custo"})
            ._lexical_search()
            .reworded("Qual é a ajuda de custo atual?"),
        ),
    ],
)
def test_the_question_counts_as_the_search_understood_it(taken_for):
    given = interpreted(policies([0.9, 0.8, 0.7, 0.55, 0.54]), taken_for)
    result = recent().postprocess_nodes(given, query_str=taken_for.typed)
    assert ids(result) == [*NEWEST_FIRST, "new"]
    assert interpretation_of(result, taken_for.typed) == taken_for


def test_the_half_life_weighs_age_against_the_score():
    given = [
        hit("better", 0.9, POLICY, updated=days_ago(40)),
        hit("newer", 0.6, "Peça a diária ao gestor pelo portal.", updated=days_ago(10)),
    ]
    assert order(recent(), given) == ["better", "newer"]
    assert order(recent(half_life_days=7), given) == ["newer", "better"]


def test_a_question_for_what_is_current_leaves_more_to_the_dates():
    given = [
        hit("old", 0.9, updated=2019),
        hit("new", 0.5, "Quem viaja recebe diária de R$ 320, se o gestor aprovar.", updated=2024),
    ]
    assert order(recent(), given, "Qual é a diária?") == ["old", "new"]
    assert order(recent(), given, "Qual é a diária vigente?") == ["new", "old"]


def test_ages_of_thousands_of_half_lives_still_differ():
    assert order(recent(half_life_days=0.01), policies([0.9] * 4)) == NEWEST_FIRST


def test_a_future_date_counts_as_today():
    given = [hit(str(days), 0.9, updated=days_ago(days)) for days in (400, -1, -4000)]
    assert order(recent(), given) == ["-1", "-4000", "400"]


def test_dates_in_mixed_forms_and_under_a_dotted_key():
    dates = ["2018-05-01", date(2019, 5, 1), 1_588_291_200, np.datetime64("2021-05-01", "ns"), 2022]
    given = [hit(str(at), 0.9, file={"updated": value}) for at, value in enumerate(dates)]
    assert order(recent(key="file.updated"), given) == ["4", "3", "2", "1", "0"]


@pytest.mark.parametrize("place", range(3))
@pytest.mark.parametrize("metadata", [{}, {"updated": None}, {"updated": ""}])
def test_a_passage_without_a_date_keeps_its_place(metadata, place, caplog):
    given, expected = [hit("old", 0.9, updated=2020), hit("new", 0.9, updated=2024)], ["new", "old"]
    given.insert(place, hit("undated", 0.9, **metadata))
    expected.insert(place, "undated")
    assert order(recent(), given) == expected
    assert not caplog.records


def test_a_passage_without_a_score_among_scored_ones_keeps_its_place():
    given = [hit("a", 0.9, updated=2020), hit("b", None, updated=2025), hit("c", 0.8, updated=2022)]
    assert order(recent(), given) == ["c", "b", "a"]


@pytest.mark.parametrize(
    ("value", "problem"), [("03/04/2024", "day/month or month/day"), (True, "is not a date")]
)
def test_a_date_that_cannot_be_read_is_neutral_and_named_once(value, problem, caplog):
    given = [
        hit("old", 0.9, updated=2020),
        hit("far", 0.01, UNRELATED[0], updated=value),
        hit("near", 0.9, updated="04/05/2025"),
        hit("new", 0.9, updated=2024),
    ]
    boost = recent()
    with caplog.at_level(logging.WARNING):
        for stage in (boost, boost, Boosts(boosts=[boost]), boost.model_copy()):
            assert order(stage, given) == ["new", "far", "near", "old"]
    (message,) = caplog.messages
    assert all(part in message for part in (f"updated={value!r}", "far", problem, "YYYY-MM-DD"))


def test_a_weight_promotes_or_demotes_among_relevant_passages_only():
    given = [
        hit("draft", 0.9, status="draft"),
        hit("unknown", 0.88),
        hit("final", 0.86, status="final"),
        hit("unrelated", 0.8, UNRELATED[0], status="final"),
    ]
    promote = MetadataBoost(filters=where(status="final"), weight=1e9)
    demote = MetadataBoost(filters=where(status="draft"), weight=1e-9)
    assert order(promote, given) == ["final", "draft", "unknown", "unrelated"]
    assert order(demote, given) == ["unknown", "final", "draft", "unrelated"]


@pytest.mark.parametrize(("weight", "first"), [(3.9, "new"), (4.1, "final")])
def test_factors_multiply(weight, first):
    given = [
        hit("final", 0.9, updated=days_ago(830), status="final"),
        hit("new", 0.9, updated=days_ago(100)),
    ]
    final = {"filters": where(status="final"), "weight": weight}
    assert order(recent(**final), given)[0] == first
    assert order(Boosts(boosts=[recent(), MetadataBoost(**final)]), given)[0] == first


def test_beside_a_weight_a_missing_date_counts_as_the_median():
    given = [hit(str(year), 0.9, updated=year) for year in (2010, 2016, 2022)]
    given.append(hit("undated", 0.9, status="final"))
    boost = recent(filters=where(status="final"), weight=1.5)
    assert order(boost, given) == ["2022", "undated", "2016", "2010"]


def test_pins_keep_their_lead_and_trade_places_among_themselves():
    pinned = [
        PinnedNode(node=node(name, POLICY, updated=name), score=score, lift=lift)
        for name, score, lift in [("2010", 1.0, 0.2), ("2012", 0.95, 0.17)]
    ]
    given = [*pinned, hit("2020", 0.9, updated=2020), hit("2024", 0.85, updated=2024)]
    result = recent().postprocess_nodes(given, query_str=QUESTION)
    assert ids(result) == ["2012", "2010", "2024", "2020"]
    assert [(one.score, one.lift) for one in result[:2]] == [(1.0, 0.2), (0.95, 0.17)]


def test_the_irrelevant_rest_under_a_pin_is_left_alone():
    given = [
        PinnedNode(node=node("pin", POLICY, updated=2010), score=0.9),
        hit("a", 0.1, UNRELATED[0], updated=2020),
        hit("b", 0.1, UNRELATED[1], updated=2024),
    ]
    assert order(recent(), given) == ["pin", "a", "b"]


async def test_the_cut_comes_after_the_boost_also_in_a_coroutine():
    given = policies(SCALES["cosines"])
    for stage in (recent(top_n=2), Boosts(boosts=[recent()], top_n=2)):
        assert ids(await stage.apostprocess_nodes(given, query_str=QUESTION)) == ["2022", "2021"]


def test_the_trace_has_each_contenders_factor():
    given = [hit(str(days), 0.9, updated=days_ago(days)) for days in (830, 465, 100)]
    given.append(hit("new", 0.1, UNRELATED[0], updated=days_ago(0)))
    with trace() as recorded:
        order(recent(), given)
    (stage,) = recorded.queries[0].stages
    assert stage.kind == "boost"
    assert stage.details["factors"] == pytest.approx({"830": 0.25, "465": 0.5, "100": 1})


@pytest.mark.parametrize("unrelated", range(4))
def test_after_a_hybrid_search_of_a_tiny_corpus(unrelated):
    nodes = [node(name, text, updated=name) for name, text in VERSIONS.items()]
    nodes += [node(text, text, updated="2025-06-01") for text in UNRELATED[:unrelated]]
    index = VectorStoreIndex(nodes, embed_model=HashEmbedding())
    engine = hybrid_query_engine(index, language="pt", llm=MockLLM(), reranker=None, top_n=10)
    found = engine.retrieve(QUESTION)
    boosted = order(recent(), found)
    assert found[0].node_id == "2019"
    assert [name for name in boosted if name in VERSIONS] == NEWEST_FIRST
    assert all(boosted.index(text) == ids(found).index(text) for text in UNRELATED[:unrelated])


def test_only_relevant_dated_passages_ever_move():
    rng = random.Random(0)
    texts = [*VERSIONS.values(), *UNRELATED]
    moved = 0
    for _ in range(300):
        low, high = rng.choice([(0, 1), (0.7, 0.9), (0, 30), (-11, -1), (-5, 5)])
        scores = sorted((rng.uniform(low, high) for _ in range(rng.randrange(12))), reverse=True)
        given = [
            hit(str(at), score, rng.choice(texts), updated=rng.choice([None, *range(2015, 2025)]))
            for at, score in enumerate(scores)
        ]
        with trace() as recorded:
            result = recent().postprocess_nodes(given, query_str=QUESTION)
        contenders = recorded.queries[0].stages[0].details["factors"]
        assert sorted(ids(result)) == sorted(ids(given))
        assert [one.score for one in result] == scores
        for was, now in zip(given, result, strict=True):
            if was.node_id not in contenders or was.metadata["updated"] is None:
                assert now.node_id == was.node_id
            if int(now.node_id) > int(was.node_id) and given[0].text not in UNRELATED:
                assert now.text not in UNRELATED
        for one, below in combinations(result, 2):
            dates = one.metadata["updated"], below.metadata["updated"]
            if int(one.node_id) > int(below.node_id) and {one.node_id, below.node_id} <= {
                *contenders
            }:
                assert dates[0] > dates[1]
        moved += ids(result) != ids(given)
    assert moved > 100


MIXED = MetadataFilters(
    filters=[
        where("or", team="a", level=2),
        MetadataFilter(key="final", value=None).model_copy(update={"value": True}),
    ]
)


@pytest.mark.parametrize(
    "boost", [recent(), MetadataBoost(filters=MIXED, weight=0.5), recent(filters=MIXED, weight=2)]
)
def test_a_boost_survives_every_way_of_saving_it(boost):
    copies = [
        pickle.loads(pickle.dumps(boost)),
        copy.deepcopy(boost),
        MetadataBoost.from_dict(boost.to_dict()),
        MetadataBoost.from_json(boost.to_json()),
        MetadataBoost(**json.loads(json.dumps(boost.settings()))),
    ]
    given = [hit("a", 0.9, updated=2020), hit("b", 0.9, updated=2021, team="a", final=True)]
    assert {boost, *copies} == {boost}
    assert all(order(one, given) == order(boost, given) for one in copies)
    assert boost != recent(half_life_days=30)


def test_settings_name_only_what_was_given():
    assert recent().settings() == {"key": "updated", "half_life_days": 365}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "give key and half_life_days, or filters and weight"),
        ({"key": "updated"}, "key and half_life_days go together"),
        ({"half_life_days": 30}, "key and half_life_days go together"),
        ({"filters": where(a=1)}, "filters and weight go together"),
        ({"weight": 2}, "filters and weight go together"),
        ({"key": "updated", "half_life_day": 30}, "use half_life_days"),
        ({"key": "", "half_life_days": 30}, "key"),
        ({"key": "updated", "half_life_days": 30, "top_n": 0}, "top_n"),
        *(
            ({**other, name: value}, f"{name}: .* above 0")
            for other, name in [({"key": "a"}, "half_life_days"), ({"filters": MIXED}, "weight")]
            for value in (0, -1, float("nan"), float("inf"), True, "2")
        ),
        *(
            ({"filters": filters, "weight": 2}, "filters: ")
            for filters in ("a=1", {"a": 1}, {"filters": 3}, {"filters": [3]}, where())
        ),
    ],
)
def test_bad_options(options, message):
    with pytest.raises(ConfigurationError, match=message):
        MetadataBoost(**options)
