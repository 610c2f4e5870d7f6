import json
import os
import subprocess
import sys

import pytest

from llama_index_hybrid_rerank.chunking.strategies import DEFAULT_STRATEGY, STRATEGIES
from llama_index_hybrid_rerank.config import HybridConfig
from llama_index_hybrid_rerank.support.files import cache_dir
from tests.cli.documents import paragraph, use_hash_embedding, write_docx, write_pdf
from tests.cli.running import command_runner

FLEET = "# Pneus\n\nA troca é feita na oficina.\n\n# Multas\n\nO motorista paga as infrações.\n"


@pytest.fixture
def folder(tmp_path):
    folder = tmp_path / "docs"
    folder.mkdir()
    (folder / "frota.md").write_text(FLEET, encoding="cp1252")
    write_pdf(folder / "rh.pdf", "O ponto é marcado na entrada.", "As férias são de trinta dias.")
    write_docx(folder / "peças.docx", paragraph("Catálogo"), paragraph("A bomba ZX-450B é nova."))
    return folder


@pytest.fixture
def run(monkeypatch, capsys):
    return command_runner(monkeypatch, capsys)


@pytest.fixture
def search(run, monkeypatch, tmp_path):
    use_hash_embedding(monkeypatch, tmp_path / "cache")
    return lambda *arguments: run("search", *arguments, "--no-rerank")


def test_a_passage_is_printed_with_its_place_and_ranks(search, folder):
    code, out, err = search(folder, "o motorista paga as multas", "--top-n", 1)
    assert code == 0
    assert out.splitlines()[:3] == [
        "1. frota.md:5  Multas",
        "   bm25 #1  dense #1  fusion #1",
        "   O motorista paga as infrações.",
    ]
    assert "Indexing" in err


def test_matched_words_are_highlighted_in_a_terminal(search, folder, monkeypatch):
    monkeypatch.setenv("FORCE_COLOR", "1")
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.delenv("NO_COLOR", raising=False)
    assert "\x1b[1;33minfrações\x1b[0m" in search(folder, "infracao")[1]


@pytest.mark.parametrize(
    ("question", "expected"),
    [
        (
            "infracao",
            {"file": "frota.md", "line": 5, "end_line": 7, "matched_terms": ["infrações"]},
        ),
        ("ferias", {"file": "rh.pdf", "page": 2, "line": None, "matched_terms": ["férias"]}),
        ("zx450b", {"file": "peças.docx", "end_line": 2, "matched_terms": ["ZX-450B"]}),
    ],
)
def test_json(search, folder, question, expected):
    printed = json.loads(search(folder, question, "--json")[1])
    best = printed["results"][0]
    assert printed["language"] == "pt"
    assert {key: best[key] for key in expected} == expected
    assert [best["text"][start:end] for start, end in best["highlights"]] == best["matched_terms"]
    assert best["ranks"]["bm25"] == 1
    assert printed["results"][-1]["ranks"]["bm25"] is None


def test_a_long_passage_is_cut_around_its_match_but_whole_in_json(search, folder):
    text = "Nada de novo por aqui. " * 60 + "O guincho chega logo."
    (folder / "longo.txt").write_text(text, encoding="utf-8")
    arguments = folder, "guincho", "--chunk-size", 2000, "--top-n", 1
    out = search(*arguments)[1]
    assert "guincho" in out
    assert len(out) < len(text)
    assert json.loads(search(*arguments, "--json")[1])["results"][0]["text"] == text


@pytest.mark.parametrize("chunker", ["fixed", "recursive", "semantic", "parent-child"])
def test_chunkers(search, folder, chunker):
    best = json.loads(search(folder, "infracao", "--json", "--chunker", chunker)[1])["results"][0]
    assert (best["file"], best["end_line"], best["ranks"]["bm25"]) == ("frota.md", 7, 1)


def test_the_config_applies_and_options_go_on_top(search, folder, tmp_path):
    HybridConfig(language="es", top_n=2).save(tmp_path / "c.json")
    arguments = folder, "oficina", "--json", "--config", tmp_path / "c.json"
    printed = json.loads(search(*arguments)[1])
    assert (printed["language"], len(printed["results"])) == ("es", 2)
    assert len(json.loads(search(*arguments, "--top-n", 3)[1])["results"]) == 3


def test_an_unreadable_file_is_named_at_every_run(search, folder):
    (folder / "quebrado.pdf").write_bytes(b"%PDF")
    (folder / "logo.png").write_bytes(b"png")
    for _ in range(2):
        code, out, err = search(folder, "ferias", "--json")
        assert code == 0
        assert list(json.loads(out)["skipped"]) == ["quebrado.pdf"]
        assert "Skipped quebrado.pdf" in err
        assert "Skipped logo.png" in err


@pytest.mark.parametrize("options", [[], ["--json"]])
def test_text_never_becomes_markup_or_an_escape(search, folder, options):
    text = "# [red]a\x1b]0;x\x07\n\nguincho [/b] :smile: \x1b[2J \x9b2J"
    (folder / "[bold]\x1b[2J.md").write_text(text, encoding="utf-8")
    (folder / "[bold]\x1b[2J.pdf").write_bytes(b"")
    _, out, err = search(folder, "guincho [/]", *options)
    assert "guincho [/b] :smile:" in out
    assert "[bold]" in out
    assert "[bold]" in err
    assert not set("\x1b\x07\x9b") & set(out + err)


