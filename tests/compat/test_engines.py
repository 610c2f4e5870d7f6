import pytest
from llama_index.core import Settings, get_response_synthesizer
from llama_index.core.postprocessor import LongContextReorder
from llama_index.core.query_engine import RetrieverQueryEngine

from llama_index_hybrid_rerank.compat.engines import configured_llm, is_streaming
from tests.retrievers.hybrid.parts import Fixed


def test_settings_keep_the_llm_in_a_field_that_starts_empty(monkeypatch):
    assert configured_llm() is Settings.llm
    monkeypatch.setattr("llama_index_hybrid_rerank.compat.engines.Settings", type(Settings)())
    assert configured_llm() is None


@pytest.mark.parametrize("streaming", [False, True])
def test_a_synthesizer_records_whether_it_streams(streaming):
    assert is_streaming(get_response_synthesizer(streaming=streaming)) is streaming


def test_a_query_engine_reads_its_parts_from_three_attributes_at_each_query():
    engine = RetrieverQueryEngine(Fixed("x"))
    engine._retriever = Fixed("abc")
    engine._node_postprocessors = [LongContextReorder()]
    engine._response_synthesizer = get_response_synthesizer(response_mode="context_only")
    assert str(engine.query("q")).split() == ["a", "c", "b"]
