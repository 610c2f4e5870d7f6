"""What an engine promises over every vector store, each of them the real thing."""

from contextlib import closing
from random import Random

import pytest
from llama_index.core import Document
from llama_index.core.schema import MetadataMode
from llama_index.core.storage.docstore import SimpleDocumentStore

from llama_index_hybrid_rerank import (
    BM25Store,
    HybridFusionRetriever,
    HybridVectorStore,
    ParentChildChunker,
    ParentExpander,
)
from tests.filters.random_filters import passing_ids
from tests.helpers import HashEmbedding, ids, node, uuid_for, where
from tests.index.engines import (
    Witness,
    bm25_of,
    dense_of,
    engine_over,
    eventually,
    names,
    passage,
    writes_to_bm25,
)
from tests.index.places import PLACES, kinds
from tests.index.typed_filters import any_filters, typed_nodes

A, B = where(tenant="A"), where(tenant="B")
PASSAGES = [
    passage("secret", "pump pump failure ERR-4021 in the north plant"),
    passage("manual", "pump manual for the night shift"),
    passage("oil", "oil for each pump and each valve of the plant"),
    passage("holiday", "holiday rules"),
    passage("theirs", "pump failure ERR-7777", tenant="B"),
]
SECRET, NEW = uuid_for("secret"), passage("new", "gasket ZX-450B")


def on(**capabilities):
    return pytest.mark.parametrize("place", kinds(**capabilities), indirect=True)


@pytest.fixture
def place(request, tmp_path):
    with closing(PLACES[request.param](tmp_path)) as place:
        yield place


@pytest.fixture
def filled(place):
    place.add(PASSAGES)
    return place


@pytest.fixture(params=["plain", "wrapped"])
def host(request, tmp_path):
    """Starts an engine as an API host would. Hosts of one name have one BM25 file."""
    opened = []

    def start(place, name="host", **options):
        opened.append(lexical := BM25Store(tmp_path / f"{name}.db"))
        if request.param == "wrapped":
            return engine_over(place.index(lexical), **options)
        return engine_over(place.index(), store=lexical, **options)

    def stop():
        while opened:
            opened.pop().close()

    start.stop = stop
    yield start
    stop()


@on()
async def test_an_existing_index_is_adopted_without_embedding_it_again(filled, host, monkeypatch):
    monkeypatch.setattr(HashEmbedding, "_get_text_embeddings", None)
    for engine in (engine_over(filled.index()), host(filled)):
        assert names(bm25_of(engine).retrieve("ERR-4021"))[0] == "secret"
        best, second, *_ = dense_of(engine).retrieve("holiday rules")
        assert best.metadata["name"] == "holiday"
        assert best.score > second.score
        assert names(engine.retrieve("what is ERR-7777?"))[0] == "theirs"
        assert names((await engine.aquery("what is ERR-7777?")).source_nodes)[0] == "theirs"


@on()
def test_an_engine_starts_before_the_first_insert(place, host):
    engine = host(place)
    assert engine.with_filters(A).retrieve("pump ERR-4021") == []
    place.elsewhere("add", PASSAGES)
    engine.refresh()
    assert names(bm25_of(engine).retrieve("ERR-4021"))[0] == "secret"


@on()
def test_a_filter_means_the_same_in_both_searches(place):
    random = Random(3)
    nodes = typed_nodes(random, 30)
    place.add(nodes)
    engine = engine_over(place.index())
    for _ in range(25):
        filters = any_filters(random)
        for retriever in engine.with_filters(filters).retriever.retrievers:
            assert set(ids(retriever.retrieve("common"))) == passing_ids(nodes, filters), filters


@on(has_fields=True)
@pytest.mark.parametrize("owner", ["B", None])
async def test_a_passage_that_was_moved_is_read_by_its_new_tenant_alone(filled, host, owner):
    witness = Witness()
    running = host(filled, reranker=witness)
    assert names(running.with_filters(A).retrieve("ERR-4021"))[0] == "secret"
    filled.elsewhere("set_field", SECRET, "tenant", owner)
    for engine in (running, engine_over(filled.index(), reranker=witness)):
        witness.texts.clear()
        left = {"manual", "oil", "holiday"}
        assert set(names(engine.with_filters(A).retrieve("pump ERR-4021"))) == left
        assert set(names(await engine.with_filters(A).aretrieve("pump ERR-4021"))) == left
        assert witness.texts
        assert "ERR-4021" not in " ".join(witness.texts)
        assert ("secret" in names(engine.with_filters(B).retrieve("north"))) == (owner == "B")
        engine.refresh()
        found = bm25_of(engine.with_filters(B)).retrieve("north")
        assert [hit.metadata["tenant"] for hit in found] == (["B"] if owner else [])


