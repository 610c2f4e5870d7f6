from concurrent.futures import ThreadPoolExecutor

import pytest
from llama_index.core import PromptTemplate, Settings
from llama_index.core.base.response.schema import AsyncStreamingResponse, StreamingResponse
from llama_index.core.bridge.pydantic import Field
from llama_index.core.callbacks import CallbackManager, CBEventType, LlamaDebugHandler
from llama_index.core.postprocessor import KeywordNodePostprocessor, LongContextReorder
from llama_index.core.prompts.mixin import PromptMixin
from llama_index.core.query_engine import RetrieverQueryEngine

from llama_index_hybrid_rerank import (
    HybridConfig,
    HyDE,
    MultiQuery,
    ParentChildChunker,
    hybrid_query_engine,
    trace,
)
from llama_index_hybrid_rerank.errors import ConfigurationError
from llama_index_hybrid_rerank.postprocessors.base import BaseRerank
from tests.helpers import HashEmbedding, ScriptedLLM, where
from tests.indexes import KINDS, document, index_over, sources, staff_handbook, vector_store


class SharedWords(BaseRerank):
    """Scores the share of the question's words that a passage has."""

    seen: list = Field(default_factory=list)

    def score(self, query, nodes):
        self.seen.extend(node.ref_doc_id for node in nodes)
        words = set(query.lower().split())
        return [len(words & set(node.text.lower().split())) / len(words) for node in nodes]


@pytest.fixture(params=KINDS)
def index(request):
    return index_over(vector_store(request.param), staff_handbook())


@pytest.fixture
def plain_index():
    return index_over(vector_store("default"), staff_handbook())


@pytest.fixture
def llm():
    return ScriptedLLM(replies=["Trinta dias."])


def engine_for(index, **options):
    return hybrid_query_engine(index, **{"language": "pt", "reranker": None, **options})


def broken(*args, **kwargs):
    raise ConnectionError("embedding service down")


async def test_it_answers_sync_and_async(index, llm):
    engine = engine_for(index, llm=llm, top_n=1)
    assert isinstance(engine, RetrieverQueryEngine)
    for response in (engine.query("ferias"), await engine.aquery("ferias")):
        assert (str(response), sources(response.source_nodes)) == ("Trinta dias.", ["ferias"])
        assert "not_found" not in response.metadata
    assert "trinta dias por ano" in llm.prompts[0]
    assert "salário" not in llm.prompts[0]


async def test_it_streams(index, llm):
    engine = engine_for(index, llm=llm, streaming=True)
    assert list(engine.query("férias").response_gen) == ["Trinta ", "dias."]
    response = await engine.aquery("férias")
    assert [piece async for piece in response.async_response_gen()] == ["Trinta ", "dias."]


def test_no_passage_is_embedded_again(index, monkeypatch):
    monkeypatch.setattr(HashEmbedding, "_get_text_embeddings", broken)
    assert sources(engine_for(index).retrieve("err4021"))[0] == "erro"


async def test_not_found_does_not_call_the_llm(plain_index, llm):
    engine = engine_for(plain_index, llm=llm, reranker=SharedWords(), min_score=0.5)
    for response in (engine.query("receita bolo"), await engine.aquery("receita bolo")):
        assert str(response) == "Não encontrei essa informação nos documentos."
        assert (response.metadata, response.source_nodes) == ({"not_found": True}, [])
    assert llm.prompts == []


async def test_not_found_streams_like_an_answer(plain_index):
    engine = engine_for(plain_index, streaming=True, not_found_message="Nada.")
    view = engine.with_filters(where(tenant="nobody"))
    response = view.query("férias")
    assert isinstance(response, StreamingResponse)
    assert list(response.response_gen) == ["Nada."]
    response = await view.aquery("férias")
    assert isinstance(response, AsyncStreamingResponse)
    assert [piece async for piece in response.async_response_gen()] == ["Nada."]


def test_a_failure_is_raised_or_marked_and_never_looks_like_not_found(plain_index, monkeypatch):
    monkeypatch.setattr(HashEmbedding, "_get_query_embedding", broken)
    with pytest.raises(ConnectionError):
        engine_for(plain_index).query("férias")
    engine = engine_for(plain_index, on_error="degrade")
    assert sources(engine.query("férias").source_nodes) == ["ferias"]
    for question in ("férias", "bolo"):
        assert "embedding service down" in engine.query(question).metadata["degraded"][0]


def test_no_reranker_or_llm_sees_another_tenant(index, llm):
    reranker = SharedWords()
    engine = engine_for(index, llm=llm, reranker=reranker)
    engine.with_filters(where(None, tenant="a")).query("salário")
    assert set(reranker.seen) == {"ferias", "erro"}
    assert "quinto dia" not in llm.prompts[0]
    assert sources(engine.retrieve("salário"))[0] == "salario"


