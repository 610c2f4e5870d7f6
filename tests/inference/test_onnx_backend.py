import pytest

from llama_index_hybrid_rerank.inference.onnx_backend import usable_cores


@pytest.mark.parametrize(("asked", "cores"), [("", 6), ("0", 6), ("2", 2), ("64", 6), ("4,2", 6)])
def test_the_tighter_of_the_quota_and_omp_num_threads_wins(monkeypatch, asked, cores):
    monkeypatch.setattr("joblib.cpu_count", lambda: 6)
    monkeypatch.setenv("OMP_NUM_THREADS", asked)
    assert usable_cores() == cores


def test_cpu_affinity_counts(monkeypatch):
    monkeypatch.setattr("os.cpu_count", lambda: 64)
    monkeypatch.setattr("os.sched_getaffinity", lambda _: {3}, raising=False)
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    assert usable_cores() == 1
