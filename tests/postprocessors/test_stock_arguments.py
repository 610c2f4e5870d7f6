"""`CrossEncoderRerank` in the place of either `SentenceTransformerRerank`."""

import copy
import inspect
import pickle
import shutil
from pathlib import Path

import pytest
from llama_index.core import VectorStoreIndex
from llama_index.core.postprocessor import SentenceTransformerRerank
from llama_index.core.schema import MetadataMode

from llama_index_hybrid_rerank import CrossEncoderRerank, hybrid_query_engine
from llama_index_hybrid_rerank.errors import ConfigurationError
from llama_index_hybrid_rerank.postprocessors import cross_encoder
from tests.helpers import ENGLISH_RERANKER, hits, ids, node
from tests.inference.tiny_models import save_tiny_model

QUESTION = "Who pays the fine?"


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("HYBRID_RERANK_CACHE", str(tmp_path_factory.mktemp("exports")))
        yield save_tiny_model(tmp_path_factory.mktemp("model"), max_position_embeddings=512)


def test_cores_arguments_by_position_by_name_and_from_its_dict(model):
    arguments = 2, model, "cpu", True, False
    named = inspect.signature(SentenceTransformerRerank.__init__).bind(None, *arguments).arguments
    del named["self"]
    stock = SentenceTransformerRerank(*arguments)
    given = hits("the driver pays", "trucks leave at dawn", "fine")
    expected = stock.postprocess_nodes(copy.deepcopy(given), query_str=QUESTION)
    for ours in (
        CrossEncoderRerank(*arguments),
        CrossEncoderRerank(**named),
        CrossEncoderRerank.from_dict(stock.to_dict()),
    ):
        result = ours.postprocess_nodes(given, query_str=QUESTION)
        assert ids(result) == ids(expected)
        assert [hit.metadata for hit in result] == [hit.metadata for hit in expected]


def test_the_integrations_arguments_by_position(model, tmp_path):
    keywords = {"max_length": 64, "trust_remote_code": False, "token": None}
    ours = CrossEncoderRerank(Path(model), "cpu", tmp_path, 3, None, keywords)
    assert (ours.model, ours.cache_folder, ours.top_n) == (model, str(tmp_path), 3)
    assert (ours.keep_retrieval_score, ours.max_length) == (False, 64)


def test_no_device_means_the_one_that_llamaindex_infers(model, monkeypatch):
    stock = SentenceTransformerRerank(model=model, trust_remote_code=False)
    assert CrossEncoderRerank(model=model, device=None).device == stock.device
    monkeypatch.setattr(cross_encoder, "infer_torch_device", lambda: "cpu:0")
    assert CrossEncoderRerank(model=model, device=None).backend == "torch"
    assert CrossEncoderRerank(model=model).backend == "onnx"


@pytest.mark.parametrize(
    ("arguments", "options", "message"),
    [
        ((), {"trust_remote_code": True}, "never run.*RerankAdapter"),
        ((2, "m", "cpu", False, True), {}, "trust_remote_code: .*never run"),
        ((), {"cross_encoder_kwargs": {"trust_remote_code": True}}, "never run"),
        ((), {"cross_encoder_kwargs": {"token": "s3cr3t"}}, r"token \(set HF_TOKEN"),
        ((), {"cross_encoder_kwargs": {"local_files_only": True}}, "HF_HUB_OFFLINE"),
        ((), {"cross_encoder_kwargs": {"activation_fn": abs}}, r"logits\(\)"),
        ((), {"cross_encoder_kwargs": {"model_kwargs": {"dtype": "half"}}}, "precision="),
        ((), {"cross_encoder_kwargs": {"device": "cpu"}}, "pass device="),
        ((), {"cross_encoder_kwargs": {"num_labels": 2}}, r"num_labels \(use RerankAdapter"),
        ((), {"cross_encoder_kwargs": "max_length=64"}, "must be a dict"),
        ((), {"cross_encoder_kwargs": {"max_length": 64}, "max_length": 99}, "contradicts"),
        ((2,), {"top_n": 3}, "top_n is given both"),
        ((2, "m", "cpu", False, False, 1), {}, "by position: top_n, model"),
        (("m", 3), {}, "device"),
    ],
)
def test_what_has_no_equal_is_refused_with_what_to_do(arguments, options, message):
    with pytest.raises(ConfigurationError, match=message) as raised:
        CrossEncoderRerank(*arguments, **options)
    assert "s3cr3t" not in str(raised.value)


