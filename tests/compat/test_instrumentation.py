from contextlib import contextmanager

import pytest
from llama_index.core import VectorStoreIndex
from llama_index.core.instrumentation import get_dispatcher
from llama_index.core.instrumentation.span_handlers import NullSpanHandler
from llama_index.core.postprocessor.types import BaseNodePostprocessor

from llama_index_hybrid_rerank.compat.instrumentation import set_span_handler, span_kind
from tests.helpers import hits, node


class Unchanged(BaseNodePostprocessor):
    def _postprocess_nodes(self, nodes, query_bundle=None):
        return nodes


class UnchangedAsync(Unchanged):
    @get_dispatcher().span
    async def _apostprocess_nodes(self, nodes, query_bundle=None):
        return nodes


@contextmanager
def spans():
    """The kind and the arguments of each span that has a kind."""
    seen = []

    class Recorder(NullSpanHandler):
        def span_enter(self, id_, bound_args, instance=None, **_):
            if kind := span_kind(id_, instance):
                seen.append((kind, list(bound_args.arguments.values())))

    handler = Recorder()
    set_span_handler(handler, installed=True)
    try:
        yield seen
    finally:
        set_span_handler(handler, installed=False)


def stock_engine(postprocessor):
    return VectorStoreIndex([node("a", "a")]).as_query_engine(node_postprocessors=[postprocessor])


def test_span_ids_name_the_method_for_each_part_of_a_query():
    engine = stock_engine(Unchanged())
    with spans() as seen:
        engine.query("a")
    assert [kind for kind, _ in seen] == ["query", "retrieve", "postprocess", "answer"]


@pytest.mark.parametrize("postprocessor", [Unchanged, UnchangedAsync])
async def test_async_methods_have_spans_too(postprocessor):
    engine = stock_engine(postprocessor())
    with spans() as seen:
        await engine.aquery("a")
    kinds = list(dict.fromkeys(kind for kind, _ in seen))
    assert kinds == ["query", "retrieve", "postprocess", "answer"]


def test_a_postprocessors_span_is_given_its_hits_and_its_question():
    given = hits("a")
    with spans() as seen:
        Unchanged().postprocess_nodes(given, query_str="q")
    ((_, (nodes, question)),) = seen
    assert (nodes, question.query_str) == (given, "q")


def test_the_root_dispatcher_reads_its_handler_list_anew_for_each_span():
    before = get_dispatcher().span_handlers
    held = list(before)
    with spans() as seen:
        assert before == held
        Unchanged().postprocess_nodes([], query_str="heard")
    Unchanged().postprocess_nodes([], query_str="unheard")
    assert len(seen) == 1
    assert get_dispatcher().span_handlers == held
