"""Choose how to run a cross-encoder, and load it once however many rerankers use it."""

import atexit
import functools
import logging
import shutil
import tempfile
from pathlib import Path
from weakref import WeakValueDictionary

from llama_index_hybrid_rerank.inference.export import ExportRecord, export_model
from llama_index_hybrid_rerank.inference.export_cache import ensure_export, export_folder
from llama_index_hybrid_rerank.inference.scorer import Backend
from llama_index_hybrid_rerank.inference.source import ModelSource, locate_model
from llama_index_hybrid_rerank.inference.torch_backend import TorchBackend, load_original
from llama_index_hybrid_rerank.support.extras import require
from llama_index_hybrid_rerank.support.files import cache_dir

logger = logging.getLogger(__name__)

_loaded: WeakValueDictionary[tuple[ModelSource, str, str], Backend] = WeakValueDictionary()


def load_backend(
    model: str,
    *,
    revision: str | None,
    precision: str,
    device: str,
    cache_folder: str | None = None,
) -> Backend:
    """Load `model`: its cached ONNX export on a CPU, and otherwise the torch original."""
    source = locate_model(model, revision, cache_folder)
    if source.cache_folder and source.is_new:
        load_original(source)  # An export made earlier would leave the folder without weights.
    key = source, precision, device
    backend = _loaded.get(key)
    if backend is None:
        if device == "cpu":
            backend = _load_on_cpu(source, precision)
        else:
            backend = TorchBackend(load_original(source, device=device, half=precision == "fast"))
        _loaded[key] = backend
    return backend


def _load_on_cpu(source: ModelSource, precision: str) -> Backend:
    require("onnxruntime", extra="local")
    folder = _exported(source, precision)
    record = ExportRecord.read(folder)
    if record.precision != precision:
        logger.warning(
            "%s runs on %s, which is slower: %s. Delete %s to try the export again.",
            source.name,
            "ONNX Runtime unquantised" if record.precision else "torch",
            record.problem,
            folder,
        )
    return record.open(folder) if record.precision else TorchBackend(load_original(source))


def _exported(source: ModelSource, precision: str) -> Path:
    def write(draft: Path) -> None:
        logger.info("Exporting %s to ONNX; later starts reuse the export.", source.name)
        export_model(load_original(source), draft, precision=precision)

    try:
        folder = export_folder(cache_dir("models"), source, precision)
        ensure_export(folder, write)
    except OSError as error:
        logger.warning(
            "Cannot write to the model cache (%s), so %s is exported at every start. "
            "Set HYBRID_RERANK_CACHE to a writable folder.",
            error,
            source.name,
        )
        folder = export_folder(_temporary_cache(), source, precision)
        ensure_export(folder, write)
    return folder


@functools.cache
def _temporary_cache() -> Path:
    folder = tempfile.mkdtemp(prefix="hybrid-rerank-")
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    return Path(folder)
