"""Embed questions on ONNX Runtime, for short-lived processes: importing torch takes seconds."""

import json
import logging
from collections.abc import Callable
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numpy as np

from llama_index_hybrid_rerank.inference.export_cache import ensure_export, export_folder
from llama_index_hybrid_rerank.inference.graph import TOKEN_IDS, TYPE_IDS
from llama_index_hybrid_rerank.inference.onnx_backend import GRAPH_FILE, TOKENIZER_FILE
from llama_index_hybrid_rerank.inference.source import ModelSource
from llama_index_hybrid_rerank.inference.traced import save_traced
from llama_index_hybrid_rerank.support.extras import require
from llama_index_hybrid_rerank.support.files import cache_dir

logger = logging.getLogger(__name__)

_PROMPT_FILE = "prompt.json"
_TOLERANCE = 1e-4
_PROBES = (
    "ZX-450B",
    "  Quem paga a MULTA de trânsito?\n",
    "混合检索 Ｆérias, ﬁm & <b>café</b>!",
    "Which trucks leave the depot at dawn, and who signs the log at the gate? " * 40,
)


class QuestionEncoder:
    """An exported sentence-transformers model, with its pooling and its prompt for questions."""

    def __init__(self, folder: Path) -> None:
        runtime = require("onnxruntime", extra="local")
        tokenizers = require("tokenizers", extra="local")
        self._folder = folder
        self._prompt = json.loads((folder / _PROMPT_FILE).read_bytes())
        self._tokenizer = tokenizers.Tokenizer.from_file(str(folder / TOKENIZER_FILE))
        options = runtime.SessionOptions()
        options.intra_op_num_threads = 1
        options.log_severity_level = 3
        # For a few short questions, optimising the graph takes longer than it saves.
        options.graph_optimization_level = runtime.GraphOptimizationLevel.ORT_DISABLE_ALL
        self._session = runtime.InferenceSession(
            str(folder / GRAPH_FILE), options, providers=["CPUExecutionProvider"]
        )

    def __reduce__(self) -> tuple[type["QuestionEncoder"], tuple[Path]]:
        """A session cannot be copied, so a copy opens the export again."""
        return type(self), (self._folder,)

    def __call__(self, question: str) -> list[float]:
        """The question's vector, at unit length."""
        encoding = self._tokenizer.encode((self._prompt + question).strip())
        known = {TOKEN_IDS: encoding.ids, TYPE_IDS: encoding.type_ids}
        inputs = {
            item.name: np.array([known[item.name]], dtype=np.int64)
            for item in self._session.get_inputs()
        }
        vector: list[float] = self._session.run(None, inputs)[0][0].tolist()
        return vector


def load_question_encoder(source: ModelSource, load: Callable[[], Any]) -> QuestionEncoder | None:
    """The cached export of the `SentenceTransformer` that `load` gives, made if need be.

    None for a model whose export would embed differently; that outcome is cached too.
    """
    folder = export_folder(cache_dir("models"), source, "questions")

    def write(draft: Path) -> None:
        logger.info("Exporting %s to ONNX; later starts reuse the export.", source.name)
        _export(load(), draft)

    try:
        ensure_export(folder, write)
    except OSError as error:
        logger.warning("Cannot cache an export of %s (%s), so starts are slow.", source.name, error)
        return None
    return QuestionEncoder(folder) if (folder / GRAPH_FILE).exists() else None


def _export(model: Any, folder: Path) -> None:
    prompt = model.prompts.get("query") or ""
    try:
        _write(model, folder, prompt)
        expected = model.encode(
            list(_PROBES), prompt=prompt, normalize_embeddings=True, show_progress_bar=False
        )
        error = np.abs(expected - list(map(QuestionEncoder(folder), _PROBES))).max()
        if not error <= _TOLERANCE:
            raise ValueError(f"the export's vectors are off by {error:.2g}")
    except (OSError, MemoryError, ImportError):
        raise  # the machine's fault, which must not be remembered as the model's
    except Exception:
        logger.info("The embedding model stays on torch, which starts slowly.", exc_info=True)
        for path in folder.iterdir():
            path.unlink()
    (folder / _PROMPT_FILE).write_text(json.dumps(prompt), encoding="utf-8")


def _write(model: Any, folder: Path, prompt: str) -> None:
    torch = require("torch", extra="local")

    class Pooled(torch.nn.Module):  # type: ignore[misc, name-defined]
        """Looks like the classifier that `save_traced` expects."""

        def __init__(self) -> None:
            super().__init__()
            self.model = model

        def forward(self, **features: Any) -> Any:
            vector = self.model(features)["sentence_embedding"]
            return SimpleNamespace(logits=torch.nn.functional.normalize(vector))

    (folder / _PROMPT_FILE).write_text(json.dumps(prompt), encoding="utf-8")
    tokenizer = model.tokenizer.backend_tokenizer
    tokenizer = tokenizer.from_str(tokenizer.to_str())
    tokenizer.no_padding()
    tokenizer.enable_truncation(model.max_seq_length)
    tokenizer.save(str(folder / TOKENIZER_FILE), pretty=False)
    uses_type_ids = TYPE_IDS in model.tokenizer.model_input_names
    save_traced(Pooled(), folder / GRAPH_FILE, uses_type_ids=uses_type_ids, fast=False)