@pytest.mark.parametrize(
    ("arguments", "advice"),
    [
        (["missing", "q"], "does not exist"),
        (["docs/frota.md", "q"], "is a file"),
        (["empty", "q"], "no readable documents"),
        (["docs", " "], "question is empty"),
        (["docs", "q" * 100_001], "limit"),
        (["docs", "q", "--language", "klingon"], "Unknown language"),
        (["docs", "q", "--chunker", "best"], "parent-child"),
        (["docs", "q", "--config", "none.json"], "Cannot read the config"),
        (["docs", "q", "--reranker", "m"], "contradict"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_mistake_gives_one_line(search, folder, monkeypatch, arguments, advice):
    monkeypatch.chdir(folder.parent)
    os.mkdir("empty")
    code, out, err = search(*arguments)
    assert (code, out, len(err.splitlines())) == (2, "", 1)
    assert advice in err


def test_a_missing_extra_gives_the_install_command(run, folder, monkeypatch, tmp_path):
    monkeypatch.setenv("HYBRID_RERANK_CACHE", str(tmp_path / "cache"))
    monkeypatch.setitem(sys.modules, "huggingface_hub", None)
    code, _, err = run("search", folder, "multa")
    assert (code, len(err.splitlines())) == (2, 1)
    assert 'pip install "llama-index-hybrid-rerank[local]"' in err


@pytest.mark.parametrize("command", ["search", "eval", "tune"])
def test_help_is_true_and_imports_nothing_heavy(command):
    program = (
        "import atexit, sys; from llama_index_hybrid_rerank.cli.main import main;"
        "atexit.register(lambda: print({'llama_index', 'numpy'} & set(sys.modules))); main()"
    )
    out = subprocess.check_output([sys.executable, "-c", program, command, "--help"], text=True)
    assert out.endswith("set()\n")
    assert f"({DEFAULT_STRATEGY})" in out
    assert all(name in out for name in STRATEGIES)


@pytest.mark.models
def test_real_models_find_a_paraphrase_and_a_second_run_needs_no_torch(run, tmp_path, monkeypatch):
    docs, cache = tmp_path / "docs", tmp_path / "cache"
    for made in (docs, cache, cache_dir("models")):
        made.mkdir(parents=True, exist_ok=True)
    (cache / "models").symlink_to(cache_dir("models"))
    monkeypatch.setenv("HYBRID_RERANK_CACHE", str(cache))
    (docs / "dental.txt").write_text("The dental plan covers cleanings and fillings.")
    (docs / "café.txt").write_text("The café opens at noon. " * 70, encoding="utf-8")
    arguments = ["search", str(docs), "Can I get my teeth fixed?", "--json", "--chunk-size", "500"]

    code, first, err = run(*arguments)
    best = json.loads(first)["results"][0]
    assert (code, best["file"]) == (0, "dental.txt")
    assert best["ranks"] == {"bm25": None, "dense": 1, "fusion": 1, "rerank": 1}
    assert "Warning: 1 of 2 chunks" in err

    program = (
        "import sys; sys.modules['torch'] = None;"
        "from llama_index_hybrid_rerank.cli.main import main; main()"
    )
    environment = {**os.environ, "PYTHONIOENCODING": "ascii"}
    second = subprocess.check_output([sys.executable, "-c", program, *arguments], env=environment)
    assert second.decode("utf-8") == first


def test_it_prints_what_it_searched_instead(search, folder):
    code, out, _ = search(folder, "o motorsita paga?", "--language", "auto")
    assert (code, out.splitlines()[0]) == (0, "Searched instead for: o motorista paga?")
    found = json.loads(search(folder, "motorsita", "--json")[1])
    assert (found["searched"], found["results"][0]["matched_terms"]) == ("motorista", ["motorista"])
    assert "Searched" not in search(folder, "motorsita", "--no-typos")[1]


def files_found(search, *arguments):
    code, out, err = search(*arguments, "--json", "--language", "pt")
    assert code == 0, err
    return [(one["file"], one["ranks"]["bm25"]) for one in json.loads(out)["results"]]


def test_synonyms_names_and_a_limit_for_each_file(search, folder, tmp_path):
    (tmp_path / "termos.csv").write_text("Termo;Sinônimo\ncondutor;motorista", encoding="cp1252")
    listed = files_found(search, folder, "condutor", "--synonyms", tmp_path / "termos.csv")
    assert listed[0] == ("frota.md", 1)
    assert files_found(search, folder, "peças")[0] == ("peças.docx", 1)
    unnamed = files_found(search, folder, "peças", "--metadata-weight", "file_name=0")
    assert not any(rank for _, rank in unnamed)
    files = [file for file, _ in files_found(search, folder, "frota", "--max-per-document", 1)]
    assert sorted(files) == ["frota.md", "peças.docx", "rh.pdf"]
    code, _, err = search(folder, "frota", "--metadata-weight", "title")
    assert (code, "header_path=3" in err) == (2, True)


@pytest.mark.parametrize("newest", ["a.txt", "b.txt"])
def test_a_half_life_prefers_the_file_that_changed_last(search, folder, newest):
    for name, value in (("a.txt", 180), ("b.txt", 260)):
        (folder / name).write_text(f"A diária de viagem é de R$ {value}.", encoding="utf-8")
        os.utime(folder / name, (0, 1.7e9 if name == newest else 1.6e9))
    assert files_found(search, folder, "diária de viagem", "--half-life-days", 365)[0][0] == newest
