"""Rewriters of the user's own: functions, and LlamaIndex's query transforms."""

import asyncio
import copy
import inspect
import reprlib
import weakref
from collections.abc import Awaitable, Callable
from dataclasses import replace
from functools import partial
from typing import Any, Self, TypeAlias

from llama_index.core.indices.query.query_transform.base import BaseQueryTransform
from llama_index.core.llms import LLM
from llama_index.core.llms.utils import LLMType
from llama_index.core.prompts.mixin import PromptDictType
from llama_index.core.schema import QueryBundle

from llama_index_hybrid_rerank.errors import ConfigurationError
from llama_index_hybrid_rerank.rewriting.base import Expansion, Work
from llama_index_hybrid_rerank.tracing.stage import Stage, stage

Rewrites: TypeAlias = (
    str | QueryBundle | list[str] | list[QueryBundle] | list[str | QueryBundle] | None
)
RewriteFunction: TypeAlias = Callable[[str], Rewrites | Awaitable[Rewrites]]
AnyExpansion: TypeAlias = Expansion | BaseQueryTransform | RewriteFunction


def as_expansion(given: object) -> Expansion:
    if isinstance(given, Expansion):
        return given
    if isinstance(given, BaseQueryTransform):
        return TransformRewriter(given)
    if isinstance(given, type):
        raise ConfigurationError(
            f"expansions holds the class {given.__name__}; give an instance: {given.__name__}()"
        )
    if not callable(given):
        raise ConfigurationError(
            f"expansions takes rewriters such as HyDE(), functions of the question and "
            f"LlamaIndex query transforms, not {reprlib.repr(given)}"
        )
    _check_takes_question(given)
    return FunctionRewriter(given)


class FunctionRewriter(Expansion):
    """A plain or async function of the question's text.

    Args:
        function: Called in a thread, unless it is async and the caller is on an event loop.
        owner: What it waits on. Unset: the function itself.
    """

    def __init__(self, function: Callable[..., Any], owner: object = None) -> None:
        self._function, self._owner = function, owner
        self.name = _name(function)

    def _work(self, question: QueryBundle, llm: LLMType | None, *, on_loop: bool) -> Work:
        owners = (self._owner or (self._function if _is_referable(self._function) else self),)
        if on_loop and _is_async(self._function):
            return Work(partial(self._arewrite, question), owners, awaits=True)
        return Work(partial(self._rewrite, question), owners)

    def _rewrite(self, question: QueryBundle) -> list[QueryBundle]:
        with stage("rewrite", self.name, query=question.query_str) as rewriting:
            returned = self._function(self._argument(question))
            if inspect.isawaitable(returned):
                returned = asyncio.run(_awaited(returned))
            return self._queries(returned, question, rewriting)

    async def _arewrite(self, question: QueryBundle) -> list[QueryBundle]:
        with stage("rewrite", self.name, query=question.query_str) as rewriting:
            returned = await self._function(self._argument(question))
            return self._queries(returned, question, rewriting)

    def _argument(self, question: QueryBundle) -> str | QueryBundle:
        return question.query_str

    def _queries(
        self, returned: object, question: QueryBundle, rewriting: Stage
    ) -> list[QueryBundle]:
        """Less blanks, repeats and the question itself, which is searched anyway."""
        seen = {_searched(question), _searched(QueryBundle(question.query_str))}
        queries = []
        for query in self._bundles(returned):
            # A transform that edits the question's bundle leaves the old vector in it.
            if query.embedding == question.embedding:
                is_stale = query.embedding_strs != question.embedding_strs
                query = replace(query, embedding=None) if is_stale else query
            if (searched := _searched(query)) not in seen and any(searched):
                seen.add(searched)
                queries.append(query)
        rewriting.details["rewrites"] = [label_of(query, question) for query in queries]
        return queries

    def _bundles(self, returned: object) -> list[QueryBundle]:
        if returned is None:
            return []
        items: list[Any] = list(returned) if isinstance(returned, list | tuple) else [returned]
        bundles = [QueryBundle(item) if isinstance(item, str) else item for item in items]
        if not all(map(_is_query, bundles)):
            raise ConfigurationError(
                f"The rewriter {self.name} must return a string, a QueryBundle of strings, a list "
                f"of those or None, not {type(returned).__name__}: {reprlib.repr(returned)}"
            )
        return bundles


class TransformRewriter(FunctionRewriter):
    """A LlamaIndex query transform, with its prompts. It has no async method."""

    _function: BaseQueryTransform

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        """As with our rewriters, the copy's LLM shares its connections or weights."""
        for part in vars(self._function).values():
            if isinstance(part, LLM):
                memo.setdefault(id(part), copy.copy(part))
        return type(self)(copy.deepcopy(self._function, memo))

    def _argument(self, question: QueryBundle) -> QueryBundle:
        return copy.deepcopy(question)  # it may edit what it is given

    def _get_prompts(self) -> PromptDictType:
        return self._function.get_prompts()

    def _update_prompts(self, prompts_dict: PromptDictType) -> None:
        self._function.update_prompts(prompts_dict)


def label_of(rewrite: QueryBundle, question: QueryBundle) -> str:
    """The text in which a rewrite differs from the question."""
    if rewrite.query_str not in ("", question.query_str):
        return rewrite.query_str
    new = (text for text in rewrite.embedding_strs if text != question.query_str)
    return next(new, rewrite.query_str)


def _is_query(value: object) -> bool:
    if not isinstance(value, QueryBundle) or not isinstance(value.query_str, str):
        return False
    texts = value.embedding_strs
    return isinstance(texts, list | tuple) and all(isinstance(text, str) for text in texts)


def _searched(query: QueryBundle) -> tuple[object, ...]:
    texts = tuple(filter(None, map(str.strip, query.embedding_strs)))
    return query.query_str.strip(), texts, tuple(query.embedding or ()), query.image_path


async def _awaited(result: Awaitable[object]) -> object:
    return await result


def _is_async(function: Callable[..., Any]) -> bool:
    return any(map(inspect.iscoroutinefunction, (function, type(function).__call__)))


def _is_referable(function: object) -> bool:
    """`str.lower` is not, and a bulkhead holds its owners weakly."""
    try:
        weakref.ref(function)
    except TypeError:
        return False
    return True


def _name(function: object) -> str:
    while isinstance(function, partial):
        function = function.func
    name = str(getattr(function, "__name__", type(function).__name__))
    return name if name.isidentifier() else "function"


def _check_takes_question(function: Callable[..., Any]) -> None:
    try:
        inspect.signature(function).bind("question")
    except ValueError:  # a built-in that has no signature
        return
    except TypeError as error:
        raise ConfigurationError(
            f"The rewriter {_name(function)} must take the question as its one argument: {error}"
        ) from None
