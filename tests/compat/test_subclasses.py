"""What our subclasses assume of their parents, beyond the hooks that these offer."""

import inspect

from llama_index.core import Document
from llama_index.core.node_parser import SentenceSplitter
from llama_index.core.retrievers import BaseRetriever, QueryFusionRetriever

from llama_index_hybrid_rerank import HybridFusionRetriever
from tests.retrievers.hybrid.parts import Fixed


def own_members(kind):
    return {name for name in vars(kind) if not name.startswith(("__", "_abc_"))}


def test_the_stock_fusions_constructor_sets_no_attribute_that_we_do_not_know_of():
    stock, ours = QueryFusionRetriever([Fixed("a")]), HybridFusionRetriever([Fixed("a")])
    assert {name for name in vars(stock) if not hasattr(ours, name)} == set()


def test_the_stock_fusions_constructor_takes_no_option_that_ours_lacks():
    stock, ours = map(inspect.signature, (QueryFusionRetriever, HybridFusionRetriever))
    assert stock.parameters.keys() - ours.parameters.keys() == set()


def test_skipping_the_stock_fusions_constructor_skips_no_other():
    assert QueryFusionRetriever.__bases__ == (BaseRetriever,)


def test_the_stock_fusion_has_no_public_method_or_hook_that_we_inherit():
    inherited = own_members(QueryFusionRetriever) - own_members(HybridFusionRetriever)
    reachable = {name for name in inherited if name[0] != "_" or hasattr(BaseRetriever, name)}
    assert reachable == set()


async def test_a_node_parser_sets_offsets_metadata_and_links_in_one_method_that_chunkers_replace():
    class Untouched(SentenceSplitter):
        def _postprocess_parsed_nodes(self, nodes, parent_doc_map):
            return nodes

    def added(nodes):
        return nodes[0].start_char_idx, nodes[0].metadata, nodes[0].next_node is not None

    documents = [Document(text="fleet " * 150, metadata={"year": 2024})]
    stock, ours = (kind(chunk_size=100, chunk_overlap=0) for kind in (SentenceSplitter, Untouched))
    assert added(stock(documents)) == (0, {"year": 2024}, True)
    assert added(ours(documents)) == added(await ours.acall(documents)) == (None, {}, False)