def test_the_retrieval_score_is_on_copies_and_in_no_prompt(model, rerank):
    given = hits(node("a", "the driver pays", page=1), node("b", "fine", page=2))
    before = copy.deepcopy(given)
    result = rerank(CrossEncoderRerank(model, keep_retrieval_score=True), given, QUESTION)
    assert given == before
    assert {hit.node_id: hit.metadata for hit in result} == {
        "a": {"page": 1, "retrieval_score": 1.0},
        "b": {"page": 2, "retrieval_score": 0.5},
    }
    plain = rerank(CrossEncoderRerank(model), given, QUESTION)
    assert [hit.score for hit in result] == [hit.score for hit in plain]
    for mode in (MetadataMode.LLM, MetadataMode.EMBED):
        assert [hit.get_content(mode) for hit in result] == [hit.get_content(mode) for hit in plain]


async def test_the_engine_keeps_the_fused_score_and_still_drops_copies(model):
    text = "The driver pays the fine within thirty days of the notice."
    nodes = [node("a", text), node("copy", text), node("b", "Trucks leave at dawn.")]
    index = VectorStoreIndex(nodes)
    reranker = CrossEncoderRerank(model, keep_retrieval_score=True)
    engine = hybrid_query_engine(index, reranker=reranker, language="en")
    fused = {hit.node_id: hit.score for hit in engine.retriever.retrieve(QUESTION)}
    for response in (engine.query(QUESTION), await engine.aquery(QUESTION)):
        kept = {hit.node_id: hit.metadata["retrieval_score"] for hit in response.source_nodes}
        assert len(kept) == 2
        assert kept.items() <= fused.items()
    assert not any(hit.metadata for hit in engine.retriever.retrieve(QUESTION))


@pytest.mark.parametrize(
    "clone",
    [
        copy.deepcopy,
        CrossEncoderRerank.model_copy,
        lambda original: pickle.loads(pickle.dumps(original)),
        lambda original: CrossEncoderRerank.from_json(original.to_json()),
    ],
)
def test_a_copy_keeps_the_stock_arguments(model, tmp_path, clone):
    original = CrossEncoderRerank(model, None, tmp_path, 1, True, {"max_length": 64})
    duplicate = clone(original)
    assert duplicate.to_dict() == original.to_dict()
    (hit,) = duplicate.postprocess_nodes(hits("a"), query_str=QUESTION)
    assert hit.metadata == {"retrieval_score": 1.0}


def test_a_hub_model_is_read_from_the_cache_folder(model, tmp_path, monkeypatch):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    repository, commit = tmp_path / "models--nobody--tiny", "a" * 40
    shutil.copytree(model, repository / "snapshots" / commit)
    (repository / "refs").mkdir()
    (repository / "refs" / "main").write_text(commit)
    nodes = [node("a", "the driver pays")]
    cached = CrossEncoderRerank("nobody/tiny", cache_folder=tmp_path)
    assert cached.score(QUESTION, nodes) == CrossEncoderRerank(model).score(QUESTION, nodes)
    with pytest.raises(ConfigurationError, match="neither a folder nor a model"):
        CrossEncoderRerank("nobody/tiny")


@pytest.mark.models
def test_the_weights_are_downloaded_to_the_cache_folder_though_an_export_exists(tmp_path):
    usual = CrossEncoderRerank(ENGLISH_RERANKER)
    moved = CrossEncoderRerank(ENGLISH_RERANKER, cache_folder=tmp_path)
    assert list(tmp_path.glob("models--*/snapshots/*/model.safetensors"))
    nodes = [node("a", "The driver pays.")]
    assert moved.score(QUESTION, nodes) == usual.score(QUESTION, nodes)
