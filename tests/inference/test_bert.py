import numpy as np
import pytest

from llama_index_hybrid_rerank.inference.bert import quantize_columns


@pytest.mark.parametrize("rows", [1, 7, 384])
def test_weights_are_close_and_no_pair_can_overflow_16_bits(rows):
    weight = np.random.default_rng(0).normal(size=(rows, 200)).astype(np.float32)
    weight[:, 0], weight[:, 1] = 0, 1
    integers, scales = quantize_columns(weight)
    assert (np.abs(integers * scales - weight) <= scales * 0.501).all()
    pairs = np.add.reduceat(integers.astype(int), range(0, rows, 2))
    assert np.abs(pairs).max() * 255 <= np.iinfo(np.int16).max
