"""Run an exported cross-encoder on ONNX Runtime, one unpadded pair on each core."""

import os
import threading
from collections.abc import Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import Any

from llama_index_hybrid_rerank.inference.pairs import PairTokenizer
from llama_index_hybrid_rerank.inference.scorer import check_deadline, relevance
from llama_index_hybrid_rerank.support.extras import require

GRAPH_FILE, TOKENIZER_FILE = "model.onnx", "tokenizer.json"


_lock = threading.Lock()
_pool: ThreadPoolExecutor | None = None


class OnnxBackend:
    """A `Backend` that needs neither torch nor transformers."""

    name = "onnx"

    def __init__(self, folder: Path, *, max_length: int, uses_type_ids: bool) -> None:
        runtime = require("onnxruntime", extra="local")
        tokenizers = require("tokenizers", extra="local")
        self.max_length = max_length
        tokenizer = tokenizers.Tokenizer.from_file(str(folder / TOKENIZER_FILE))
        self._tokenizer = PairTokenizer(tokenizer, uses_type_ids=uses_type_ids)

        options = runtime.SessionOptions()
        # Whole pairs side by side keep cores busier than one pair split between them, and a
        # session without threads of its own survives a fork.
        options.intra_op_num_threads = options.inter_op_num_threads = 1
        options.enable_mem_pattern = False  # it would keep a plan for every sequence length
        options.log_severity_level = 3
        self._session = runtime.InferenceSession(
            str(folder / GRAPH_FILE),
            options,
            providers=["CPUExecutionProvider"],
            # The fused kernel is several times slower than the two operators it replaces.
            disabled_optimizers=["SkipLayerNormFusion"],
        )
        self._inputs = [item.name for item in self._session.get_inputs()]

    def logits(
        self,
        question: str,
        passages: Sequence[str],
        *,
        max_length: int,
        max_windows: int,
        deadline: float | None = None,
    ) -> list[float]:
        asked = self._tokenizer.encode(question).ids
        pool = model_pool()
        jobs: list[list[Future[float]]] = [[] for _ in passages]
        try:
            # Longest first, so that the cores finish together. They start while we tokenize.
            for index in sorted(range(len(passages)), key=lambda index: -len(passages[index])):
                check_deadline(deadline)
                tokens = self._tokenizer.encode(passages[index]).ids
                for window in self._tokenizer.windows(asked, tokens, max_length, max_windows):
                    inputs = self._tokenizer.join(
                        asked[: window.question_end], tokens[window.start : window.end]
                    )
                    jobs[index].append(pool.submit(self._run, inputs, deadline))
            return [max(job.result() for job in windows) for windows in jobs]
        finally:
            for windows in jobs:
                for job in windows:
                    job.cancel()

    def _run(self, inputs: dict[str, Any], deadline: float | None) -> float:
        check_deadline(deadline)
        (outputs,) = self._session.run(None, {name: inputs[name] for name in self._inputs})
        return relevance(outputs[0])


def usable_cores() -> int:
    """Count the cores left by CPU affinity, a container's quota and `OMP_NUM_THREADS`."""
    cores: int = require("joblib", extra="local").cpu_count()
    asked = os.environ.get("OMP_NUM_THREADS", "")
    return min(cores, int(asked) or cores) if asked.isdecimal() else cores


def model_pool() -> ThreadPoolExecutor:
    """Return the pool. However many callers there are, no more pairs run than there are cores."""
    global _pool
    with _lock:
        if _pool is None:
            _pool = ThreadPoolExecutor(usable_cores(), thread_name_prefix="cross-encoder")
        return _pool


def _forget_parent_threads() -> None:
    global _lock, _pool
    _lock, _pool = threading.Lock(), None


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget_parent_threads)
