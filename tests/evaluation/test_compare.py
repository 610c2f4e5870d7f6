import csv
import json
import subprocess
import sys
from html.parser import HTMLParser

import openpyxl
import pytest
from llama_index.core.postprocessor.types import BaseNodePostprocessor
from llama_index.core.query_engine import RetrieverQueryEngine

from llama_index_hybrid_rerank import BM25Retriever, hybrid_query_engine
from llama_index_hybrid_rerank.errors import ConfigurationError
from llama_index_hybrid_rerank.evaluation import GoldenSet, compare, evaluate
from llama_index_hybrid_rerank.retrievers.dense import DenseRetriever
from tests.evaluation.support import Canned, OverlapRerank, labelled
from tests.helpers import ids, node, where

HOSTILE = '=HYPERLINK("x");=1+1 <script>alert(1)</script> [red]{{ 7*7 }} \x1b[2J'


def test_an_index_is_split_into_its_stages(collection):
    index, golden = collection
    comparison = compare(index, golden, reranker=OverlapRerank())
    assert list(comparison) == ["bm25", "dense", "fused", "reranked"]


def test_each_stage_scores_as_it_does_alone(collection):
    index, golden = collection
    engine = hybrid_query_engine(index, reranker=OverlapRerank(), top_n=20)
    alone = {
        "bm25": BM25Retriever.from_defaults(index=index, similarity_top_k=20),
        "dense": DenseRetriever(index, similarity_top_k=20),
        "fused": engine.retriever,
        "reranked": engine,
    }
    comparison = compare(engine.with_config(engine.config.replace(top_n=3)), golden)
    for name, system in alone.items():
        assert dict(comparison[name]) == pytest.approx(dict(evaluate(system, golden))), name
    assert list(compare(index, golden, reranker=None)) == ["bm25", "dense", "fused"]


@pytest.mark.parametrize("parents", [False, True])
@pytest.mark.parametrize("diversity", [False, True])
@pytest.mark.parametrize("reranker", [None, OverlapRerank()])
def test_the_users_postprocessors_still_run_last(collection, reranker, diversity, parents):
    class Reversed(BaseNodePostprocessor):
        def _postprocess_nodes(self, nodes, query_bundle=None):
            return nodes[::-1]

    index, golden = collection[0], collection[1].sample(3)
    options = {"reranker": reranker, "diversity": diversity, "parents": parents, "top_n": 2}
    engine = hybrid_query_engine(index, **options)
    final = compare(index, golden, node_postprocessors=[Reversed()], **options).final
    for result in final.results:
        assert ids(result.passages[::-1][:2]) == ids(engine.retrieve(result.question.text))


def test_filters_hold_in_every_stage(collection):
    index, golden = collection
    engine = hybrid_query_engine(index, reranker=OverlapRerank()).with_filters(where(tenant="z"))
    reports = compare(engine, golden.sample(3)).values()
    assert not any(result.passages for report in reports for result in report.results)


def test_differences_are_paired_and_put_in_words():
    golden = labelled(**{f"q{n}": "a" for n in range(12)})
    good, poor = (Canned({q.text: list(order) for q in golden}) for order in ("ax", "xa"))
    comparison = compare({"poor": poor, "same": poor, "good": good}, golden, metrics="mrr")
    change = comparison.difference("good")
    assert (change.mean, change.better, change.significant) == (0.5, 12, True)
    assert not comparison.difference("same").significant
    assert comparison.summary()[0].startswith("good is better than poor: mrr +0.500")


def test_diagnosis():
    low = [node(f"x{n}", "low") for n in range(5)]
    retriever = Canned(
        {
            "fine": ["fine"],
            "never": ["x"],
            "low": [*low, "a"],
            "hurt": ["a", node("x", "hurt")],
            "cake": ["x"],
        }
    )
    engine = RetrieverQueryEngine(retriever, node_postprocessors=[OverlapRerank(top_n=9)])
    golden = labelled(fine="fine", never="a", low="a", hurt="a", cake=None)
    expected = {
        "never": "never_retrieved",
        "low": "ranked_low",
        "hurt": "reranker_worse",
        "cake": "not_refused",
    }
    for systems in (engine, {"mine": engine}):
        comparison = compare(systems, golden, metrics="ndcg@3")
        assert {f.question.text: f.cause for f in comparison.diagnosis} == expected
    assert "For 1 question, the reranker made it worse." in str(comparison)


@pytest.fixture
def hostile():
    golden = GoldenSet.from_records([{"id": "@id", "query": HOSTILE, "passage": HOSTILE + " gone"}])
    retriever = Canned({HOSTILE: [node("<img src=x>", "<iframe>")]})
    return compare({"<b>one": retriever, "[/two]": retriever}, golden)


def test_text_stays_text_in_the_page(hostile):
    tags, text = {}, []
    parser = HTMLParser()
    parser.handle_starttag = lambda tag, attributes: tags.setdefault(tag, []).extend(attributes)
    parser.handle_data = text.append
    parser.feed(hostile.to_html())
    assert "svg" in tags
    assert not tags.keys() & {"script", "img", "iframe", "link"}
    assert not {name for found in tags.values() for name, _ in found} & {"src", "href"}
    assert HOSTILE in text


def test_text_stays_text_in_the_terminal(hostile):
    assert "[red]{{ 7*7 }}" in str(hostile)
    assert "[/two]" in str(hostile)
    assert "\x1b" not in str(hostile)


def test_text_stays_text_in_spreadsheets(hostile, tmp_path):
    for saved in (hostile, hostile.final):
        saved.save(tmp_path / "r.csv")
        saved.save(tmp_path / "r.xlsx")
        row = list(csv.reader((tmp_path / "r.csv").read_text("utf-8-sig").splitlines()))[1]
        assert row[:2] == ["'@id", f"'{HOSTILE}"]
        cell = openpyxl.load_workbook(tmp_path / "r.xlsx").active["B2"]
        assert (cell.data_type, cell.value) == ("s", HOSTILE.replace("\x1b", " "))


def test_json(hostile, tmp_path):
    hostile.save(tmp_path / "new" / "r.json")
    saved = json.loads((tmp_path / "new" / "r.json").read_text("utf-8"))
    assert saved["systems"]["[/two]"]["metrics"]["ndcg@10"] == 0
    assert saved["differences"]["[/two]"]["ndcg@10"]["low"] is None
    assert saved["diagnosis"][0]["cause"] == "never_retrieved"


def test_bad_arguments_are_refused(hostile):
    with pytest.raises(ConfigurationError, match="by name"):
        compare([Canned({})], labelled(q="a"))
    with pytest.raises(ConfigurationError, match="Unknown option language"):
        compare({"a": Canned({})}, labelled(q="a"), language="pt")
    with pytest.raises(ConfigurationError, match=r"\.html"):
        hostile.save("report.pdf")


def test_the_name_is_the_function_though_its_module_is_imported_first():
    program = (
        "import llama_index_hybrid_rerank.evaluation.compare as first\n"
        "from llama_index_hybrid_rerank.evaluation.side_by_side import compare as earlier\n"
        "from llama_index_hybrid_rerank.evaluation import compare\n"
        "print(callable(compare), compare is first is earlier)"
    )
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "True True\n"
