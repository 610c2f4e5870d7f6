"""Copies of postprocessors and rewriters: by deepcopy, by pickle and through a dict."""

import copy
import json
import pickle
import subprocess
import sys
import threading
from pathlib import Path
from typing import Any

import pytest
from llama_index.core import Document
from llama_index.core.callbacks import CallbackManager, LlamaDebugHandler
from llama_index.core.postprocessor import (
    KeywordNodePostprocessor,
    LLMRerank,
    MetadataReplacementPostProcessor,
    SimilarityPostprocessor,
)
from llama_index.core.postprocessor.types import BaseNodePostprocessor
from llama_index.core.storage.docstore import SimpleDocumentStore
from llama_index.core.vector_stores import MetadataFilter, MetadataFilters

from llama_index_hybrid_rerank import (
    DiversityFilter,
    HostedRerank,
    HyDE,
    LLMListRerank,
    LLMScoreRerank,
    MultiQuery,
    ParentChildChunker,
    ParentExpander,
    Query2Doc,
    RerankAdapter,
)
from llama_index_hybrid_rerank.errors import ConfigurationError
from tests.helpers import ROOT, ScriptedLLM, hits, ids, where
from tests.postprocessors.rerank_server import KEY, Reply, serving
from tests.postprocessors.reranking import TableRerank


def pickled(original):
    return pickle.loads(pickle.dumps(original))


def through_json(original, **given):
    return type(original).from_json(original.to_json(), **given)


def ranked(postprocessor):
    return ids(postprocessor.postprocess_nodes(hits("a", "b", "c"), query_str="b"))


clones = pytest.mark.parametrize("clone", [copy.deepcopy, pickled])


class Configured(BaseNodePostprocessor):
    api_key: Any = None
    vendor_key: Any = None
    url: Any = None
    extra: Any = None
    trust_remote_code: bool = True

    def _postprocess_nodes(self, nodes, query_bundle=None):
        return nodes


@pytest.fixture
def server():
    with serving("cohere") as server:
        yield server


@pytest.fixture
def cohere(server):
    module = pytest.importorskip("llama_index.postprocessor.cohere_rerank")
    return module.CohereRerank(api_key=KEY, base_url=server.url, top_n=1, model="rerank-v3.5")


@pytest.fixture
def llm_saying(server):
    """The real OpenAI integration, whose client cannot be copied once it has been used."""
    module = pytest.importorskip("llama_index.llms.openai_like")

    def make(text):
        choice = {"index": 0, "message": {"role": "assistant", "content": text}}
        server.script = [Reply(body={"choices": [choice]})] * 9
        return module.OpenAILike(model="m", api_base=server.url, api_key=KEY, is_chat_model=True)

    return make


@pytest.fixture(params=["hosted", "score", "list", "adapter", "own", "diversity", "parents"])
def postprocessor(request, server, llm_saying):
    return {
        "hosted": lambda: HostedRerank(provider="cohere", api_key=KEY, base_url=server.url),
        "score": lambda: LLMScoreRerank(llm=llm_saying('{"1": 2, "2": 3, "3": 0}')),
        "list": lambda: LLMListRerank(llm=llm_saying("[3, 1, 2]"), top_n=2),
        "adapter": lambda: RerankAdapter(SimilarityPostprocessor(similarity_cutoff=0.4)),
        "own": lambda: TableRerank(table={"a": 1, "b": 3, "c": 2}),
        "diversity": lambda: DiversityFilter(top_n=2),
        "parents": lambda: ParentExpander(docstore=SimpleDocumentStore(), top_n=1),
    }[request.param]()


@clones
def test_a_copy_ranks_as_its_original_before_and_after_use(postprocessor, clone):
    unused = clone(postprocessor)
    expected = ranked(postprocessor)
    used = clone(postprocessor)
    assert ranked(unused) == ranked(used) == ranked(postprocessor) == expected != ["a", "b", "c"]
    # An engine fills in only the options that the user did not give.
    assert used.model_fields_set == postprocessor.model_fields_set


