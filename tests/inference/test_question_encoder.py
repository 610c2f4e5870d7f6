import numpy as np
import pytest

from llama_index_hybrid_rerank.compat.huggingface import wrapped_sentence_transformer
from llama_index_hybrid_rerank.inference import question_encoder
from llama_index_hybrid_rerank.inference.question_encoder import load_question_encoder
from llama_index_hybrid_rerank.inference.source import locate_model
from tests.helpers import ENGLISH_EMBEDDING

pytestmark = pytest.mark.models


def test_the_export_embeds_like_the_original(english_embedding):
    encode = load_question_encoder(
        locate_model(ENGLISH_EMBEDDING), lambda: wrapped_sentence_transformer(english_embedding)
    )
    for question in ["a", "Who pays for a SPEEDING ticket?", "long " * 900]:
        expected = english_embedding.get_query_embedding(question)
        np.testing.assert_allclose(encode(question), expected, atol=1e-4)


def test_an_export_that_differs_is_dropped_for_good(english_embedding, monkeypatch, tmp_path):
    monkeypatch.setenv("HYBRID_RERANK_CACHE", str(tmp_path))
    monkeypatch.setattr(question_encoder, "_TOLERANCE", -1)
    source = locate_model(ENGLISH_EMBEDDING)
    assert (
        load_question_encoder(source, lambda: wrapped_sentence_transformer(english_embedding))
        is None
    )
    assert load_question_encoder(source, lambda: pytest.fail("exported again")) is None
