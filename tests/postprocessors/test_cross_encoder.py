import copy
import json
import math
import pickle
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
from llama_index.core import VectorStoreIndex
from llama_index.core.postprocessor import SentenceTransformerRerank

from llama_index_hybrid_rerank import CrossEncoderRerank
from llama_index_hybrid_rerank.errors import ConfigurationError
from llama_index_hybrid_rerank.postprocessors.cross_encoder import default_model
from tests.helpers import ENGLISH_RERANKER, MULTILINGUAL_RERANKER, ROOT, hits, ids, node

TEXTS = {
    ENGLISH_RERANKER: {
        "question": "How long is the warranty of the pump?",
        "answer": "The warranty of the pump lasts 24 months from delivery.",
        "topic": "Pumps and their warranties are handled by the sales team.",
        "other": "Trucks leave the depot at dawn. Each driver signs the log before the gate opens, "
        "and the canteen serves coffee until nine. ",
    },
    MULTILINGUAL_RERANKER: {
        "question": "Qual é o prazo de garantia da bomba?",
        "answer": "A garantia da bomba é de 24 meses a partir da entrega.",
        "topic": "As bombas e suas garantias ficam a cargo da equipe de vendas.",
        "other": "Os caminhões saem do pátio ao amanhecer. Cada motorista assina o livro antes de "
        "o portão abrir, e a cantina serve café até as nove. ",
    },
}
QUESTION, ANSWER, TOPIC, OTHER = TEXTS[ENGLISH_RERANKER].values()


@pytest.fixture(scope="module", params=list(TEXTS), ids=["en", "pt"])
def reranker(request):
    return CrossEncoderRerank(model=request.param)


@pytest.fixture(scope="module")
def english():
    return CrossEncoderRerank(cache_size=0)


@pytest.mark.models
def test_scores_are_the_sigmoid_of_the_stock_scores(english):
    nodes = [node("a", ANSWER, title="Manual"), node("b", TOPIC), node("c", OTHER), node("d", "")]
    stock = SentenceTransformerRerank(model=ENGLISH_RERANKER, top_n=5, device="cpu")
    expected = stock.postprocess_nodes(hits(*nodes), query_str=QUESTION)
    result = english.postprocess_nodes(hits(*nodes), query_str=QUESTION)
    assert ids(result) == ids(expected)
    logits = [float(hit.score) for hit in expected]
    assert english.logits(QUESTION, [hit.node for hit in result]) == pytest.approx(logits, abs=1e-3)
    sigmoids = [1 / (1 + math.exp(-logit)) for logit in logits]
    assert [hit.score for hit in result] == pytest.approx(sigmoids, rel=1e-3)


@pytest.mark.models
@pytest.mark.parametrize(("before", "after"), [(26, 0), (25, 8), (9, 25), (400, 300)])
def test_an_answer_deep_in_a_long_chunk_ranks_first(reranker, before, after):
    question, answer, topic, other = TEXTS[reranker.model].values()
    given = hits(node("topic", topic), node("long", f"{other * before}{answer} {other * after}"))
    assert reranker.backend == "onnx"
    assert ids(reranker.postprocess_nodes(given, query_str=question)) == ["long", "topic"]


@pytest.mark.models
@pytest.mark.parametrize("model", list(TEXTS), ids=["en", "pt"])
@pytest.mark.parametrize(("before", "after"), [(0, 26), (6, 3), (26, 0), (25, 8), (400, 300)])
def test_focused_reading_finds_it_too_and_returns_it_whole(model, before, after):
    question, answer, topic, other = TEXTS[model].values()
    text = f"{other * before}{answer} {other * after}"
    given = hits(node("topic", topic), node("long", text, notes=other * 5, file_path="/a/b.txt"))
    focused = CrossEncoderRerank(model=model, reading="focused", precision="fast")
    best, _ = focused.postprocess_nodes(given, query_str=question)
    assert best.text == text


@pytest.mark.models
def test_focused_reading_scores_a_short_passage_as_whole_reading_does(english):
    nodes = [node("a", ANSWER, title="Manual"), node("b", ""), node("c", "", title="Pump")]
    focused = pickle.loads(pickle.dumps(CrossEncoderRerank(reading="focused")))
    assert focused.reading == "focused"
    assert focused.score(QUESTION, nodes) == english.score(QUESTION, nodes)


@pytest.mark.models
@pytest.mark.parametrize(
    "before", [{}, {"file_path": "/srv/manuals/2024/final" * 6, "n": "7 " * 99}]
)
def test_focused_reading_sees_a_title(before):
    text = OTHER * 30 + "It lasts 24 months. " + OTHER * 5
    nodes = [node(one, text, **before, title=one) for one in ("Warranty of the pump", "Canteen")]
    titled, other = CrossEncoderRerank(reading="focused").score(QUESTION, nodes)
    assert titled > 10 * other


