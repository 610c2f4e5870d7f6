import logging
import sys
import warnings

import pytest

from llama_index_hybrid_rerank.cli.main import main


def command_runner(monkeypatch, capsys):
    """A function that runs `hybrid-rerank` in this process: its exit code, stdout and stderr."""
    monkeypatch.setenv("TRANSFORMERS_VERBOSITY", "error")  # main() would set these for good
    monkeypatch.setenv("HF_HUB_DISABLE_PROGRESS_BARS", "1")
    monkeypatch.setattr(warnings, "showwarning", warnings.showwarning)
    monkeypatch.setattr(logging.getLogger("llama_index_hybrid_rerank"), "handlers", [])

    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["hybrid-rerank", *map(str, arguments)])
        with pytest.raises(SystemExit) as stopped:
            main()
        return stopped.value.code, *capsys.readouterr()

    return run