def test_a_dict_makes_the_round_trip(postprocessor, monkeypatch):
    monkeypatch.setenv("COHERE_API_KEY", KEY)
    given = {name: held for name, held in postprocessor if name in ("llm", "docstore")}
    rebuilt = through_json(postprocessor, **given)
    assert rebuilt.to_dict() == postprocessor.to_dict()
    assert ranked(rebuilt) == ranked(postprocessor)


@clones
@pytest.mark.parametrize("kind", [MultiQuery, HyDE, Query2Doc])
def test_a_copy_rewrites_as_its_original_before_and_after_use(kind, clone, llm_saying):
    rewriter = kind(llm=llm_saying("outra coisa"))
    unused = clone(rewriter)
    expected = rewriter.rewrite("private question")
    assert unused.rewrite("private question") == clone(rewriter).rewrite("private question")
    assert unused.rewrite("private question") == expected != []
    assert b"private question" not in pickle.dumps(rewriter)


def test_a_deep_copy_has_options_of_its_own(cohere):
    adapter, reranker = RerankAdapter(cohere), LLMScoreRerank(llm=ScriptedLLM())
    assert ranked(adapter) == ranked(copy.deepcopy(adapter)) == ["b"]
    copy.deepcopy(adapter).postprocessor.model = "other"
    copy.deepcopy(reranker).llm.system_prompt = "other"
    assert (cohere.model, reranker.llm.system_prompt) == ("rerank-v3.5", None)


def test_what_pickle_would_break_is_refused_and_the_original_kept_whole(cohere):
    with pytest.raises(ConfigurationError, match=r"CohereRerank cannot be pickled.*_client"):
        pickle.dumps(RerankAdapter(cohere))
    wrapped = Configured(extra=threading.Lock())
    with pytest.raises(ConfigurationError, match="lose extra"):
        pickle.dumps(RerankAdapter(wrapped))
    assert not wrapped.extra.locked()
    expander = ParentExpander(docstore=SimpleDocumentStore(), tokenizer=lambda text: text)
    with pytest.raises((AttributeError, pickle.PicklingError), match="lambda"):
        pickle.dumps(expander)
    assert ranked(expander) == ["a", "b", "c"]


def test_a_callback_handler_that_cannot_be_pickled_stays_with_the_original(postprocessor):
    handler = LlamaDebugHandler(print_trace_on_end=False)
    handler.lock = threading.Lock()
    postprocessor.callback_manager = CallbackManager([handler])
    assert ranked(pickled(postprocessor)) == ranked(postprocessor)
    assert postprocessor.callback_manager.handlers == [handler]


def test_an_expander_opens_in_another_process_without_the_network():
    script = """
import pickle, sys
def no_network(event, _):
    if event in ("socket.connect", "socket.getaddrinfo"):
        raise SystemExit(event)
sys.addaudithook(no_network)
print(len(pickle.load(sys.stdin.buffer).tokenizer("two words")))
"""
    saved = pickle.dumps(ParentExpander(docstore=SimpleDocumentStore()))
    assert int(subprocess.check_output([sys.executable, "-c", script], input=saved, cwd=ROOT)) == 2


def test_pickles_of_release_0_1_open():
    saved = pickle.loads((Path(__file__).parent / "fixtures/components-0.1.pickle").read_bytes())
    assert ranked(saved["adapter"]) == ranked(saved["diversity"]) == ["a", "b"]
    assert (saved["hosted"].provider, saved["hosted"].top_n) == ("tei", 2)
    llm = ScriptedLLM(replies=["ten days"])
    assert saved["hyde"].rewrite("q", default_llm=llm)[0].embedding_strs == ["ten days"]
    assert llm.prompts == ["Answer: q"]


