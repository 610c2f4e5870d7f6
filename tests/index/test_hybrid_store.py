import pytest
from llama_index.core import Settings, StorageContext, VectorStoreIndex, load_index_from_storage
from llama_index.core.ingestion import IngestionPipeline
from llama_index.core.node_parser import SentenceSplitter
from llama_index.core.storage.docstore import SimpleDocumentStore
from llama_index.core.vector_stores import MetadataFilter, MetadataFilters, SimpleVectorStore
from llama_index.core.vector_stores.types import (
    BasePydanticVectorStore,
    VectorStoreQuery,
    VectorStoreQueryResult,
)

from llama_index_hybrid_rerank import (
    BM25Retriever,
    BM25Store,
    HybridVectorStore,
    hybrid_query_engine,
)
from llama_index_hybrid_rerank.errors import ConfigurationError, InputError, StoreError
from llama_index_hybrid_rerank.stores.text import MAX_NODE_CHARS
from tests.helpers import HashEmbedding, ids, node, uuid_for, where
from tests.indexes import KINDS, document, index_over, sources, staff_handbook, vector_store


@pytest.fixture(params=KINDS)
def kind(request):
    return request.param


@pytest.fixture
def store(kind):
    return HybridVectorStore(vector_store(kind), BM25Store(language="pt"))


@pytest.fixture
def index(store):
    return index_over(store, staff_handbook())


def lexical(store, question):
    return sources(store.lexical_store.search(question, top_k=10))


def hybrid(index, **options):
    return index.as_retriever(vector_store_query_mode="hybrid", **options)


def fail(*args, **kwargs):
    raise OSError("disk full")


def test_inserts_refreshes_and_deletes_reach_bm25(index, store):
    index.insert(document("frota", "A frota tem seguro."))
    index.refresh_ref_docs([document("ferias", "O recesso dura dez dias.")])
    index.delete_ref_doc("salario")
    assert lexical(store, "seguros") == ["frota"]
    assert lexical(store, "recesso") == ["ferias"]
    assert lexical(store, "férias salário") == []


async def test_ingestion_upserts_reach_bm25(store):
    pipeline = IngestionPipeline(
        transformations=[SentenceSplitter(), Settings.embed_model],
        vector_store=store,
        docstore=SimpleDocumentStore(),
    )
    pipeline.run(documents=[document("d", "diária antiga")])
    await pipeline.arun(documents=[document("d", "reembolso novo")])
    assert (lexical(store, "antiga"), lexical(store, "reembolso")) == ([], ["d"])


async def test_alpha_zero_is_purely_lexical(index):
    retriever = hybrid(index, alpha=0, similarity_top_k=3)
    assert sources(retriever.retrieve("salarios")) == ["salario"]
    assert sources(await retriever.aretrieve("salarios")) == ["salario"]


def test_alpha_one_is_purely_dense(index):
    dense = index.as_retriever(similarity_top_k=3).retrieve("trinta dias")
    both = hybrid(index, alpha=1, similarity_top_k=3).retrieve("trinta dias")
    assert [(h.node_id, h.score) for h in both] == [(h.node_id, h.score) for h in dense]


def test_the_stock_engine_answers_in_hybrid_mode(index):
    engine = index.as_query_engine(vector_store_query_mode="hybrid", alpha=0.3, sparse_top_k=5)
    assert sources(engine.query("err4021").source_nodes)[0] == "erro"


@pytest.mark.parametrize("mode", ["default", "hybrid", "sparse"])
def test_filters_hold_in_every_mode(index, mode):
    retriever = index.as_retriever(
        vector_store_query_mode=mode, filters=where(None, tenant="a"), similarity_top_k=5
    )
    found = sources(retriever.retrieve("salário e férias"))
    assert "ferias" in found
    assert "salario" not in found


def test_document_and_node_ids_restrict_both_sides(index, store):
    def ask(**restriction):
        query = VectorStoreQuery(
            query_embedding=Settings.embed_model.get_query_embedding("férias salário"),
            query_str="férias salário",
            mode="hybrid",
            similarity_top_k=5,
            **restriction,
        )
        return store.query(query).nodes

    (kept,) = ask(doc_ids=["salario"])
    assert kept.ref_doc_id == "salario"
    assert [found.node_id for found in ask(node_ids=[kept.node_id])] == [kept.node_id]


def test_deleting_by_filter_takes_the_same_nodes_from_both(index, store):
    store.delete_nodes()
    store.delete_nodes(filters=where(None, tenant="a"))
    assert sources(index.as_retriever(similarity_top_k=5).retrieve("dia")) == ["salario"]
    assert [kept.ref_doc_id for kept in store.get_nodes()] == ["salario"]