@on(deletes=True)
def test_a_deleted_passage_is_not_served_and_the_list_is_refilled(filled, host):
    engine = host(filled, retriever_top_k=2, top_n=2).with_filters(A)
    assert names(bm25_of(engine).retrieve("pump")) == ["secret", "manual"]
    filled.elsewhere("delete", SECRET)
    assert names(bm25_of(engine).retrieve("pump")) == ["manual", "oil"]
    assert "secret" not in names(engine.retrieve("ERR-4021"))


@on(has_text=True)
def test_words_that_were_taken_out_are_not_served(filled, host):
    engine = host(filled)
    filled.elsewhere("set_text", SECRET, "withdrawn")
    assert "ERR-4021" not in " ".join(hit.text for hit in engine.retrieve("ERR-4021"))
    engine.refresh()
    assert names(bm25_of(engine).retrieve("withdrawn")) == ["secret"]


@on()
def test_what_another_process_adds_is_found_with_no_call(filled, host):
    with closing(host(filled, refresh_interval=0.05)) as engine:
        filled.elsewhere("add", [NEW])
        eventually(lambda: names(bm25_of(engine).retrieve("ZX-450B")) == ["new"])


@on(deletes=True)
def test_a_host_never_serves_what_another_host_deleted(filled, host):
    reader, writer = host(filled, "reader"), filled.index()
    HybridVectorStore.adopt(writer, BM25Store())
    writer.delete_nodes([SECRET])
    writer.insert_nodes([NEW])
    assert "secret" not in names(reader.retrieve("ERR-4021"))
    host.stop()
    filled.restart()
    restarted = host(filled, "reader")
    assert "secret" not in names(restarted.retrieve("ERR-4021"))
    assert names(bm25_of(restarted).retrieve("ZX-450B")) == ["new"]


@on()
def test_a_restart_reads_only_what_differs(filled, host, monkeypatch):
    host(filled)
    host.stop()
    filled.elsewhere("add", [NEW])
    if filled.has_fields:
        filled.elsewhere("set_field", SECRET, "tenant", "B")
    filled.restart()
    compared, added = writes_to_bm25(monkeypatch)
    engine = host(filled)
    assert set(names(compared)) == {"new", *(["secret"] if filled.has_fields else [])}
    assert sorted(names(added)) == sorted(set(names(compared)))
    compared.clear()
    engine.refresh()
    assert not compared


@on(has_text=True)
async def test_a_query_with_codes_is_checked_in_one_request(filled, host, monkeypatch):
    engine = host(filled).with_filters(A)
    backend, requests = type(engine._parts.view.backend), []
    fetch = backend.fetch
    monkeypatch.setattr(backend, "fetch", lambda *asked: requests.append(1) or fetch(*asked))
    engine.retrieve("pump ERR-4021 ERR-7777 holiday")
    await engine.aretrieve("pump ERR-4021 ERR-7777 holiday")
    assert len(requests) == 2


@on(deletes=True)
def test_writes_through_the_wrapper_reach_both_stores(filled):
    index = filled.index()
    wrapper = HybridVectorStore.adopt(index, BM25Store())
    engine = engine_over(index)

    def held():
        lexical = {each.node_id: each.text for each in wrapper.lexical_store.iter_nodes()}
        dense = dense_of(engine).retrieve("pump")
        assert sorted(lexical.items()) == sorted((hit.node_id, hit.text) for hit in dense)
        return sorted(names(dense))

    index.insert_nodes([passage("secret", "rewritten"), NEW])
    assert held() == ["holiday", "manual", "new", "oil", "secret", "theirs"]
    index.delete_ref_doc("manual")
    wrapper.delete("oil")
    index.delete_nodes([SECRET])
    wrapper.delete_nodes(filters=B)
    assert held() == ["holiday", "new"]
    wrapper.clear()
    assert held() == []


