from llama_index.core.schema import MetadataMode

from llama_index_hybrid_rerank import FixedChunker
from llama_index_hybrid_rerank.chunking.nodes import header_paths
from tests.chunking.support import cut, texts


def test_full_chunks_overlap():
    chunker = FixedChunker(chunk_size=4, chunk_overlap=2, tokenizer=str.split)
    assert texts(cut(chunker, "a b c. D e\n\nf g")) == ["a b c. D", "c. D e\n\nf", "e\n\nf g"]


def test_the_default_overlap_is_an_eighth():
    first, second = cut(FixedChunker(chunk_size=16, tokenizer=str.split), "a " * 20)
    assert (len(first.text.split()), len(second.text.split())) == (16, 6)


def test_text_without_spaces_overlaps_too():
    chunker = FixedChunker(chunk_size=4, chunk_overlap=1, tokenizer=list)
    assert texts(cut(chunker, "abcdefghij")) == ["abcd", "defg", "ghij"]


def test_a_chunk_across_sections_records_them_all_and_shows_the_first():
    [node] = cut(FixedChunker(), "# Frota\nUm.\n## Multas\nDois.\n## Pneus\nTrês.")
    assert header_paths(node) == [("Frota",), ("Frota", "Multas"), ("Frota", "Pneus")]
    for mode in (MetadataMode.EMBED, MetadataMode.LLM):
        assert node.get_metadata_str(mode) == "header_path: Frota"