def test_views_only_narrow_and_keep_their_filters(index):
    engine = engine_for(index, filters=where("or", tenant="b", year=2022))
    view = engine.with_filters(where(tenant="a"))
    assert sources(view.retrieve("férias")) == ["erro"]
    assert sources(view.with_filters(None).retrieve("férias")) == ["erro"]
    assert sources(view.with_config(view.config.replace(top_n=9)).retrieve("férias")) == ["erro"]


def test_one_engine_serves_tenants_from_many_threads(index):
    engine = engine_for(index)

    def tenants_seen(tenant):
        hits = engine.with_filters(where(tenant=tenant)).retrieve("dia das férias")
        return {hit.metadata["tenant"] for hit in hits}

    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(tenants_seen, "ab" * 20)) == [{"a"}, {"b"}] * 20


def test_deletes_show_at_once_and_inserts_after_refresh(index):
    engine = engine_for(index, lexical_weight=1)
    index.delete_ref_doc("ferias")
    index.insert(document("frota", "A frota tem seguro."))
    assert engine.retrieve("férias") == []
    engine.refresh()
    assert sources(engine.retrieve("seguros")) == ["frota"]


def test_near_copies_are_dropped_before_the_cut():
    text = "O reembolso de pedágio é pago em folha mediante comprovante entregue ao gestor da base"
    copies = [document(f"copy{n}", text + "." * n) for n in range(3)]
    index = index_over(vector_store("default"), [*copies, document("other", "O pedágio tem tag.")])
    found = engine_for(index, reranker=SharedWords(), top_n=2).retrieve("reembolso de pedágio")
    assert [name[:4] for name in sources(found)] == ["copy", "othe"]


def test_parents_replace_their_children():
    index = index_over(vector_store("default"))
    text = " ".join(f"A regra {n} trata do pátio da base." for n in range(12)) + " Há seguro."
    chunker = ParentChildChunker(docstore=index.docstore, chunk_size=32, parent_chunk_size=512)
    index.insert_nodes(chunker.get_nodes_from_documents([document("manual", text)]))
    (parent,) = engine_for(index, config=HybridConfig(parents=True)).retrieve("seguro")
    assert parent.text == text


def test_the_users_reranker_keeps_its_settings_and_is_not_changed(plain_index):
    reranker = SharedWords(top_n=2, min_score=0.1)
    engine = engine_for(plain_index, reranker=reranker)
    assert (engine.config.top_n, engine.config.min_score, engine.config.blend) == (2, 0.1, 0)
    assert engine_for(plain_index, reranker=reranker, top_n=1).config.top_n == 1
    assert reranker.top_n == 2


def test_stock_postprocessors_fit_in(plain_index):
    class DropSalary(KeywordNodePostprocessor):
        def _postprocess_nodes(self, nodes, query_bundle=None):
            return [hit for hit in nodes if hit.node.ref_doc_id != "salario"]

    engine = engine_for(
        plain_index, reranker=DropSalary(), node_postprocessors=[LongContextReorder()]
    )
    assert sorted(sources(engine.retrieve("salário"))) == ["erro", "ferias"]


def test_rewrites_use_the_engines_llm(plain_index):
    llm = ScriptedLLM(replies=["quando cai o salário?", "No quinto dia."])
    engine = engine_for(plain_index, llm=llm, num_queries=2, lexical_weight=1)
    assert sources(engine.query("pagamento mensal").source_nodes) == ["salario"]


def test_expansions_use_the_engines_llm(plain_index, llm):
    engine_for(plain_index, llm=llm, expansions=[HyDE()]).retrieve("Quanto duram as férias?")
    assert len(llm.prompts) == 1


