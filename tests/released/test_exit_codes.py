"""Every documented exit code of every command."""

import pytest

from llama_index_hybrid_rerank.cli import models
from tests.cli.documents import use_hash_embedding
from tests.cli.running import command_runner
from tests.helpers import ScriptedLLM

pytestmark = pytest.mark.filterwarnings(
    "ignore::llama_index_hybrid_rerank.evaluation.GoldenSetWarning"
)

DOCUMENTS = {
    "fleet.md": "The driver pays every speeding fine within thirty days of the notice.",
    "leave.md": "Each employee has twenty days of paid holiday in a calendar year.",
    "vpn.md": "When the tunnel drops, restart the client and sign in with your token.",
    "broken.pdf": "%PDF",
}
GOLDEN = """query,doc_id
Who pays a speeding fine?,fleet.md
How many days of holiday?,leave.md
When is the tunnel restarted?,vpn.md
What if my token drops?,leave.md
Who gets the notice?,fleet.md
"""
COMMANDS = {
    "search": "search docs fine --no-rerank",
    "eval": "eval docs golden.csv --no-rerank",
    "tune": "tune docs golden.csv --no-rerank",
    "golden": f"golden docs -o new.csv --questions 1 --llm {__name__}:scripted_llm",
}
MEASURING = ["eval", "tune", "golden"]


def scripted_llm():
    return ScriptedLLM(replies=["What is the first rule?"])


@pytest.fixture
def run(monkeypatch, capsys, tmp_path):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "docs").mkdir()
    for name, text in DOCUMENTS.items():
        (tmp_path / "docs" / name).write_text(text)
    (tmp_path / "golden.csv").write_text(GOLDEN)
    use_hash_embedding(monkeypatch, tmp_path / "cache")
    run_command = command_runner(monkeypatch, capsys)

    def run_line(line):
        code, _, err = run_command(*line.split())
        return code, err

    return run_line


@pytest.mark.parametrize("name", COMMANDS)
def test_success_is_0_even_with_a_skipped_file(run, name):
    code, err = run(COMMANDS[name])
    assert (code, "Skipped broken.pdf" in err) == (0, True)


@pytest.mark.parametrize(("floor", "expected"), [("0.1", 0), ("1", 1)])
def test_a_mean_under_its_floor_is_1(run, floor, expected):
    assert run(f"{COMMANDS['eval']} --floor mrr@1={floor}")[0] == expected


def test_a_drop_from_the_baseline_is_1(run, tmp_path):
    assert run(f"{COMMANDS['eval']} --save-baseline b.json")[0] == 0
    assert run(f"{COMMANDS['eval']} --baseline b.json")[0] == 0
    (tmp_path / "docs/fleet.md").write_text(DOCUMENTS["vpn.md"])
    (tmp_path / "docs/vpn.md").write_text(DOCUMENTS["fleet.md"])
    assert run(f"{COMMANDS['eval']} --baseline b.json")[0] == 1


@pytest.mark.parametrize("name", COMMANDS)
@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        ("absent", "does not exist"),
        ("docs --language klingon", "Unknown language"),
        ("docs --no-such-flag", "No such option"),
    ],
)
def test_bad_input_is_2(run, name, mistake, message):
    code, err = run(COMMANDS[name].replace("docs", mistake))
    assert (code, message in err) == (2, True)


@pytest.mark.parametrize("name", COMMANDS)
def test_a_missing_extra_is_2(run, monkeypatch, name):
    monkeypatch.setattr(models, "load_embedding", lambda *_: models.require("absent", extra="x"))
    code, err = run(COMMANDS[name])
    assert (code, "pip install" in err) == (2, True)


@pytest.mark.parametrize(("name", "expected"), [("search", 2), *((one, 3) for one in MEASURING)])
def test_a_store_that_fails_is_2_for_a_search_and_3_otherwise(run, tmp_path, name, expected):
    (tmp_path / "cache").write_text("a file where a folder should be")
    code, err = run(COMMANDS[name])
    assert (code, "HYBRID_RERANK_CACHE" in err, "Traceback" in err) == (expected, True, False)


@pytest.mark.parametrize("name", MEASURING)
def test_a_crash_is_3_with_its_traceback(run, monkeypatch, name):
    monkeypatch.setattr(models, "load_embedding", lambda *_: 1 / 0)
    code, err = run(COMMANDS[name])
    assert (code, "Traceback" in err, "ZeroDivisionError" in err) == (3, True, True)
