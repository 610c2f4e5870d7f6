"""Export any other architecture by tracing it with torch."""

import tempfile
import warnings
from pathlib import Path
from typing import Any

from llama_index_hybrid_rerank.inference.graph import LOGITS, TOKEN_IDS, TYPE_IDS
from llama_index_hybrid_rerank.support.extras import require


def save_traced(classifier: Any, path: Path, *, uses_type_ids: bool, fast: bool) -> None:
    """Write a transformers sequence classifier as a graph for one unpadded sequence."""
    if not fast:
        _trace(classifier, path, uses_type_ids)
        return
    quantization = require("onnxruntime.quantization", extra="local")
    with tempfile.TemporaryDirectory(dir=path.parent) as scratch:
        exact = Path(scratch, path.name)
        _trace(classifier, exact, uses_type_ids)
        quantization.quantize_dynamic(
            exact,
            path,
            op_types_to_quantize=["MatMul"],
            per_channel=True,
            reduce_range=True,  # full-range weights overflow on x86 CPUs without VNNI
            use_external_data_format=True,
        )


def _trace(classifier: Any, path: Path, uses_type_ids: bool) -> None:
    torch = require("torch", extra="local")
    names = [TOKEN_IDS, TYPE_IDS] if uses_type_ids else [TOKEN_IDS]

    class Unpadded(torch.nn.Module):  # type: ignore[misc, name-defined]
        def __init__(self) -> None:
            super().__init__()
            self.classifier = classifier

        def forward(self, *inputs: Any) -> Any:
            named = dict(zip(names, inputs, strict=True))
            return self.classifier(**named, attention_mask=torch.ones_like(inputs[0])).logits

    example = (torch.arange(5, 21).unsqueeze(0), torch.zeros(1, 16, dtype=torch.int64))
    # The tracer warns of everything it might get wrong; the caller checks what it did.
    with warnings.catch_warnings(), torch.no_grad():
        warnings.simplefilter("ignore")
        torch.onnx.export(
            Unpadded().eval(),
            example[: len(names)],
            str(path),
            input_names=names,
            output_names=[LOGITS],
            dynamic_axes={name: {1: "tokens"} for name in names},
            opset_version=17,
            dynamo=False,
        )
