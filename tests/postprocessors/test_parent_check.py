"""In an engine, a parent is served only while the vector store allows all that it says."""

import pytest
from llama_index.core import Document, StorageContext, VectorStoreIndex
from llama_index.core.node_parser import HierarchicalNodeParser, get_leaf_nodes
from llama_index.core.schema import MetadataMode, NodeRelationship
from llama_index.core.storage.docstore import SimpleDocumentStore

from llama_index_hybrid_rerank import ParentChildChunker, ParentExpander
from llama_index_hybrid_rerank.chunking import parent_child
from tests.helpers import ids, where
from tests.index.engines import engine_over
from tests.index.places import Qdrant

TEXT = "The pump hums. The valve leaks. The oil runs. Code is 9911."


@pytest.fixture(params=["listing their children", "as 0.1 stored them"])
def family(request, monkeypatch):
    if request.param == "as 0.1 stored them":
        finish = parent_child.link_neighbours

        def without_lists(parents):
            for parent in parents:
                parent.relationships.pop(NodeRelationship.CHILD, None)
            finish(parents)

        monkeypatch.setattr(parent_child, "link_neighbours", without_lists)
    storage, hidden = StorageContext.from_defaults(), ["tenant"]
    document = Document(
        text=TEXT,
        metadata={"tenant": "A"},
        excluded_embed_metadata_keys=hidden,
        excluded_llm_metadata_keys=hidden,
    )
    chunker = ParentChildChunker(docstore=storage.docstore, chunk_size=3, tokenizer=str.split)
    children = chunker([document])
    assert len(children) == 4
    return VectorStoreIndex(children, storage_context=storage), children


def read(index, tenant="A", **options):
    engine = engine_over(index, parents=True, retriever_top_k=1, top_n=1, **options)
    return engine.with_filters(where(tenant=tenant)).retrieve("hums")


def move(index, children):
    for child in children:
        index.vector_store.data.metadata_dict[child.node_id]["tenant"] = "B"


@pytest.mark.parametrize("change", ["deleted", "moved", "redacted"])
def test_children_stand_in_where_a_far_sibling_was_taken_away(family, change):
    index, (*_, last) = family
    assert [hit.text for hit in read(index)] == [TEXT]
    if change == "deleted":
        index.delete_nodes([last.node_id])
    elif change == "moved":
        move(index, [last])
    else:
        index.insert_nodes([last.model_copy(update={"text": "Code is gone."})])
    assert [hit.text for hit in read(index)] == ["The pump hums."]


def test_a_document_that_is_moved_whole_takes_its_parent_along(family):
    index, children = family
    move(index, children)
    assert not read(index)
    assert [(hit.text, hit.metadata["tenant"]) for hit in read(index, "B")] == [(TEXT, "B")]


def test_llama_indexs_own_hierarchy_is_checked_too():
    parser = HierarchicalNodeParser.from_defaults(chunk_sizes=[64, 8], chunk_overlap=0)
    nodes = parser([Document(text=TEXT)])
    storage = StorageContext.from_defaults()
    storage.docstore.add_documents(nodes)
    index = VectorStoreIndex(leaves := get_leaf_nodes(nodes), storage_context=storage)
    engine = engine_over(index, parents=True)
    assert [hit.text for hit in engine.retrieve("hums")] == [TEXT]
    index.delete_nodes([leaves[-1].node_id])
    assert "9911" not in " ".join(hit.text for hit in engine.retrieve("hums"))


@pytest.mark.parametrize("change", ["a leaf redacted", "the parent moved"])
def test_a_hierarchy_in_another_store_gives_away_nothing(tmp_path, change):
    parser = HierarchicalNodeParser.from_defaults(chunk_sizes=[64, 16], chunk_overlap=0)
    nodes = parser([Document(text=TEXT, metadata={"tenant": "A"})])
    place, docstore = Qdrant(tmp_path), SimpleDocumentStore()
    docstore.add_documents(nodes)
    root, last = nodes[0], get_leaf_nodes(nodes)[-1]
    place.add(nodes if change == "the parent moved" else get_leaf_nodes(nodes))
    parents = ParentExpander(docstore=docstore)
    engine = engine_over(place.index(), parents=parents, filters=where(tenant="A"))
    assert root.node_id in ids(engine.retrieve("hums"))
    if change == "the parent moved":
        place.set_field(root.node_id, "tenant", "B")
    else:
        place.set_text(last.node_id, "withdrawn")
    assert root.node_id not in ids(engine.retrieve("hums"))


def test_a_field_that_all_children_gained_is_their_parents_too(family):
    index, children = family
    for child in children:
        index.vector_store.data.metadata_dict[child.node_id]["team"] = "audit"
    (hit,) = read(index, filters=where(team="audit"))
    assert hit.node.get_content(MetadataMode.LLM) == TEXT
