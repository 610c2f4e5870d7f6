"""Hybrid search, reranking and retrieval evaluation for LlamaIndex."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from llama_index_hybrid_rerank import moved

if TYPE_CHECKING:
    from llama_index_hybrid_rerank.analysis import Analyzer as Analyzer
    from llama_index_hybrid_rerank.chunking.fixed import FixedChunker as FixedChunker
    from llama_index_hybrid_rerank.chunking.late import LateChunker as LateChunker
    from llama_index_hybrid_rerank.chunking.parent_child import (
        ParentChildChunker as ParentChildChunker,
    )
    from llama_index_hybrid_rerank.chunking.recursive import RecursiveChunker as RecursiveChunker
    from llama_index_hybrid_rerank.chunking.semantic import SemanticChunker as SemanticChunker
    from llama_index_hybrid_rerank.config import HybridConfig as HybridConfig
    from llama_index_hybrid_rerank.errors import HybridRerankError as HybridRerankError
    from llama_index_hybrid_rerank.index.hybrid_store import HybridVectorStore as HybridVectorStore
    from llama_index_hybrid_rerank.pipeline import hybrid_query_engine as hybrid_query_engine
    from llama_index_hybrid_rerank.postprocessors.adapter import RerankAdapter as RerankAdapter
    from llama_index_hybrid_rerank.postprocessors.boost import MetadataBoost as MetadataBoost
    from llama_index_hybrid_rerank.postprocessors.cross_encoder import (
        CrossEncoderRerank as CrossEncoderRerank,
    )
    from llama_index_hybrid_rerank.postprocessors.diversity import (
        DiversityFilter as DiversityFilter,
    )
    from llama_index_hybrid_rerank.postprocessors.hosted.rerank import HostedRerank as HostedRerank
    from llama_index_hybrid_rerank.postprocessors.llm.listwise import LLMListRerank as LLMListRerank
    from llama_index_hybrid_rerank.postprocessors.llm.score import LLMScoreRerank as LLMScoreRerank
    from llama_index_hybrid_rerank.postprocessors.parents import ParentExpander as ParentExpander
    from llama_index_hybrid_rerank.retrievers.bm25 import BM25Retriever as BM25Retriever
    from llama_index_hybrid_rerank.retrievers.hybrid import (
        HybridFusionRetriever as HybridFusionRetriever,
    )
    from llama_index_hybrid_rerank.rewriting.condense import CondenseQuestion as CondenseQuestion
    from llama_index_hybrid_rerank.rewriting.rewriters import HyDE as HyDE
    from llama_index_hybrid_rerank.rewriting.rewriters import MultiQuery as MultiQuery
    from llama_index_hybrid_rerank.rewriting.rewriters import Query2Doc as Query2Doc
    from llama_index_hybrid_rerank.stores.embedded.store import BM25Store as BM25Store
    from llama_index_hybrid_rerank.stores.remote.opensearch.store import (
        OpenSearchBM25Store as OpenSearchBM25Store,
    )
    from llama_index_hybrid_rerank.stores.remote.postgres.store import (
        PostgresBM25Store as PostgresBM25Store,
    )
    from llama_index_hybrid_rerank.stores.remote.qdrant.store import (
        QdrantBM25Store as QdrantBM25Store,
    )
    from llama_index_hybrid_rerank.tracing import Signals as Signals
    from llama_index_hybrid_rerank.tracing import trace as trace

# Names load on first use: importing LlamaIndex takes seconds, which `--help` should not pay.
_MODULES = {
    "Analyzer": "analysis",
    "BM25Retriever": "retrievers.bm25",
    "BM25Store": "stores.embedded.store",
    "CondenseQuestion": "rewriting.condense",
    "CrossEncoderRerank": "postprocessors.cross_encoder",
    "DiversityFilter": "postprocessors.diversity",
    "FixedChunker": "chunking.fixed",
    "HostedRerank": "postprocessors.hosted.rerank",
    "HyDE": "rewriting.rewriters",
    "HybridConfig": "config",
    "HybridFusionRetriever": "retrievers.hybrid",
    "HybridRerankError": "errors",
    "HybridVectorStore": "index.hybrid_store",
    "LLMListRerank": "postprocessors.llm.listwise",
    "LLMScoreRerank": "postprocessors.llm.score",
    "LateChunker": "chunking.late",
    "MetadataBoost": "postprocessors.boost",
    "MultiQuery": "rewriting.rewriters",
    "OpenSearchBM25Store": "stores.remote.opensearch.store",
    "ParentChildChunker": "chunking.parent_child",
    "ParentExpander": "postprocessors.parents",
    "PostgresBM25Store": "stores.remote.postgres.store",
    "QdrantBM25Store": "stores.remote.qdrant.store",
    "Query2Doc": "rewriting.rewriters",
    "RecursiveChunker": "chunking.recursive",
    "RerankAdapter": "postprocessors.adapter",
    "SemanticChunker": "chunking.semantic",
    "Signals": "tracing",
    "hybrid_query_engine": "pipeline",
    "trace": "tracing",
}

__all__ = list(_MODULES)

moved.keep_importable()


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    value = globals()[name] = getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)
    return value


def __dir__() -> list[str]:
    return list(_MODULES)