def test_ids_and_filters_must_both_match_to_delete(index, store):
    by_document = {stored.ref_doc_id: stored.node_id for stored in store.get_nodes()}
    store.delete_nodes([by_document["ferias"], by_document["salario"]], where(tenant="a"))
    remaining = index.as_retriever(similarity_top_k=5).retrieve("dia")
    assert sorted(sources(remaining)) == ["erro", "salario"]


def test_an_index_is_adopted_without_embedding_again(kind, monkeypatch):
    index = index_over(vector_store(kind), staff_handbook())
    index.delete_ref_doc("erro")
    with monkeypatch.context() as patch:
        patch.setattr(HashEmbedding, "_get_text_embedding", fail)
        store = HybridVectorStore.adopt(index, BM25Store(language="pt"))
    index.insert(document("frota", "A frota tem seguro."))
    assert sorted(lexical(store, "férias seguro placa")) == ["ferias", "frota"]


def test_a_failed_lexical_write_is_named_and_sync_repairs_it(index, store, monkeypatch):
    late = node(uuid_for("late"), "pedágio", document="late")
    with monkeypatch.context() as patch:
        patch.setattr(BM25Store, "add", fail)
        patch.setattr(BM25Store, "delete", fail)
        with pytest.raises(StoreError, match=r"lexical store failed.*disk full.*sync"):
            index.insert_nodes([late])
        with pytest.raises(StoreError, match="lexical store failed to delete"):
            index.delete_ref_doc("ferias")
    store.sync()
    assert lexical(store, "pedágio férias") == ["late"]


def test_a_failed_dense_write_leaves_bm25_alone(index, store, monkeypatch):
    monkeypatch.setattr(type(store.vector_store), "add", fail)
    with pytest.raises(StoreError, match="vector store failed") as raised:
        index.insert(document("late", "pedágio"))
    assert isinstance(raised.value.__cause__, OSError)
    assert lexical(store, "pedágio") == []


def test_an_oversized_node_reaches_neither_store():
    store = HybridVectorStore(SimpleVectorStore(), BM25Store())
    with pytest.raises(InputError):
        store.add([node("big", "a" * (MAX_NODE_CHARS + 1)).model_copy(update={"embedding": [1]})])
    assert store.vector_store.data.embedding_dict == {}


def reopened(folder, lexical_store):
    store = HybridVectorStore(SimpleVectorStore.from_persist_dir(str(folder)), lexical_store)
    context = StorageContext.from_defaults(persist_dir=str(folder), vector_store=store)
    return load_index_from_storage(context)


def test_a_restart(tmp_path):
    with BM25Store(tmp_path / "bm25.db", language="pt") as first:
        index = index_over(HybridVectorStore(SimpleVectorStore(), first), staff_handbook())
        index.storage_context.persist(tmp_path)
    with BM25Store(tmp_path / "bm25.db") as second:
        found = hybrid(reopened(tmp_path, second), alpha=0.3).retrieve("salarios")
    assert sources(found)[0] == "salario"


def test_hybrid_mode_never_silently_runs_without_bm25(tmp_path):
    index_over(SimpleVectorStore(), staff_handbook()).storage_context.persist(tmp_path)
    index = reopened(tmp_path, BM25Store(language="pt"))
    assert index.as_retriever().retrieve("dias")
    with pytest.raises(StoreError, match=r"sync\(index\)"):
        hybrid(index).retrieve("salarios")
    index.vector_store.sync(index)
    assert sources(hybrid(index, alpha=0.3).retrieve("salarios"))[0] == "salario"


def test_a_store_with_text_fills_an_empty_lexical_store_itself():
    dense = vector_store("qdrant")
    index_over(dense, staff_handbook())
    index = VectorStoreIndex.from_vector_store(HybridVectorStore(dense, BM25Store(language="pt")))
    assert sources(hybrid(index, alpha=0).retrieve("salarios")) == ["salario"]


class RowNumberStore(BasePydanticVectorStore):
    """Like Faiss: no text, no filters, and ids of its own."""

    stores_text: bool = False
    rows: int = 0

    @property
    def client(self):
        return None

    def add(self, nodes, **kwargs):
        self.rows += len(nodes)
        return [str(row) for row in range(self.rows - len(nodes), self.rows)]

    def delete(self, ref_doc_id, **kwargs):
        raise NotImplementedError

    def query(self, query, **kwargs):
        if query.filters:
            raise ValueError("Metadata filters are not implemented")
        rows = range(min(self.rows, query.similarity_top_k))
        return VectorStoreQueryResult(ids=list(map(str, rows)), similarities=[-r for r in rows])


