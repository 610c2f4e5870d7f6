import pytest
from llama_index.core.embeddings import BaseEmbedding

from llama_index_hybrid_rerank.compat.huggingface import wrapped_sentence_transformer
from tests.helpers import HashEmbedding
from tests.inference.tiny_models import save_tiny_model


@pytest.fixture(scope="module")
def embedding(tmp_path_factory):
    from llama_index.embeddings.huggingface import HuggingFaceEmbedding

    folder = save_tiny_model(tmp_path_factory.mktemp("model"), head=None)
    return HuggingFaceEmbedding(folder, query_instruction="q ", text_instruction="t ")


def test_a_huggingface_embedding_keeps_its_sentence_transformer_in_model(embedding):
    model = wrapped_sentence_transformer(embedding)
    expected = model.encode("q fine", normalize_embeddings=True)
    assert embedding.get_query_embedding("fine") == pytest.approx(expected, abs=1e-5)


def test_its_instructions_are_the_prompts_named_query_and_text(embedding):
    prompts = wrapped_sentence_transformer(embedding).prompts
    assert (prompts["query"], prompts["text"]) == ("q ", "t ")


def test_a_wrapper_that_keeps_another_embedding_in_model_is_seen_through(embedding):
    class Wrapper(HashEmbedding):
        _model: BaseEmbedding = embedding

    assert wrapped_sentence_transformer(Wrapper()).prompts["query"] == "q "
    assert wrapped_sentence_transformer(HashEmbedding()) is None