def test_an_expanders_filters_make_the_round_trip():
    docstore = SimpleDocumentStore()
    documents = [Document(text="Um. Dois.", metadata={"tenant": one, "year": 1}) for one in "abc"]
    children = ParentChildChunker(docstore=docstore)(documents)
    recent = MetadataFilter(key="year", value=[1, 2], operator="in")
    filters = MetadataFilters(filters=[recent, where("not", tenant="a")])
    expander = ParentExpander(docstore=docstore, filters=filters)
    rebuilt = through_json(expander, docstore=docstore)
    assert rebuilt.filters == expander.filters
    assert [hit.metadata["tenant"] for hit in rebuilt.postprocess_nodes(hits(*children))] == [
        "b",
        "c",
    ]
    with pytest.raises(ConfigurationError, match="docstore"):
        through_json(expander)
    with pytest.raises(ConfigurationError, match="filters"):
        through_json(expander, docstore=docstore, filters={"tenant": "a"})


@pytest.mark.parametrize(
    "wrapped",
    [
        SimilarityPostprocessor(similarity_cutoff=0.4),
        MetadataReplacementPostProcessor(target_metadata_key="window"),
        KeywordNodePostprocessor(required_keywords=["a"]),
    ],
)
def test_an_adapter_rebuilds_what_it_wraps(wrapped):
    rebuilt = through_json(RerankAdapter(wrapped, min_score=0.1))
    assert (rebuilt.postprocessor.to_dict(), rebuilt.min_score) == (wrapped.to_dict(), 0.1)


def test_the_wrapped_rerankers_key_comes_from_the_environment(cohere, monkeypatch):
    adapter = RerankAdapter(cohere)
    monkeypatch.delenv("COHERE_API_KEY", raising=False)
    with pytest.raises(ConfigurationError, match="COHERE_API_KEY"):
        through_json(adapter)
    assert ranked(through_json(adapter, postprocessor=cohere)) == ["b"]
    monkeypatch.setenv("COHERE_API_KEY", KEY)
    assert through_json(adapter).model_name == "rerank-v3.5"


@pytest.mark.parametrize(
    ("options", "left_out"),
    [
        ({"vendor_key": "s3cr3t"}, "vendor_key"),
        ({"url": "https://me:s3cr3t@example.test"}, "url"),
        ({"api_key": "s3cr3t", "url": "https://example.test/s3cr3t"}, "url"),
        ({"extra": {"X-Custom": "s3cr3t"}}, "extra"),
    ],
)
def test_an_option_that_may_hold_a_key_is_neither_saved_nor_replaced(options, left_out):
    adapter = RerankAdapter(Configured(**options))
    assert "s3cr3t" not in adapter.to_json()
    with pytest.raises(ConfigurationError, match=f"leaves out its {left_out}"):
        through_json(adapter)


def test_a_wrapped_rerankers_llm_is_not_replaced_by_the_default_one():
    with pytest.raises(ConfigurationError, match=r"leaves out .*llm.*postprocessor="):
        through_json(RerankAdapter(LLMRerank(llm=ScriptedLLM())))


def test_a_dict_cannot_have_code_imported(tmp_path, monkeypatch):
    (tmp_path / "unheard_of.py").write_text("class Rerank: ...")
    monkeypatch.syspath_prepend(tmp_path)
    saved = json.loads(RerankAdapter(Configured()).to_json())
    assert RerankAdapter.from_dict(saved).postprocessor.trust_remote_code is False
    for path in ("unheard_of.Rerank", "pathlib.Path"):
        saved["postprocessor"]["type"] = path
        with pytest.raises(ConfigurationError, match="not a postprocessor that this program"):
            RerankAdapter.from_dict(saved)
    assert "unheard_of" not in sys.modules


@pytest.mark.parametrize("saved", [{}, {"postprocessor": "cohere"}, {"postprocessor": {"type": 1}}])
def test_a_dict_without_the_wrapped_reranker_says_so(saved):
    with pytest.raises(ConfigurationError, match="does not describe"):
        RerankAdapter.from_dict(saved)
