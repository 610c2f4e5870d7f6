"""Find the nodes that hold a question's rare codes."""

from collections.abc import Iterator, Sequence
from itertools import islice
from typing import TypeGuard

import regex
from llama_index.core.retrievers import BaseRetriever
from llama_index.core.schema import BaseNode, IndexNode, NodeWithScore, QueryBundle

from llama_index_hybrid_rerank.analysis import Analyzer
from llama_index_hybrid_rerank.analysis.characters import normalize
from llama_index_hybrid_rerank.analysis.ngrams import UNSPACED
from llama_index_hybrid_rerank.compat.blocking import overrides
from llama_index_hybrid_rerank.filters.refill import deepening
from llama_index_hybrid_rerank.follow_ups import context_of
from llama_index_hybrid_rerank.index.checking import Search
from llama_index_hybrid_rerank.index.scope import asking
from llama_index_hybrid_rerank.results import PinnedNode
from llama_index_hybrid_rerank.retrievers.bm25 import BM25Retriever
from llama_index_hybrid_rerank.stores.base import LexicalStore
from llama_index_hybrid_rerank.stores.text import check_query, has_hidden_name, searchable_text

# An identifier held by more nodes than this names a topic (COVID-19, p53), not a thing to look up.
MAX_DOCUMENT_FREQUENCY = 10
_MAX_READ = 2000
# Each costs a search, and a pasted log can hold thousands.
MAX_IDENTIFIERS = 32
# Q3, macOS, PayPal and Node.js are spelled much like codes, and name what a passage merely
# mentions. BM25 still rewards them; to be put first, a word needs one of these marks.
_CODE = regex.compile(
    r"""
      \d\D*+\d | \w[-/.]\d | \d[-/]\w                # two digits, or one at a joint: E42, NR-5
    | \b(?=[\p{Lu}\d]{4})\p{Lu}*+\d                 # or one in a longer run of capitals: PX7Q
    | \w[_@]\w | \w\(\)                              # ERR_DENIED, ana@acme.com, getURLs()
    | \w\.\w++\.\w                                   # java.lang.Long
    | \w\.(?!(?:js|com|net|org|io|ai)\b)\p{Ll}{2}    # README.md, JSON.parse
    | \w\.\p{L}\p{Ll}++\p{Lu}                        # Console.WriteLine
    | (?<!\w)\p{Ll}{2,}+\p{Lu}\p{Ll}                 # useState
    | \p{Ll}\p{Lu}\p{Ll}++\p{Lu}\p{Ll}               # InvalidUserName
    | \p{L}(?:Error|Exception|Warning)\b             # KeyError
    """,
    regex.VERBOSE,
)
# Office365 and iPhone15, but not Error404
_NUMBERED_NAME = regex.compile(r"\W*+(?!Err)\p{Ll}?\p{Lu}\p{Ll}{2,}+\d{1,3}\W*")
_WORD = regex.compile(rf"[^\s{UNSPACED}]+")


def can_look_up(retriever: BaseRetriever) -> TypeGuard[BM25Retriever]:
    """Whether its store may be asked directly. A subclass's own search may be hiding nodes."""
    return isinstance(retriever, BM25Retriever) and not any(
        overrides(retriever, BM25Retriever, method) for method in ("retrieve", "_retrieve")
    )


def may_hold_codes(question: str) -> bool:
    """Known without a store's analyzer, which may have to come from its server."""
    return any(_code_words(question))


def exact_matches(retrievers: Sequence[BM25Retriever], question: str) -> list[NodeWithScore]:
    """The nodes that hold the question's rare codes, pinned by how many of them each holds.

    Rarity is judged among the nodes that each retriever's filters let through.
    """
    check_query(question)
    nodes: dict[str, BaseNode] = {}
    held: dict[str, set[str]] = {}
    for retriever in retrievers:
        with asking(question):
            searches = _lookups(retriever, question).items()
            found = {code: _holders(code, search, retriever._store) for code, search in searches}
        for code, hits in found.items():
            if len(hits) <= MAX_DOCUMENT_FREQUENCY:
                for hit in hits:
                    if _leads_elsewhere(hit.node, retriever):
                        continue
                    nodes.setdefault(hit.node_id, hit.node)
                    held.setdefault(hit.node_id, set()).add(code)
    return [PinnedNode(node=nodes[key], exact_matches=len(terms)) for key, terms in held.items()]


def _holders(code: str, search: Search, store: LexicalStore) -> list[NodeWithScore]:
    """Less the chunks of a file that is merely named after the code, which would crowd them out."""
    found = deepening(lambda depth: search._replace(top_k=depth).on(store), search.top_k, _MAX_READ)
    holders = (hit for hit in found if not _only_in_name(code, hit.node, store))
    return list(islice(holders, search.top_k))


def _only_in_name(code: str, node: BaseNode, store: LexicalStore) -> bool:
    if not has_hidden_name(node):
        return False
    weights = {**(store.metadata_weights or {}), "file_name": 0}
    return code not in store.analyzer(searchable_text(node, store.metadata_keys, weights))


def planned_searches(
    retrievers: Sequence[BM25Retriever], question: QueryBundle, store: LexicalStore
) -> list[Search]:
    """The search for the question in `store`, and the look-ups of its codes there."""
    for retriever in retrievers:
        if retriever._store is store:
            return [
                retriever._lexical_search(context_of(question)).first(question.query_str),
                *_lookups(retriever, question.query_str).values(),
            ]
    return []


def _lookups(retriever: BM25Retriever, question: str) -> dict[str, Search]:
    codes = _codes(retriever._store.analyzer, question)[:MAX_IDENTIFIERS]
    return {code: Search((code,), MAX_DOCUMENT_FREQUENCY + 1, retriever._filters) for code in codes}


def _codes(analyzer: Analyzer, question: str) -> list[str]:
    """The terms of those identifiers that are codes, and not names."""
    marked = set(analyzer.identifiers(" ".join(_code_words(question))))
    return [term for term in analyzer.identifiers(question) if term in marked]


def _code_words(question: str) -> Iterator[str]:
    words = (word for word in _WORD.findall(normalize(question)) if not _is_plain(word))
    return (word for word in words if _CODE.search(word) and not _NUMBERED_NAME.fullmatch(word))


def _is_plain(word: str) -> bool:
    """Spares most words the pattern, each use of which lets another thread take the GIL."""
    return word.isalpha() and word[1:].islower()


def _leads_elsewhere(node: BaseNode, retriever: BaseRetriever) -> bool:
    """The search follows such a link and filters what it finds, which a pin would get round."""
    return isinstance(node, IndexNode) and (
        node.obj is not None or node.index_id in retriever.object_map
    )
