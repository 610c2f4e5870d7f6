"""The reranker that has an LLM put passages in order (Sun et al. 2023, "RankGPT")."""

from collections.abc import Generator, Iterator, Sequence
from itertools import accumulate
from typing import ClassVar

from pydantic import BaseModel, Field

from llama_index_hybrid_rerank.errors import RerankError
from llama_index_hybrid_rerank.postprocessors.base import Run
from llama_index_hybrid_rerank.postprocessors.llm import prompts
from llama_index_hybrid_rerank.postprocessors.llm.base import BaseLLMRerank, Dialogue
from llama_index_hybrid_rerank.postprocessors.llm.replies import read_ranking

_TOKENS_AROUND_PASSAGE = 14
# Passages are cut so that at least this many fit in one prompt.
_FEWEST_IN_WINDOW = 4
_ATTEMPTS = 2


class LLMListRerank(BaseLLMRerank):
    """Have an LLM order passages, in a window that slides from the last to the first.

    The score is the position, from 1 down to 1/n. It says nothing about relevance, so use
    `LLMScoreRerank` to detect "not found". A reply that repeats, invents or omits ids is
    repaired; one that names no passage is asked for again, and then fails the call. Also takes
    `top_n`, `min_score`, `blend`, `timeout` and `on_error`.

    Args:
        llm: A plain or function-calling LLM. By default `Settings.llm`.
        criteria: Business rules; passages that fail them go last.
        metadata_keys: The metadata to show. By default what each node shows to LLMs.
        window_size: Most passages in a prompt. The better half moves on to the next window.

    Example:
        ```python
        reranker = LLMListRerank(llm=llm, top_n=5)
        ```
    """

    window_size: int = Field(default=20, ge=2)

    _reply_schema: ClassVar[type[BaseModel]] = prompts.RankingReply

    @classmethod
    def class_name(cls) -> str:
        return "LLMListRerank"

    def _dialogue(self, run: Run) -> Dialogue:
        texts, size = self._fitted(run)
        order = list(range(len(texts)))
        for window in _windows(len(texts), size, self.top_n):
            shown = order[window]
            ranking = yield from self._rank(run, [texts[position] for position in shown])
            if ranking is None:
                raise RerankError("The LLM, asked twice, gave no ranking of the passages")
            order[window] = [shown[place] for place in ranking]
        rank_of = {position: rank for rank, position in enumerate(order)}
        return [1 - rank_of[position] / len(order) for position in range(len(order))]

    def _rank(
        self, run: Run, passages: Sequence[str]
    ) -> Generator[list[str], list[str], list[int] | None]:
        prompt = self._prompt(run, passages)
        for _ in range(_ATTEMPTS):
            (reply,) = yield [prompt]
            ranking, flawless = read_ranking(reply, len(passages))
            if not flawless:
                self._count_malformed(run)
            if ranking is not None:
                return ranking
            prompt += "\nYour last reply was not in that form."
        return None

    def _fitted(self, run: Run) -> tuple[list[str], int]:
        """The passages as text, and the largest window in which any of them fit together."""
        room = self._room_for_passages(self._prompt(run, []))
        together = max(1, min(_FEWEST_IN_WINDOW, self.window_size, len(run.hits)))
        limit = room // together - _TOKENS_AROUND_PASSAGE
        texts = [next(prompts.passage_parts(h.node, self.metadata_keys, limit)) for h in run.hits]
        costs = sorted(prompts.count_tokens(t) + _TOKENS_AROUND_PASSAGE for t in texts)
        fitting = sum(total <= room for total in accumulate(reversed(costs)))
        return texts, max(2, min(self.window_size, fitting))

    def _prompt(self, run: Run, passages: Sequence[str]) -> str:
        query = run.query_bundle.query_str
        return prompts.prompt(
            prompts.RANKING, self.criteria, query, passages, prompts.RANKING_FORMAT
        )


def _windows(count: int, size: int, top_n: int) -> Iterator[slice]:
    """The windows to order. A pass settles half a window, so a larger `top_n` takes more."""
    carried = size // 2
    for settled in range(0, min(top_n, count - 1), carried):
        for start in range(count - size, settled, carried - size):
            yield slice(start, start + size)
        yield slice(settled, settled + size)
        if count - settled <= size:
            return
