"""Chunkers and their embedding models through pickle, deepcopy and dicts."""

import copy
import json
import pickle

import pytest
from llama_index.core import MockEmbedding, Settings
from llama_index.core.storage.docstore import SimpleDocumentStore

from llama_index_hybrid_rerank import (
    FixedChunker,
    LateChunker,
    ParentChildChunker,
    RecursiveChunker,
    SemanticChunker,
)
from llama_index_hybrid_rerank.chunking.strategies import make_chunker
from llama_index_hybrid_rerank.errors import ConfigurationError
from tests.chunking.support import CHUNKERS, cut
from tests.helpers import ENGLISH_EMBEDDING, HashEmbedding

TEXT = "# Frota\n\n" + "Multa grave paga. " * 6 + "Férias anuais vencem. " * 6


def pickled(original):
    return pickle.loads(pickle.dumps(original))


def restored(original, **given):
    return type(original).from_dict(json.loads(original.to_json()), **given)


def chunks(chunker):
    return [(node.node_id, node.text, node.embedding) for node in cut(chunker, TEXT)]


def assert_copies_work(chunker, make_copy):
    unused = make_copy(chunker)
    expected = chunks(chunker)
    assert len(expected) > 1
    assert chunks(unused) == chunks(make_copy(chunker)) == chunks(chunker) == expected


@pytest.mark.parametrize("make_copy", [pickled, copy.deepcopy, restored])
@pytest.mark.parametrize("name", ["fixed", "recursive", "overlapping", "semantic"])
def test_a_copy_cuts_like_the_original(name, make_copy):
    assert_copies_work(CHUNKERS[name](chunk_size=16, language="pt"), make_copy)


@pytest.mark.parametrize("child", [None, "fixed", "overlapping", "semantic"])
@pytest.mark.parametrize(
    "make_copy", [copy.deepcopy, lambda one: restored(one, docstore=SimpleDocumentStore())]
)
def test_a_copy_keeps_its_child_chunker(child, make_copy):
    options = {"child_chunker": CHUNKERS[child](chunk_size=16)} if child else {"chunk_size": 16}
    assert_copies_work(ParentChildChunker(docstore=SimpleDocumentStore(), **options), make_copy)


def test_what_a_dict_cannot_hold_is_asked_for_and_reaches_the_child():
    model, docstore = HashEmbedding(dimensions=8), SimpleDocumentStore()
    child = SemanticChunker(embed_model=model, tokenizer=str.split, chunk_size=8)
    chunker, given = ParentChildChunker(docstore=docstore, child_chunker=child), {}
    for name, value in {"embed_model": model, "tokenizer": str.split, "docstore": docstore}.items():
        with pytest.raises(ConfigurationError, match=name):
            restored(chunker, **given)
        given[name] = value
    assert chunks(restored(chunker, **given)) == chunks(chunker)


def test_a_child_chunker_of_another_class_is_asked_for():
    class Custom(FixedChunker):
        pass

    chunker = ParentChildChunker(docstore=SimpleDocumentStore(), child_chunker=Custom())
    with pytest.raises(ConfigurationError, match="Custom; pass it as child_chunker="):
        restored(chunker, docstore=chunker.docstore)


def test_an_id_function_is_asked_for():
    chunker = RecursiveChunker(id_func=lambda position, _: str(position))
    with pytest.raises(ConfigurationError, match="id_func"):
        restored(chunker)
    assert chunks(restored(chunker, id_func=chunker.id_func)) == chunks(chunker)


def test_a_model_that_llama_index_can_load_needs_no_settings(monkeypatch):
    monkeypatch.setattr(Settings, "_embed_model", None)
    monkeypatch.delenv("OPENAI_API_KEY", raising=False)
    chunker = SemanticChunker(embed_model=MockEmbedding(embed_dim=5))
    assert restored(chunker).embed_model.embed_dim == 5


@pytest.mark.models
@pytest.mark.parametrize("make_copy", [pickled, copy.deepcopy, restored])
@pytest.mark.parametrize("name", ["semantic", "late"])
def test_copies_with_a_local_model(name, make_copy, english_embedding):
    Settings.embed_model = english_embedding
    chunker = make_chunker(name, language="pt", embed_model=english_embedding, chunk_size=16)
    given = {"tokenizer": chunker.tokenizer} if (name, make_copy) == ("semantic", restored) else {}
    assert_copies_work(chunker, lambda one: make_copy(one, **given))


@pytest.mark.models
@pytest.mark.parametrize("make_copy", [pickled, copy.deepcopy, restored])
def test_a_copy_of_a_late_embedding_keeps_its_prompts(make_copy):
    prompts = {"query_instruction": "question: ", "text_instruction": "answer: "}
    model = LateChunker(model=ENGLISH_EMBEDDING, **prompts).embed_model
    expected = model.get_query_embedding("fine"), model.get_text_embedding("fine")
    other = make_copy(model)
    assert (other.get_query_embedding("fine"), other.get_text_embedding("fine")) == expected
