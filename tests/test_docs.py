"""The Python in the README and the manual runs, and their links lead somewhere."""

import ast
import asyncio
import inspect
import re
import shutil
import sys

import pytest
from llama_index.core import MockEmbedding, Settings, SimpleDirectoryReader, VectorStoreIndex
from llama_index.core.llms import MockLLM

import llama_index_hybrid_rerank
from llama_index_hybrid_rerank import RecursiveChunker
from tests.helpers import ROOT
from tests.servers import server_url

PAGES = sorted([*ROOT.glob("README*.md"), *ROOT.glob("docs/*.md"), *ROOT.glob("examples/*.md")])
NOTEBOOKS = sorted(ROOT.glob("notebooks/*.ipynb"))
BLOCK = re.compile(r"(?:<!-- needs: (\w+) -->\s*)?^```python\n(.*?)^```", re.DOTALL | re.MULTILINE)
LINK = re.compile(r"\]\((?!https?:)([^)#\s]*)(?:#([^)\s]+))?\)")
MENTION = re.compile(r"\b(docs/[\w-]+\.md)(?:#([\w-]+))?")


def blocks(page):
    return BLOCK.findall(page.read_text("utf-8"))


def code_cases():
    """Each page once with the blocks that need nothing, and once more for each thing needed."""
    for page in PAGES:
        if needs := {need for need, _ in blocks(page)}:
            for given in ["", *sorted(needs - {"", "account"})]:
                marks = [pytest.mark.models] if given == "models" else []
                yield pytest.param(page, given, id=f"{page.name}-{given}".rstrip("-"), marks=marks)


def what_pages_assume():
    Settings.llm, Settings.embed_model = MockLLM(max_tokens=8), MockEmbedding(embed_dim=8)
    documents = SimpleDirectoryReader("examples/knowledge_base").load_data()
    nodes = RecursiveChunker(language="pt").get_nodes_from_documents(documents)
    return {
        "documents": documents,
        "nodes": nodes,
        "index": VectorStoreIndex(nodes),
        "embed_model": Settings.embed_model,
        "llm": Settings.llm,
    }


@pytest.mark.parametrize(("page", "given"), list(code_cases()))
def test_code_runs(page, given, tmp_path, monkeypatch):
    if given != "models":
        # A block that loads a model without saying so fails, unless an earlier test has loaded it.
        for runtime in ("onnxruntime", "sentence_transformers"):
            monkeypatch.setitem(sys.modules, runtime, None)
    if given not in ("", "models"):
        monkeypatch.setenv(f"{given.upper()}_URL", server_url(given))
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    monkeypatch.chdir(tmp_path)
    namespace = what_pages_assume()
    for number, (need, source) in enumerate(blocks(page), start=1):
        name = f"{page.name}, block {number}"
        code = compile(source, name, "exec", flags=ast.PyCF_ALLOW_TOP_LEVEL_AWAIT)
        if need in ("", given) and inspect.iscoroutine(result := eval(code, namespace)):
            asyncio.run(result)


def anchors(page):
    prose = re.sub(r"(?ms)^```.*?^```", "", page.read_text("utf-8"))
    headings = re.findall(r"^#+ (.*)", prose, re.MULTILINE)
    return [re.sub(r"[^\w -]", "", text.lower()).replace(" ", "-") for text in headings]


def resolves(target, anchor):
    return target.exists() and (not anchor or anchor in anchors(target))


@pytest.mark.parametrize("page", PAGES + NOTEBOOKS, ids=lambda page: str(page.relative_to(ROOT)))
def test_links_resolve(page):
    for path, anchor in LINK.findall(page.read_text("utf-8")):
        assert resolves(page.parent / path if path else page, anchor), f"{path}#{anchor}"


def test_pages_that_the_source_mentions_exist():
    for source in [*ROOT.glob("llama_index_hybrid_rerank/**/*.py"), *ROOT.glob("benchmarks/*.py")]:
        for path, anchor in MENTION.findall(source.read_text("utf-8")):
            assert resolves(ROOT / path, anchor), f"{source}: {path}#{anchor}"


def test_the_files_that_the_architecture_names_exist():
    paths = re.findall(r"`([\w/]+(?:\.py|/))`", (ROOT / "docs/architecture.md").read_text("utf-8"))
    tops = (ROOT / "llama_index_hybrid_rerank", ROOT)
    assert paths
    assert [path for path in paths if not any((top / path).exists() for top in tops)] == []


def test_the_readme_lists_every_page():
    index = (ROOT / "README.md").read_text("utf-8").partition("## The manual")[2]
    assert set(ROOT.glob("docs/*.md")) <= {ROOT / path for path, _ in LINK.findall(index)}


def test_the_manual_has_every_exported_name():
    words = {word for page in PAGES for word in re.findall(r"\w+", page.read_text("utf-8"))}
    assert set(llama_index_hybrid_rerank.__all__) <= words


def test_the_listed_fixtures_exist():
    page = (ROOT / "docs/compatibility.md").read_text("utf-8")
    cells = re.findall(r"^\|.*\| \d+ \|(.*)\|$", page, re.MULTILINE)
    fixtures = re.findall(r"`(.*?)`", " ".join(cells))
    assert fixtures
    assert [path for path in fixtures if not (ROOT / "tests" / path).exists()] == []
