"""The start and the end of a process, each in a program of its own."""

import subprocess
import sys
import textwrap
import threading
from contextlib import suppress

import pytest

from llama_index_hybrid_rerank import Signals
from llama_index_hybrid_rerank.support import bulkhead
from tests.helpers import ROOT, succeeds_in_a_child
from tests.inference.tiny_models import save_tiny_model
from tests.pipeline.sickness import (
    Gate,
    GatedEmbedding,
    aquery,
    engine_with,
    failures,
    query,
)
from tests.postprocessors.rerank_server import serving

START = """
import asyncio, sys, threading
from llama_index.core import Settings
from llama_index.core.llms import MockLLM
from llama_index_hybrid_rerank import CrossEncoderRerank, HostedRerank, HyDE
from tests.helpers import ScriptedLLM
from tests.pipeline.sickness import *
Settings.llm = MockLLM()
"""


def run(program, *arguments):
    command = [sys.executable, "-c", START + textwrap.dedent(program), *arguments]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, timeout=180)
    assert (done.returncode, "Traceback" in done.stderr) == (0, False), done.stderr
    return done.stdout.split()


def test_a_process_exits_whatever_hangs():
    program = """
        gate = Gate()
        options = {"deadline": 1, "on_error": "degrade"}
        engines = [
            engine_with(GatedEmbedding(gate=gate), **options),
            engine_with(store=GatedStore(gate), **options),
            engine_with(expansions=[HyDE(llm=ScriptedLLM(replies=[gate]))], **options),
            engine_with(reranker=GatedRerank(gate=gate), **options),
            engine_with(reranker=GatedPostprocessor(gate=gate), **options),
        ]
        gate.hang()
        for ask in (query, aquery):
            print(*(bool(failures(ask(engine))) for engine in engines))
    """
    assert run(program) == ["True"] * 10


def test_queries_work_after_main_has_returned(tmp_path, monkeypatch):
    monkeypatch.setenv("HYBRID_RERANK_CACHE", str(tmp_path / "cache"))
    program = """
        local = CrossEncoderRerank(model=sys.argv[1], reading="focused", cache_size=0)
        hosted = HostedRerank(provider="tei", base_url=sys.argv[2])
        engines = [
            engine_with(reranker=reranker, timeout=timeout, deadline=timeout)
            for reranker in (None, local, hosted, GatedPostprocessor(gate=Gate()))
            for timeout in (None, 60)
        ]

        def serve():
            threading.main_thread().join()
            for ask in (query, aquery):
                print(*(len(ask(engine).source_nodes) for engine in engines))

        threading.Thread(target=serve).start()
    """
    with serving("tei") as server:
        server.key, by_name = None, f"http://localhost:{server.server_port}"
        assert run(program, save_tiny_model(tmp_path / "model"), by_name) == ["5"] * 16


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_child_inherits_no_hung_calls_and_no_held_locks(monkeypatch):
    monkeypatch.setattr(bulkhead, "PROBE_SECONDS", 3600)
    gate, over = Gate(), threading.Event()
    engine = engine_with(GatedEmbedding(gate=gate), timeout=1, on_error="degrade")
    gate.hang()

    def keep_asking():
        while not over.is_set():
            with suppress(TimeoutError):  # BM25 too, on a busy machine
                query(engine)

    def recovered():
        gate.serve_new_calls()
        assert not all(failures(ask(engine)) for ask in (query, aquery, query))

    askers = [threading.Thread(target=keep_asking) for _ in range(4)]
    with Signals() as signals:
        try:
            for asker in askers:
                asker.start()
            while not signals.snapshot().refused:
                over.wait(0.05)
            assert all(succeeds_in_a_child(recovered) for _ in range(5))
        finally:
            over.set()
            gate.release()
            for asker in askers:
                asker.join()
