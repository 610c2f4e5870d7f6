"""What the LLM rerankers share: a dialogue with an LLM, and counting its bad replies."""

import copy
import logging
from abc import abstractmethod
from collections import Counter
from collections.abc import Generator, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, ClassVar, Self, TypeAlias

from llama_index.core import Settings
from llama_index.core.llms import LLM
from llama_index.core.schema import BaseNode
from pydantic import BaseModel, Field, PrivateAttr

from llama_index_hybrid_rerank.compat.blocking import llm_blocks, overrides
from llama_index_hybrid_rerank.errors import InputError
from llama_index_hybrid_rerank.postprocessors.base import BaseRerank, Run
from llama_index_hybrid_rerank.postprocessors.llm.asking import aask, ask
from llama_index_hybrid_rerank.postprocessors.llm.prompts import count_tokens, shown_metadata
from llama_index_hybrid_rerank.postprocessors.redaction import secrets_hidden
from llama_index_hybrid_rerank.results import text_of
from llama_index_hybrid_rerank.support.calls import Dependency, await_each, call_each
from llama_index_hybrid_rerank.support.deadlines import Deadline
from llama_index_hybrid_rerank.support.forks import CopyableLock

logger = logging.getLogger("llama_index_hybrid_rerank")

# Yields prompts that may be asked side by side, is sent their replies, and returns the scores.
# So one algorithm serves both sync and async callers.
Dialogue: TypeAlias = Generator[list[str], list[str], Sequence[float | None]]

# Tokens are counted with LlamaIndex's tokenizer, which need not be the LLM's.
_USABLE_CONTEXT = 0.85
_REPLY_TOKENS = 256
_LEAST_PASSAGE_TOKENS = 128
_counting = CopyableLock()


@dataclass
class _Turns:
    """A dialogue being played: `prompts` is empty once `scores` is there."""

    dialogue: Dialogue
    asked: Dependency
    prompts: list[str] = field(default_factory=list)
    scores: Sequence[float | None] = ()

    def advance(self, replies: list[str]) -> None:
        try:
            self.prompts = self.dialogue.send(replies) if replies else next(self.dialogue)
        except StopIteration as end:
            self.prompts, self.scores = [], end.value


class BaseLLMRerank(BaseRerank):
    """A reranker that asks an LLM. A subclass supplies `_dialogue` and `_reply_schema`."""

    # An LLM's repr and dict hold its API key.
    llm: LLM = Field(default_factory=lambda: Settings.llm, exclude=True, repr=False)
    criteria: str | None = None
    metadata_keys: list[str] | None = None

    _reply_schema: ClassVar[type[BaseModel]]
    _never_dropped: ClassVar[tuple[str, ...]] = ("llm",)
    # Mutable, so that the copy an engine makes counts on the original too.
    _counts: Counter[str] = PrivateAttr(default_factory=Counter)

    def __init__(self, *, llm: LLM | None = None, **options: Any) -> None:
        options["llm"] = Settings.llm if llm is None else llm
        super().__init__(**options)

    def __deepcopy__(self, memo: dict[int, Any] | None = None) -> Self:
        """The copy's LLM shares its connections or weights, which cannot be copied."""
        memo = {} if memo is None else memo
        memo.setdefault(id(self.llm), copy.copy(self.llm))
        return super().__deepcopy__(memo)

    @property
    def model_name(self) -> str:
        return f"{self.class_name()}/{self.llm.metadata.model_name}"

    @property
    def malformed_replies(self) -> int:
        """How many replies so far had to be repaired or asked for again."""
        return self._counts["malformed"]

    @property
    def _workers(self) -> int:
        return 1

    @abstractmethod
    def _dialogue(self, run: Run) -> Dialogue:
        """The prompts to ask about `run`'s passages, and what to make of the replies."""

    def score(self, query: str, nodes: Sequence[BaseNode]) -> Sequence[float | None]:
        with self._turns(self._current_run(query, nodes)) as turns:
            while turns.prompts:
                at_once = min(self._workers, len(turns.prompts))
                turns.advance(call_each(turns.asked, self._ask, turns.prompts, at_once))
        return turns.scores

    async def ascore(self, query: str, nodes: Sequence[BaseNode]) -> Sequence[float | None]:
        if llm_blocks(self.llm):
            return await super().ascore(query, nodes)
        with self._turns(self._current_run(query, nodes)) as turns:
            while turns.prompts:
                turns.advance(
                    await await_each(turns.asked, self._aask, turns.prompts, self._workers)
                )
        return turns.scores

    def _finds_blank(self, node: BaseNode) -> bool:
        return not (text_of(node).strip() or shown_metadata(node, self.metadata_keys).strip())

    def _backing(self) -> tuple[object, ...]:
        return self.llm, type(self)

    def _awaits(self) -> bool:
        return overrides(self, BaseLLMRerank, "ascore") or not llm_blocks(self.llm)

    @contextmanager
    def _turns(self, run: Run) -> Iterator[_Turns]:
        run.details["malformed_replies"] = 0
        turns = _Turns(
            self._dialogue(run), Dependency(self.class_name(), (self.llm, call_each), refuses=False)
        )
        with secrets_hidden(self.llm), Deadline(self.class_name(), self.timeout):
            turns.advance([])
            yield turns

    def _count_malformed(self, run: Run) -> None:
        run.details["malformed_replies"] += 1
        with _counting:
            self._counts["malformed"] += 1
        logger.warning("%s got a malformed reply from the LLM", self.class_name())

    def _room_for_passages(self, empty_prompt: str) -> int:
        """The tokens that the LLM's context leaves for passages."""
        metadata = self.llm.metadata
        if metadata.context_window <= 0:  # the integration does not know
            return 1_000_000
        reply = min(max(metadata.num_output, _REPLY_TOKENS), metadata.context_window // 4)
        room = int(metadata.context_window * _USABLE_CONTEXT) - reply - count_tokens(empty_prompt)
        if room < _LEAST_PASSAGE_TOKENS:
            raise InputError(
                f"The question and criteria leave no room for passages in the LLM's context "
                f"window of {metadata.context_window} tokens"
            )
        return room

    def _ask(self, prompt: str) -> str:
        return ask(self.llm, self._reply_schema, prompt)

    async def _aask(self, prompt: str) -> str:
        return await aask(self.llm, self._reply_schema, prompt)
