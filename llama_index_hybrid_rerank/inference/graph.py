"""Write an ONNX graph whose weights lie in a file beside it.

ONNX Runtime maps that file into memory, so a large embedding table costs nothing until
it is read, and no model runs into protobuf's 2 GB limit.
"""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from llama_index_hybrid_rerank.support.extras import require

TOKEN_IDS, TYPE_IDS, LOGITS = "input_ids", "token_type_ids", "logits"

_FUSED_DOMAIN = "com.microsoft"
_INLINE_BYTES = 1024  # shape inference can only read constants that are in the graph itself
_PAGE = 4096


class GraphWriter:
    """Collects operators and weights for a model that reads one unpadded sequence."""

    def __init__(self) -> None:
        self._onnx = require("onnx", extra="local")
        self._nodes: list[Any] = []
        self._weights: dict[str, NDArray[Any]] = {}

    def op(self, kind: str, *inputs: str | NDArray[Any], **attributes: Any) -> str:
        """Add an operator and return its output's name. Arrays among the inputs become weights."""
        output = f"{kind}_{len(self._nodes)}"
        names = [item if isinstance(item, str) else self._weight(item) for item in inputs]
        self._nodes.append(self._onnx.helper.make_node(kind, names, [output], **attributes))
        return output

    def fused(self, kind: str, *inputs: str | NDArray[Any], **attributes: Any) -> str:
        """Add one of ONNX Runtime's own fused operators."""
        return self.op(kind, *inputs, domain=_FUSED_DOMAIN, **attributes)

    def reshape(self, value: str, *shape: int) -> str:
        return self.op("Reshape", value, integers(shape))

    def save(self, logits: str, path: Path) -> None:
        helper, types = self._onnx.helper, self._onnx.TensorProto
        graph = helper.make_graph(
            [*self._nodes, helper.make_node("Identity", [logits], [LOGITS])],
            "cross_encoder",
            [
                helper.make_tensor_value_info(name, types.INT64, [1, "tokens"])
                for name in (TOKEN_IDS, TYPE_IDS)
            ],
            [helper.make_tensor_value_info(LOGITS, types.FLOAT, [1, "labels"])],
            self._write_weights(path.with_suffix(".weights")),
        )
        opsets = [helper.make_opsetid("", 17), helper.make_opsetid(_FUSED_DOMAIN, 1)]
        model = helper.make_model(graph, opset_imports=opsets, ir_version=8)
        path.write_bytes(model.SerializeToString())

    def _weight(self, array: NDArray[Any]) -> str:
        name = f"weight_{len(self._weights)}"
        self._weights[name] = array
        return name

    def _write_weights(self, path: Path) -> list[Any]:
        tensors = []
        with path.open("wb") as file:
            for name, array in self._weights.items():
                if array.nbytes <= _INLINE_BYTES:
                    tensors.append(self._onnx.numpy_helper.from_array(array, name))
                    continue
                file.write(bytes(-file.tell() % _PAGE))
                tensor = self._onnx.TensorProto(
                    name=name,
                    dims=array.shape,
                    data_type=self._onnx.helper.np_dtype_to_tensor_dtype(array.dtype),
                    data_location=self._onnx.TensorProto.EXTERNAL,
                )
                place = {"location": path.name, "offset": file.tell(), "length": array.nbytes}
                for key, value in place.items():
                    tensor.external_data.add(key=key, value=str(value))
                file.write(np.ascontiguousarray(array).data)
                tensors.append(tensor)
        return tensors


def integers(values: int | Sequence[int]) -> NDArray[np.int64]:
    return np.array(values, dtype=np.int64)