def test_a_store_with_its_own_ids_and_no_filters():
    index = index_over(HybridVectorStore(RowNumberStore(), BM25Store()), staff_handbook())
    retriever = hybrid(index, filters=where(tenant="b"), similarity_top_k=1)
    assert sources(retriever.retrieve("qualquer")) == ["salario"]


@pytest.mark.parametrize("refusal", [ValueError, TypeError])
def test_a_store_that_lists_only_by_id_can_be_wrapped(refusal):
    class ByIdStore(RowNumberStore):
        stores_text: bool = True

        def get_nodes(self, node_ids=None, filters=None):
            raise refusal("node_ids are needed")

    index = VectorStoreIndex.from_vector_store(HybridVectorStore(ByIdStore(), BM25Store()))
    retriever = BM25Retriever.from_defaults(index=index)
    index.insert(document("frota", "seguro"))
    assert sources(retriever.retrieve("seguro")) == ["frota"]


@pytest.mark.parametrize("key", ["doc_id", "document_id"])
def test_filters_read_metadata_that_the_vector_store_overwrites(store, key):
    first, second = (node(uuid_for(name), "multa", **{key: name}) for name in "xy")
    index = index_over(store)
    index.insert_nodes([first, second])
    not_x = MetadataFilters(filters=[MetadataFilter(key=key, operator="!=", value="x")])
    assert ids(index.as_retriever(filters=not_x).retrieve("multa")) == [second.node_id]
    store.delete_nodes(filters=not_x)
    assert ids(store.get_nodes()) == [first.node_id]


def test_a_write_before_the_first_search_does_not_prevent_the_fill(kind):
    plain = index_over(vector_store(kind), staff_handbook())
    store = HybridVectorStore(plain.vector_store, BM25Store(language="pt"))
    context = StorageContext.from_defaults(vector_store=store, docstore=plain.docstore)
    index = VectorStoreIndex(index_struct=plain.index_struct, storage_context=context)
    index.insert(document("frota", "A frota tem seguro."))
    found = BM25Retriever.from_defaults(index=index).retrieve("salários e seguros")
    assert sorted(sources(found)) == ["frota", "salario"]


def test_indexes_that_share_a_wrapped_default_store_stay_apart():
    store = HybridVectorStore(SimpleVectorStore(), BM25Store())
    context = StorageContext.from_defaults(vector_store=store)
    indexes = {
        key: VectorStoreIndex([node(key, f"fee {key}")], storage_context=context) for key in "xy"
    }
    for key, index in indexes.items():
        engine = hybrid_query_engine(index, reranker=None)
        engine.refresh()
        assert ids(engine.retrieve("fee")) == [key]
        assert ids(BM25Retriever.from_defaults(index=index).retrieve("fee")) == [key]
        assert store.lexical_store.count() == 2


def test_nodes_of_an_earlier_run_are_not_served(tmp_path):
    for text in ("The fee is ten.", "The fee is twenty."):
        with BM25Store(tmp_path / "bm25.db") as durable:
            store = HybridVectorStore(SimpleVectorStore(), durable)
            engine = hybrid_query_engine(index_over(store, [document("fee", text)]), reranker=None)
            assert [hit.text for hit in engine.retrieve("fee")] == [text]


def test_an_engine_outlives_the_adoption_of_its_index():
    index = index_over(SimpleVectorStore(), staff_handbook())
    engine = hybrid_query_engine(index, language="pt", reranker=None)
    HybridVectorStore.adopt(index, BM25Store(language="pt"))
    narrower = engine.with_config(engine.config.replace(top_n=1))
    assert sources(narrower.retrieve("salários")) == ["salario"]


def test_swapped_arguments_are_refused():
    with pytest.raises(ConfigurationError, match="vector store and then a lexical store"):
        HybridVectorStore(BM25Store(), SimpleVectorStore())


async def test_get_nodes_has_what_the_vector_store_held_before_it_was_wrapped():
    raw = vector_store("qdrant")
    index_over(raw, staff_handbook())
    assert len(HybridVectorStore(raw, BM25Store()).get_nodes()) == len(raw.get_nodes()) == 3
    found = await HybridVectorStore(raw, BM25Store()).aget_nodes(filters=where(tenant="b"))
    assert [each.ref_doc_id for each in found] == ["salario"]


def test_get_nodes_by_id_sees_writes_that_went_around_the_wrapper():
    raw, (old, new) = vector_store("qdrant"), (node(uuid_for(name), name) for name in "ab")
    store = HybridVectorStore(raw, BM25Store())
    index_over(store).insert_nodes([old])
    index_over(raw).insert_nodes([new])
    raw.delete_nodes([old.node_id])
    assert ids(store.get_nodes([old.node_id, new.node_id])) == [new.node_id]
