"""Score passages against a question with a local cross-encoder, whichever backend runs it."""

import hashlib
import math
import time
from collections.abc import Sequence
from typing import Protocol, Self

from llama_index_hybrid_rerank.errors import ConfigurationError, RerankError, StageTimeoutError
from llama_index_hybrid_rerank.support.cache import LRUCache

MAX_CHARACTERS = 200_000
"""How much of a question or a passage is read."""


class Backend(Protocol):
    """A loaded cross-encoder."""

    name: str
    max_length: int

    def logits(
        self,
        question: str,
        passages: Sequence[str],
        *,
        max_length: int,
        max_windows: int,
        deadline: float | None = None,
    ) -> list[float]:
        """Return the logit of each passage's best window."""


def relevance(outputs: Sequence[float]) -> float:
    """Reduce a model's output to one logit. Of two labels, the second means relevant."""
    return float(outputs[0] if len(outputs) == 1 else outputs[1] - outputs[0])


def check_deadline(deadline: float | None) -> None:
    """Stop work that nobody waits for any more, so that it does not delay the next question."""
    if deadline is not None and time.monotonic() > deadline:
        raise StageTimeoutError("The cross-encoder did not finish within its timeout.")


class CrossEncoderScorer:
    """A loaded model, how it reads long pairs, and the scores it gave most recently.

    Safe to share between threads and across a fork: neither it nor its cache holds a lock.
    """

    def __init__(
        self, backend: Backend, *, max_length: int | None, max_windows: int, cache_size: int
    ) -> None:
        if max_length is not None and max_length > backend.max_length:
            raise ConfigurationError(
                f"max_length is {max_length}, but the model reads at most "
                f"{backend.max_length} tokens."
            )
        self.backend = backend
        self._max_length = max_length or backend.max_length
        self._max_windows = max_windows
        self._cache = LRUCache[float](cache_size)

    def __deepcopy__(self, memo: object) -> Self:
        """Copies of a reranker share the model."""
        return self

    def logits(
        self, question: str, passages: Sequence[str], *, timeout: float | None = None
    ) -> list[float]:
        """Return each passage's logit, reading a repeated or remembered passage only once."""
        deadline = None if timeout is None else time.monotonic() + timeout
        question = _readable(question)
        passages = [_readable(passage) for passage in passages]
        asked = _digest(question)
        keys = [asked + _digest(passage) for passage in passages]
        known = {key: logit for key in keys if (logit := self._cache.get(key)) is not None}
        unread = {key: text for key, text in zip(keys, passages, strict=True) if key not in known}
        if unread:
            logits = self.backend.logits(
                question,
                list(unread.values()),
                max_length=self._max_length,
                max_windows=self._max_windows,
                deadline=deadline,
            )
            if not all(map(math.isfinite, logits)):
                raise RerankError("The cross-encoder gave a score that is not a finite number.")
            known.update(zip(unread, logits, strict=True))
            for key in unread:
                self._cache.put(key, known[key])
        return [known[key] for key in keys]


def _readable(text: str) -> str:
    """Cut to the limit, and replace the lone surrogates that tokenizers refuse."""
    return text[:MAX_CHARACTERS].encode("utf-16", "surrogatepass").decode("utf-16", "replace")


def _digest(text: str) -> bytes:
    return hashlib.blake2b(text.encode(), digest_size=16).digest()