@on(has_fields=True)
@pytest.mark.parametrize("mode", ["hybrid", "sparse", "default"])
async def test_llama_indexs_own_retriever_over_the_wrapper_obeys_the_store(filled, mode):
    HybridVectorStore.adopt(index := filled.index(), BM25Store())
    retriever = index.as_retriever(vector_store_query_mode=mode, filters=A, similarity_top_k=9)
    assert "secret" in names(retriever.retrieve("pump"))
    filled.elsewhere("set_field", SECRET, "tenant", "B")
    filled.elsewhere("delete", uuid_for("oil"))
    assert set(names(await retriever.aretrieve("pump"))) - {"holiday"} == {"manual"}


@on(has_fields=True)
@pytest.mark.parametrize("change", ["moved", "deleted"])
def test_a_parent_does_not_give_away_a_chunk_that_was_taken_away(place, change):
    docstore, text = SimpleDocumentStore(), "The pump hums. The code is 9911."
    chunker = ParentChildChunker(docstore=docstore, chunk_size=4, tokenizer=str.split)
    hidden = {"excluded_embed_metadata_keys": ["tenant"], "excluded_llm_metadata_keys": ["tenant"]}
    _, code = children = chunker([Document(text=text, metadata={"tenant": "A"}, **hidden)])
    place.add(children)
    expander = ParentExpander(docstore=docstore)
    engine = engine_over(place.index(), parents=expander).with_filters(A)
    assert [hit.text for hit in engine.retrieve("pump")] == [text]
    if change == "moved":
        place.elsewhere("set_field", code.node_id, "tenant", "B")
    else:
        place.elsewhere("delete", code.node_id)
    assert [hit.text for hit in engine.retrieve("pump")] == ["The pump hums."]


@pytest.mark.parametrize("place", sorted({*kinds(has_fields=True)} - {"lancedb"}), indirect=True)
def test_a_field_that_the_store_gained_is_filtered_on_and_shown_to_no_model(place):
    """A LanceDB table's fields are fixed by its first rows."""
    place.add([node(SECRET, "pump")])
    engine = engine_over(place.index())
    place.elsewhere("set_field", SECRET, "cleared_for", "audit")
    (hit,) = engine.with_filters(where(cleared_for="audit")).retrieve("pump")
    assert hit.node.get_content(MetadataMode.LLM) == "pump"


@on()
def test_the_wrapper_alone_searches_and_lists_its_nodes(place):
    index = place.index(BM25Store())
    index.insert_nodes(PASSAGES)
    retriever = index.as_retriever(vector_store_query_mode="sparse")
    assert names(retriever.retrieve("ERR-4021"))[0] == "secret"
    assert sorted(ids(index.vector_store.get_nodes())) == sorted(ids(PASSAGES))


@on(deletes=True, has_text=False)
def test_adopting_does_not_bring_a_deleted_document_back(filled):
    index = filled.index()
    index.delete_ref_doc("secret")
    HybridVectorStore.adopt(index, BM25Store())
    assert "secret" not in names(engine_over(index).retrieve("ERR-4021"))


@on(has_sync_client=True)
def test_a_fused_stock_retriever_finds_what_it_finds_alone(filled):
    index = filled.index(store_nodes_override=True)
    index.insert_nodes([NEW])
    stock = index.as_retriever(similarity_top_k=9)
    fused = HybridFusionRetriever([stock], similarity_top_k=9)
    assert set(names(fused.retrieve("pump"))) == set(names(stock.retrieve("pump")))


@on(has_fields=True)
def test_a_chunk_follows_its_new_parent_after_an_edit_elsewhere(place):
    docstore = SimpleDocumentStore()
    chunker = ParentChildChunker(docstore=docstore, chunk_size=3, tokenizer=str.split)
    place.add(old := chunker([Document(id_="d", text="The pump hums. The oil runs.")]))
    engine = engine_over(place.index(), parents=ParentExpander(docstore=docstore))
    new = chunker([Document(id_="d", text="The pump hums. The oil leaks.")])
    assert old[0].node_id == new[0].node_id
    for child in old:
        place.delete(child.node_id)
    place.add(new)
    assert bm25_of(engine).retrieve("hums")[0].node.parent_node == new[0].parent_node
    assert [hit.text for hit in engine.retrieve("hums")] == ["The pump hums. The oil leaks."]