def test_one_query_is_one_trace_and_one_callback(plain_index):
    events = LlamaDebugHandler(print_trace_on_end=False)
    engine = engine_for(
        plain_index, reranker=SharedWords(), callback_manager=CallbackManager([events])
    )
    with trace() as traced:
        engine.query("férias")
    (query,) = traced.queries
    assert {"retrieve", "fuse", "rerank", "diversity", "answer"} <= {s.kind for s in query.stages}
    for kind in (CBEventType.QUERY, CBEventType.RERANKING):
        assert len(events.get_event_pairs(kind)) == 1


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"topn": 3}, "no option 'topn'; use top_n"),
        ({"similarity_top_k": 3}, "use top_n"),
        ({"language": "klingon"}, "klingon"),
        ({"top_n": 0}, "top_n"),
        ({"min_score": 0.2}, "reranking is off"),
        ({"blend": 0.2}, "reranking is off"),
        ({"reranker": SharedWords(blend=0.3), "reranker_weight": 2}, "the reranker has a blend"),
        ({"reading": "focused"}, "reranking is off"),
        ({"reranker": SharedWords(), "mode": "adaptive", "blend": 0.2}, "blend has no effect"),
        ({"reranker": SharedWords(), "blend": 0.2, "reranker_weight": 2}, "weight has no effect"),
        ({"reranker": SharedWords(), "reading": "focused"}, "set it on the reranker"),
        ({"rerank": True}, "contradicts reranker="),
        ({"rrf_k": 10}, "rrf_k has no effect"),
        ({"top_n": 10, "pool_size": 5}, "too small"),
        ({"on_error": "ignore"}, "on_error"),
        ({"config": HybridConfig(language="en")}, "contradicts the config"),
        ({"config": "hybrid.json"}, "HybridConfig.load"),
        ({"reranker": True}, "takes a reranker"),
        ({"reranker": SharedWords(), "precision": "fast"}, "set it on the reranker"),
        (
            {
                "reranker": SharedWords(),
                "config": HybridConfig(min_score=0.3, min_score_model="acme/other"),
            },
            "calibrated for acme/other",
        ),
    ],
)
def test_unknown_and_contradictory_options_are_errors(plain_index, options, message):
    with pytest.raises(ConfigurationError, match=message):
        engine_for(plain_index, **options)


@pytest.mark.usefixtures("no_llm")
def test_searching_needs_no_llm_and_answering_says_that_it_does(plain_index):
    engine = engine_for(plain_index, top_n=1, streaming=True)
    assert sources(engine.with_config(engine.config).retrieve("ferias")) == ["ferias"]
    nothing = engine.with_filters(where(tenant="nobody")).query("ferias")
    assert isinstance(nothing, StreamingResponse)
    with pytest.raises(ValueError, match="No API key"):
        engine.query("ferias")


@pytest.mark.usefixtures("no_llm")
def test_an_unknown_response_mode_is_refused_before_there_is_an_llm(plain_index):
    with pytest.raises(ValueError, match="nope"):
        engine_for(plain_index, response_mode="nope")


def test_an_llm_may_be_set_after_the_engine_is_built(plain_index, llm, monkeypatch):
    monkeypatch.setattr(Settings, "_llm", None)
    engine = engine_for(plain_index, text_qa_template=PromptTemplate("Q={query_str}"))
    Settings.llm = llm
    assert str(engine.query("ferias")) == "Trinta dias."
    assert llm.prompts == ["Q=ferias"]


def test_an_engine_keeps_the_llm_that_was_set_when_it_was_built(plain_index, llm):
    Settings.llm = llm
    engine = engine_for(plain_index)
    Settings.llm = ScriptedLLM(replies=["Another engine's."])
    assert str(engine.query("ferias")) == "Trinta dias."


@pytest.mark.parametrize("own", [False, True], ids=["num_queries", "MultiQuery"])
def test_with_config_keeps_an_updated_rewriting_prompt(plain_index, llm, own):
    options = {"expansions": [MultiQuery(num_queries=2)]} if own else {"num_queries": 2}
    engine = engine_for(plain_index, llm=llm, **options)
    engine.update_prompts({"retriever:query_gen_prompt": PromptTemplate("Reescreva: {query}")})
    plain = engine.with_config(engine.config.replace(num_queries=1))
    plain.with_filters(where(tenant="a")).with_config(engine.config).retrieve("ferias")
    assert llm.prompts == ["Reescreva: ferias"]


def test_with_config_keeps_an_updated_prompt_of_the_reranker(plain_index, llm):
    class Prompted(SharedWords, PromptMixin):
        prompt: PromptTemplate = PromptTemplate("first")

        def _get_prompts(self):
            return {"prompt": self.prompt}

        def _get_prompt_modules(self):
            return {}

        def _update_prompts(self, prompts):
            self.prompt = prompts.get("prompt", self.prompt)

    own = Prompted()
    engine = engine_for(plain_index, llm=llm, reranker=own)
    engine.update_prompts({"reranker:prompt": PromptTemplate("second")})
    again = engine.with_config(engine.config.replace(rerank=False)).with_config(engine.config)
    assert (again.reranker.prompt.template, own.prompt.template) == ("second", "first")


@pytest.mark.parametrize(
    ("name", "ending"),
    [
        ("embed_modle", "use embed_model"),
        ("embed_size", "'embed_size'"),
        ("option", "'option'"),
        ("langauge", "use language"),
    ],
)
def test_a_mistaken_option_gets_the_near_name_or_none(plain_index, name, ending):
    with pytest.raises(ConfigurationError, match=f"{ending}$"):
        hybrid_query_engine(plain_index, **{name: 1})
