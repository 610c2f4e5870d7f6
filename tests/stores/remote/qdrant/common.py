from llama_index.core.schema import QueryBundle
from llama_index.core.vector_stores.utils import node_to_metadata_dict
from qdrant_client import models

from llama_index_hybrid_rerank import QdrantBM25Store
from tests.helpers import node, uuid_for
from tests.stores.remote.qdrant.engine import DENSE_NAME


def open_store(place):
    return QdrantBM25Store(client=place[0], collection_name=place[1])


def passage(name, text="pump", **metadata):
    return node(uuid_for(name), text, document=name, **metadata)


def names(found):
    """The sorted names of passages, or of the hits on them."""
    return sorted(getattr(each, "node", each).ref_doc_id for each in found)


def share(place):
    size = models.VectorParams(size=2, distance="Dot")
    place[0].create_collection(place[1], {DENSE_NAME: size})


def write_dense(place, nodes):
    """The points that `QdrantVectorStore` writes."""
    points = [
        models.PointStruct(
            id=each.node_id, vector={DENSE_NAME: [1.0, 0.0]}, payload=node_to_metadata_dict(each)
        )
        for each in nodes
    ]
    place[0].upsert(place[1], points)


def delete_point(place, name):
    selector = models.Filter(must=[models.HasIdCondition(has_id=[uuid_for(name)])])
    place[0].delete(place[1], selector)


def fused(store, filters=None, top_k=10):
    retriever = store.as_hybrid_retriever(filters=filters, similarity_top_k=top_k)
    return retriever.retrieve(QueryBundle("pump", embedding=[1.0, 0.0]))


def scores(store):
    return {hit.node_id: hit.score for hit in store.search("pump", top_k=1000)}
