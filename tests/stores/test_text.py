import pytest

from llama_index_hybrid_rerank import Analyzer, BM25Store
from llama_index_hybrid_rerank.errors import InputError
from llama_index_hybrid_rerank.stores.text import MAX_NODE_CHARS, MAX_QUERY_CHARS, searchable_text
from tests.helpers import ids, node

LINES = Analyzer(tokenizer=str.splitlines, stemmer=None, stopwords=None)


def searched(chunk, metadata_keys=None):
    """The text and each metadata value that is indexed, in lower case."""
    return BM25Store(analyzer=LINES, metadata_keys=metadata_keys).node_terms(chunk)


@pytest.mark.parametrize("key", ["source", "title"])
@pytest.mark.parametrize(
    "path",
    [
        "/srv/contratos/menu.md",
        "/srv/Contratos de frete",
        "/srv/contratos/o menu de toda a semana.pages",
        "~/My Documents/menu",
        "./contratos",
        "../contratos/menu do dia.pdf",
        r"C:\contratos\menu.md",
        r"C:\Program Files (x86)\Menu",
        r"\\servidor\contratos de frete\menu",
        r"contratos\menu.md",
        "contratos/menu.v2.yaml",
        "src/Menu.js",
        "Assets/Menu.cs",
        "s3://contratos/menu",
        "s3://contratos/o menu de toda a semana.pdf",
        "https://example.com",
        "https://example.com/contratos?q=menu",
        "file:///srv/contratos",
    ],
)
def test_paths_are_not_searched_under_any_key(key, path):
    assert searched(node("a", "feijoada", **{key: path})) == ["feijoada"]


@pytest.mark.parametrize(
    "path",
    [
        "contratos/menu do dia.pdf",
        "HR/Leave policy for new parents 2024.DOCX",
        r"contratos\de frete\menu do dia.xlsx",
        "src/my module.py",
        "/home/ana/My Big Secret Project Folder/notes",
    ],
)
def test_a_path_with_spaces_is_not_searched(path):
    assert searched(node("a", "feijoada", source=path)) == ["feijoada"]


@pytest.mark.parametrize("key", ["title", "topic"])
@pytest.mark.parametrize(
    "value",
    [
        "10.024/2019",
        "12.345.678/0001-95",
        "TCP/IP",
        "entrada/saída",
        "CI/CD pipelines for Node.js",
        "TCP/IP tuning in ASP.NET",
        "I/O limits in README.md",
        "Client/server Socket.IO",
        "read/write locks in main.py",
        "Pros/cons of selling on Amazon.de",
        "React/Next.js",
        "C#/ASP.NET",
        "/etc/hosts is ignored after a restart",
        "https://example.com is down",
    ],
)
def test_values_with_a_slash_are_searched(key, value):
    assert searched(node("a", "texto", **{key: value})) == ["texto", *LINES(value)]


@pytest.mark.parametrize("key", ["title", "document_title", "Subject"])
def test_a_title_that_could_be_a_path_is_searched(key):
    store = BM25Store()
    store.add([node("a", "text", **{key: "Import/export rules for prices.csv"})])
    assert ids(store.search("export rules", top_k=1)) == ["a"]


def test_a_heading_path_is_not_a_file_path():
    chunk = node("a", "texto", header_path="Frota > Multas", file_path="contratos")
    assert searched(chunk) == ["texto", "frota > multas"]


def test_stock_markdown_headings_are_searched():
    assert "/frota/multas/" in searched(node("a", "texto", header_path="/Frota/Multas/"))


def test_hidden_keys_are_searched_only_when_picked():
    chunk = node("a", "texto", title="Frota", tags=["x", "y"])
    chunk.excluded_embed_metadata_keys = ["tags"]
    assert searched(chunk) == ["texto", "frota"]
    assert searched(chunk, ["tags"]) == ["texto", "x", "y"]


def test_limits():
    with pytest.raises(InputError, match="limit"):
        BM25Store().search("a" * (MAX_QUERY_CHARS + 1), top_k=1)
    with pytest.raises(InputError, match="'big'"):
        BM25Store().add([node("big", "a" * (MAX_NODE_CHARS + 1))])


@pytest.mark.parametrize(
    ("key", "value"),
    [
        ("section", "Read/write access to settings.json"),
        ("Título", "Entrada/saída no arquivo dados.csv"),
    ],
)
def test_several_words_under_a_key_for_prose_are_searched(key, value):
    assert searchable_text(node("a", "feijoada", **{key: value})) == f"feijoada\n{value}"