@pytest.mark.models
def test_focused_reading_loads_the_language_detector_before_the_first_question():
    code = (
        "import sys, llama_index_hybrid_rerank as package\n"
        "package.CrossEncoderRerank(reading='focused')\n"
        "assert 'py3langid' in sys.modules"
    )
    subprocess.run([sys.executable, "-c", code], check=True)


@pytest.mark.models
def test_truncation_misses_that_answer():
    given = hits(node("long", OTHER * 26 + ANSWER), node("topic", TOPIC))
    result = CrossEncoderRerank(max_windows=1).postprocess_nodes(given, query_str=QUESTION)
    assert ids(result) == ["topic", "long"]


@pytest.mark.models
def test_fast_stays_close_to_exact(english):
    texts = ANSWER, TOPIC, OTHER, ANSWER + OTHER * 12, OTHER * 12, OTHER * 26 + ANSWER
    nodes = [node("n", text) for text in texts]
    exact = english.logits(QUESTION, nodes)
    fast = CrossEncoderRerank(precision="fast").logits(QUESTION, nodes)
    assert fast != exact
    assert fast == pytest.approx(exact, abs=0.7)


@pytest.mark.models
def test_results_are_plain_and_inputs_untouched(english, rerank):
    given = hits(TOPIC, ANSWER, "", node("broken", "lone \ud800 surrogate"))
    before = copy.deepcopy(given)
    result = rerank(english, given, QUESTION)
    assert given == before
    assert json.loads(result[0].to_json())["score"] == result[0].score > 0.9
    assert {type(hit.score) for hit in result} == {float}
    assert rerank(english, [], QUESTION) == []


@pytest.mark.models
@pytest.mark.parametrize("question", ["", "warranty " * 2000])
def test_any_question_can_be_asked(english, question):
    assert 0 < english.score(question, [node("a", ANSWER)])[0] < 1


@pytest.mark.models
@pytest.mark.parametrize("cache_size", [0, 5])
def test_eight_threads_get_what_one_gets(english, cache_size):
    shared = CrossEncoderRerank(cache_size=cache_size)
    nodes = [node("a", ANSWER), node("b", TOPIC), node("c", OTHER)]
    questions = [QUESTION, "When do trucks leave?", "Who sells pumps?"] * 8
    expected = {question: english.score(question, nodes) for question in set(questions)}
    with ThreadPoolExecutor(8) as pool:
        scores = list(pool.map(lambda question: shared.score(question, nodes), questions))
    assert scores == [expected[question] for question in questions]


@pytest.mark.models
def test_in_a_stock_engine_a_threshold_leaves_a_cake_recipe_unanswered():
    index = VectorStoreIndex([node("answer", ANSWER), node("other", OTHER)])
    engine = index.as_query_engine(node_postprocessors=[CrossEncoderRerank(min_score=0.01)])
    assert ids(engine.query(QUESTION).source_nodes) == ["answer"]
    assert engine.query("How do I bake a carrot cake?").source_nodes == []


@pytest.mark.models
@pytest.mark.parametrize(
    "clone",
    [
        copy.deepcopy,
        lambda original: original.model_copy(update={"top_n": 1}),
        lambda original: pickle.loads(pickle.dumps(original)),
        lambda original: CrossEncoderRerank.from_json(original.to_json()),
    ],
)
def test_a_copy_works_and_so_does_its_original(english, clone):
    nodes = [node("a", ANSWER)]
    assert clone(english).score(QUESTION, nodes) == english.score(QUESTION, nodes)


@pytest.mark.models
def test_a_pickle_keeps_which_options_were_given(english):
    assert pickle.loads(pickle.dumps(english)).model_fields_set == {"cache_size"}


@pytest.mark.models
def test_a_warm_start_needs_neither_torch_nor_the_network(english):
    script = """
import sys
def no_network(event, _):
    if event in ("socket.connect", "socket.getaddrinfo"):
        raise SystemExit(event)
sys.addaudithook(no_network)
from llama_index.core.schema import TextNode
from llama_index_hybrid_rerank import CrossEncoderRerank
CrossEncoderRerank().score("who?", [TextNode(text="me")])
print(sorted({"torch", "transformers", "onnx"} & set(sys.modules)))
"""
    output = subprocess.check_output([sys.executable, "-c", script], cwd=ROOT, text=True)
    assert output.strip() == "[]"


@pytest.mark.parametrize(
    "options", [{"precision": "int8"}, {"max_windows": 0}, {"model": ""}, {"batch": 2}]
)
def test_bad_options_are_refused(options):
    with pytest.raises(ConfigurationError, match=next(iter(options))):
        CrossEncoderRerank(**options)


def test_the_default_model_follows_the_language():
    assert default_model("en-GB") == ENGLISH_RERANKER
    assert default_model("pt-BR") == default_model("German") == MULTILINGUAL_RERANKER


@pytest.mark.models
def test_logits_are_what_is_blended(english):
    lowest, *middle, highest = english.for_blending([0.0, 0.5, 0.75, 1.0])
    assert middle == pytest.approx([0, math.log(3)])
    assert -40 < lowest < -30 < 30 < highest < 40
