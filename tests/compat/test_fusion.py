"""What `compat.fusion` assumes of `QueryFusionRetriever`."""

import inspect

import pytest
from llama_index.core.retrievers import QueryFusionRetriever
from llama_index.core.retrievers.fusion_retriever import FUSION_MODES

from llama_index_hybrid_rerank.compat.fusion import STOCK_NUM_QUERIES, FusionHooks, own_fusion
from tests.helpers import hits
from tests.retrievers.hybrid.parts import Fixed


def test_the_stock_class_searches_four_queries_by_default():
    default = inspect.signature(QueryFusionRetriever).parameters["num_queries"].default
    assert default == STOCK_NUM_QUERIES


@pytest.mark.parametrize(
    "name",
    [
        *("_get_queries", "_aget_queries"),
        *("_run_sync_queries", "_run_async_queries", "_run_nested_async_queries"),
        *("_handle_recursive_retrieval", "_ahandle_recursive_retrieval"),
    ],
)
def test_each_method_that_we_replace_has_the_stock_ones_shape(name):
    stock, ours = (
        (list(inspect.signature(method).parameters), inspect.iscoroutinefunction(method))
        for method in (getattr(QueryFusionRetriever, name), vars(FusionHooks)[name])
    )
    assert stock == ours


@pytest.mark.parametrize("mode", FUSION_MODES)
def test_each_mode_calls_the_method_that_we_call_with_lists_by_query_and_position(mode):
    def noting(name):
        return lambda self, results, **options: calls.append((name, results, options)) or []

    calls = []
    names = ("_reciprocal_rerank_fusion", "_relative_score_fusion", "_simple_fusion")
    methods = {name: noting(name) for name in names}
    stock, ours = (
        type("Own", (base,), dict(methods))([Fixed("a")], mode=mode, num_queries=1, use_async=False)
        for base in (QueryFusionRetriever, FusionHooks)
    )
    stock.retrieve("q")
    own_fusion(ours)({("q", 0): hits("a")})
    assert calls[0] == calls[1]
