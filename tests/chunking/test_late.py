import numpy as np
import pytest
from llama_index.core import Document, VectorStoreIndex
from llama_index.core.ingestion import IngestionPipeline
from llama_index.core.schema import TextNode
from llama_index.core.storage.docstore import SimpleDocumentStore

from llama_index_hybrid_rerank import LateChunker, ParentChildChunker, RecursiveChunker
from llama_index_hybrid_rerank.chunking.late import LateEmbedding
from llama_index_hybrid_rerank.errors import ConfigurationError
from llama_index_hybrid_rerank.inference.token_vectors import TokenEncoder
from tests.chunking.support import assert_faithful, cut
from tests.helpers import HashEmbedding

pytestmark = pytest.mark.models

BERLIN = "Berlin is the capital of Germany. It has almost four million inhabitants."
LISBON = "Lisbon is the capital of Portugal. It has half a million inhabitants."


def direct(model, text, nodes, *, prompt="", normalize=True):
    """Each node's mean token vector, from the library's own pass over the whole text."""
    vectors = model.encode(prompt + text, prompt="", output_value="token_embeddings").numpy()
    offsets = model.tokenizer(prompt + text, return_offsets_mapping=True)["offset_mapping"]
    ends = np.array(offsets)[:, 1] - len(prompt)
    means = np.array(
        [vectors[(ends > n.start_char_idx) & (ends <= n.end_char_idx)].mean(axis=0) for n in nodes]
    )
    return means / np.linalg.norm(means, axis=1, keepdims=True) if normalize else means


def embeddings(nodes):
    return np.array([node.embedding for node in nodes])


@pytest.fixture(scope="module")
def late(english_embedding):
    return LateChunker(embed_model=english_embedding, chunk_size=10)


def test_vectors_equal_a_direct_computation(late, english_embedding):
    nodes = cut(late, BERLIN)
    assert len(nodes) == 2
    expected = direct(english_embedding._model, BERLIN, nodes)
    np.testing.assert_allclose(embeddings(nodes), expected, atol=1e-5)
    np.testing.assert_allclose(
        late.embed_model.get_query_embedding("Berlin"),
        english_embedding.get_query_embedding("Berlin"),
        atol=1e-5,
    )


def test_the_models_prompts_are_used():
    chunker = LateChunker(model="intfloat/e5-small-v2", chunk_size=10)
    model = chunker.embed_model.encoder.model
    nodes = cut(chunker, BERLIN)
    expected = direct(model, BERLIN, nodes, prompt="passage: ")
    np.testing.assert_allclose(embeddings(nodes), expected, atol=1e-5)
    question = chunker.embed_model.get_query_embedding("Berlin")
    np.testing.assert_allclose(question, model.encode("query: Berlin"), atol=1e-5)


def test_a_model_that_does_not_normalise_is_not_normalised(multilingual_embedding):
    model = multilingual_embedding._model
    embed_model = LateEmbedding(encoder=TokenEncoder(model, text_prompt="trecho: "))
    text = "A rescisão 👍 é regida pelo artigo 3.\r\n\r\nEla exige aviso prévio de trinta dias."
    nodes = cut(LateChunker(embed_model=embed_model, chunk_size=16, language="pt"), text)
    expected = direct(model, text, nodes, prompt="trecho: ", normalize=False)
    np.testing.assert_allclose(embeddings(nodes), expected, atol=1e-4)


def test_a_pronoun_keeps_its_subject(late, english_embedding):
    documents = [Document(id_="berlin", text=BERLIN), Document(id_="lisbon", text=LISBON)]
    question = "How many people live in Berlin?"

    def margin(chunker, embed_model):
        index = VectorStoreIndex(chunker(documents), embed_model=embed_model)
        hits = index.as_retriever(similarity_top_k=4).retrieve(question)
        scores = {hit.node.ref_doc_id: hit.score for hit in hits if hit.text.startswith("It")}
        return scores["berlin"] - scores["lisbon"]

    plain = RecursiveChunker(chunk_size=10, tokenizer=english_embedding._model.tokenizer)
    assert margin(plain, english_embedding) < 0.05
    assert margin(late, late.embed_model) > 0.2


def test_a_long_document_goes_in_overlapping_windows(late, english_embedding):
    words = ["red", "green", "blue", "tall", "old", "new", "wet"] * 90
    text = " ".join(words)  # 630 tokens; a window holds 254, and 191 of them are new
    nodes = cut(late, text)
    assert_faithful(nodes, text, late)
    for first_word, node in [(0, nodes[24]), (191, nodes[26]), (630 - 254, nodes[-1])]:
        shift = len(" ".join([*words[:first_word], ""])) if first_word else 0
        window = " ".join(words[first_word : first_word + 254])
        moved = node.model_copy(
            update={
                "start_char_idx": node.start_char_idx - shift,
                "end_char_idx": node.end_char_idx - shift,
            }
        )
        expected = direct(english_embedding._model, window, [moved])
        np.testing.assert_allclose(embeddings([node]), expected, atol=1e-5)


@pytest.mark.parametrize(
    "text",
    ["", "\u200b", "# A\nb\n# \u200b\n\x00", "a1-" * 200, "x" * 500],
    ids=["empty", "no tokens", "dropped characters", "no spaces", "one word"],
)
def test_awkward_documents(late, text):
    nodes = cut(late, text)
    assert_faithful(nodes, text, late)
    assert all(np.linalg.norm(node.embedding) == pytest.approx(1, abs=1e-4) for node in nodes)


def test_a_lone_surrogate_shifts_no_offset(late):
    broken, clean = (late([TextNode(text=f"{mark} {BERLIN}")]) for mark in ("\ud800", "?"))
    np.testing.assert_allclose(embeddings(broken), embeddings(clean), atol=1e-6)


async def test_vectors_survive_a_pipeline(late):
    documents = [Document(text=BERLIN)]
    pipeline = IngestionPipeline(transformations=[late, late.embed_model], disable_cache=True)
    for nodes in (pipeline.run(documents=documents), await pipeline.arun(documents=documents)):
        np.testing.assert_allclose(embeddings(nodes), embeddings(late(documents)), atol=1e-6)


def test_late_children_see_beyond_their_parent(late, english_embedding):
    chunker = ParentChildChunker(
        docstore=SimpleDocumentStore(), child_chunker=late, parent_chunk_size=10
    )
    nodes = cut(chunker, BERLIN)
    assert len({node.parent_node.node_id for node in nodes}) == 2
    expected = direct(english_embedding._model, BERLIN, nodes)
    np.testing.assert_allclose(embeddings(nodes), expected, atol=1e-5)


def test_other_pooling_is_refused(english_embedding, monkeypatch):
    monkeypatch.setattr(english_embedding._model[1], "pooling_mode", "cls")
    with pytest.raises(ConfigurationError, match="has cls pooling"):
        LateChunker(embed_model=english_embedding)


def test_bad_options(english_embedding, tmp_path):
    with pytest.raises(ConfigurationError, match="needs token vectors"):
        LateChunker(embed_model=HashEmbedding())
    with pytest.raises(ConfigurationError, match="cannot go with model"):
        LateChunker(embed_model=english_embedding, model="other")
    with pytest.raises(ConfigurationError, match="Cannot load"):
        LateChunker(model=str(tmp_path))
