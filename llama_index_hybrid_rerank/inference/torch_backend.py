"""Run a cross-encoder through sentence-transformers: on a GPU, or when it will not export."""

import copy
import math
from collections.abc import Iterator, Sequence
from typing import Any

from llama_index_hybrid_rerank.errors import ConfigurationError
from llama_index_hybrid_rerank.inference.pairs import PairTokenizer
from llama_index_hybrid_rerank.inference.scorer import relevance
from llama_index_hybrid_rerank.inference.source import ModelSource
from llama_index_hybrid_rerank.support.deadlines import check_deadline
from llama_index_hybrid_rerank.support.extras import require
from llama_index_hybrid_rerank.support.forks import CopyableLock

# Tokens in a batch, padding included. A CPU is fastest while a batch fits its cache.
_CPU_BATCH, _GPU_BATCH = 1024, 16384
# Some tokenizers declare no limit, and attention's memory grows with the square of the length.
_LONGEST_PAIR = 8192


def load_original(source: ModelSource, *, device: str = "cpu", half: bool = False) -> Any:
    """Load the `sentence_transformers.CrossEncoder`, never running code that ships with it."""
    library = require("sentence_transformers", extra="local")
    try:
        model = library.CrossEncoder(
            source.name,
            revision=None if source.is_folder else source.version,
            device=device,
            cache_folder=source.cache_folder,
            trust_remote_code=False,
        )
    except Exception as error:  # each of torch, transformers and the hub raises its own
        raise ConfigurationError(
            f"Cannot load {source.name!r} as a cross-encoder on {device!r} "
            f"(remote code is never run): {error}"
        ) from error
    _check_is_reranker(model, source.name)
    return (model.half() if half else model.float()).eval()


def _check_is_reranker(model: Any, name: str) -> None:
    # transformers gives a model that has no scoring head a random one, and only logs it.
    config, built = model.model.config, type(model.model).__name__
    saved = config.architectures or [built]
    if built.endswith("Classification") and not saved[0].endswith("SequenceClassification"):
        raise ConfigurationError(
            f"{name!r} is a {saved[0]}, not a cross-encoder: it has no trained scoring head."
        )
    if model.num_labels > 2:
        raise ConfigurationError(
            f"{name!r} predicts {model.num_labels} labels; a reranker needs one relevance score."
        )


def longest_pair(model: Any) -> int:
    """Count the tokens that the model can read at once."""
    limits = [_LONGEST_PAIR, model.tokenizer.model_max_length]
    if positions := getattr(model.model.config, "max_position_embeddings", None):
        table = getattr(
            getattr(model.model.base_model, "embeddings", None), "position_embeddings", None
        )
        padding = getattr(table, "padding_idx", None)  # RoBERTa's positions start after it
        limits.append(positions if padding is None else positions - padding - 1)
    return int(min(limit for limit in limits if limit > 0))


class TorchBackend:
    """A `Backend` that scores batches of pairs of similar length."""

    name = "torch"
    questions_at_once = 2  # one is tokenized while another is scored

    def __init__(self, model: Any) -> None:
        self._model = model
        self.max_length = longest_pair(model)
        self._batch_tokens = _CPU_BATCH if model.device.type == "cpu" else _GPU_BATCH
        self._lock = CopyableLock()  # `predict` reconfigures the tokenizer on each call
        native = getattr(model.tokenizer, "backend_tokenizer", None)
        self._tokenizer = native and PairTokenizer(copy.deepcopy(native), uses_type_ids=False)

    def logits(
        self,
        question: str,
        passages: Sequence[str],
        *,
        max_length: int,
        max_windows: int,
    ) -> list[float]:
        pending = sorted(self._windows(question, passages, max_length, max_windows), reverse=True)
        best = [-math.inf] * len(passages)
        while pending:
            count = max(self._batch_tokens // pending[0][0], 1)
            batch, pending = pending[:count], pending[count:]
            with self._lock:
                check_deadline()
                self._model.tokenizer.model_max_length = max_length
                logits = original_logits(self._model, [(question, text) for _, _, text in batch])
            for (_, index, _), logit in zip(batch, logits, strict=True):
                best[index] = max(logit, best[index])
        return best

    def count_tokens(self, word: str) -> int:
        if self._tokenizer is None:
            return len(self._model.tokenizer.tokenize(word))
        return len(self._tokenizer.encode(word).ids)

    def _windows(
        self, question: str, passages: Sequence[str], max_length: int, max_windows: int
    ) -> Iterator[tuple[int, int, str]]:
        """Yield each window's length in tokens, its passage's index and its text."""
        if self._tokenizer is None:  # a pure Python tokenizer gives no offsets to cut at
            yield from ((max_length, index, text) for index, text in enumerate(passages))
            return
        asked = self._tokenizer.encode(question).ids
        special = self._tokenizer.special_tokens
        for index, text in enumerate(passages):
            encoding = self._tokenizer.encode(text)
            offsets = encoding.offsets
            head, *rest = self._tokenizer.windows(asked, encoding.ids, max_length, max_windows)
            yield max(special + head.question_end + head.end, 1), index, text
            for question_end, start, end in rest:
                part = text[offsets[start][0] : offsets[end - 1][1]]
                yield special + question_end + end - start, index, part


def original_logits(model: Any, pairs: Sequence[tuple[str, str]]) -> list[float]:
    """Score one batch with sentence-transformers, leaving out the model's activation."""
    outputs = model.predict(
        list(pairs),
        batch_size=len(pairs),
        activation_fn=lambda logits: logits,
        show_progress_bar=False,
    )
    return [relevance(row) for row in outputs.reshape(len(pairs), -1)]
