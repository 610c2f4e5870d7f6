"""What an adapter does with blank passages and first-stage scores holds in `tune` and parents."""

from llama_index.core import Document, StorageContext, VectorStoreIndex
from llama_index.core.postprocessor.types import BaseNodePostprocessor

from llama_index_hybrid_rerank import ParentChildChunker, hybrid_query_engine
from llama_index_hybrid_rerank.evaluation import GoldenSet
from llama_index_hybrid_rerank.evaluation.tuning.recording import Recording
from tests.helpers import ids, node
from tests.index.test_unknown_stores import Homemade


class Shortest(BaseNodePostprocessor):
    keep_retrieval_score: bool = True

    def _postprocess_nodes(self, nodes, query_bundle=None):
        for hit in nodes:
            hit.score = 1 / len(hit.text)
        return sorted(nodes, key=lambda hit: -hit.score)


def test_the_replay_is_the_engines_list():
    store, nodes = Homemade(), [node("blank", ""), node("a", "pump oil"), node("b", "pump valves")]
    for one in nodes:
        one.embedding = [1.0] * 64
        one.metadata, one.excluded_embed_metadata_keys = {"tenant": "A"}, ["tenant"]
    store.add(nodes)
    index = VectorStoreIndex.from_vector_store(store)
    engine = hybrid_query_engine(index, reranker=Shortest(), reranker_weight=20, diversity=False)
    (question,) = GoldenSet.from_records([{"query": "pump", "node_id": "a"}])
    hits, replayed = (
        engine.retrieve("pump"),
        Recording(question, engine.retriever).replay(engine)[0],
    )
    assert ids(replayed) == ids(hits) == ["a", "b", "blank"]
    assert [hit.metadata["retrieval_score"] for hit in replayed] == [
        hit.metadata["retrieval_score"] for hit in hits
    ]


def test_a_parent_keeps_the_retrieval_score_of_its_chunk():
    storage = StorageContext.from_defaults()
    chunker = ParentChildChunker(docstore=storage.docstore, chunk_size=4, tokenizer=str.split)
    children = chunker([Document(text="The pump hums. Oil runs out fast.")])
    index = VectorStoreIndex(children, storage_context=storage)
    (parent,) = hybrid_query_engine(index, reranker=Shortest(), parents=True).retrieve("pump")
    assert parent.node_id == children[0].parent_node.node_id
    assert 0 < parent.metadata["retrieval_score"] < 1
