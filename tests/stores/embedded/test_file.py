import os
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path, PureWindowsPath

import pytest

from llama_index_hybrid_rerank import Analyzer, BM25Retriever, BM25Store
from llama_index_hybrid_rerank.errors import ConfigurationError, StoreError
from llama_index_hybrid_rerank.stores.embedded.connections import ConnectionPool, connect
from llama_index_hybrid_rerank.stores.embedded.store import file_of
from tests.helpers import ids, node, where
from tests.stores.embedded.common import fresh, scores, stored_ids

FIXTURES = Path(__file__).parent / "fixtures"
NODES = [node(f"n{n}", f"rescisão do contrato número {n} " + "frete " * n) for n in range(60)]


@pytest.fixture
def path(tmp_path):
    with BM25Store(tmp_path / "store.db", language="pt-BR", k1=1.2, b=0.5) as store:
        store.add(NODES)
    return store.path


def run_sql(path, statement):
    with closing(sqlite3.connect(path)) as connection, connection:
        connection.execute(statement)


def folder_bytes(path):
    return {file.name: file.read_bytes() for file in path.parent.iterdir()}


def opened_without_analysing(path, monkeypatch, **options):
    with monkeypatch.context() as patch:
        patch.setattr(Analyzer, "__call__", None)
        return BM25Store(path, **options)


def test_settings_and_scores_come_from_the_file_without_analysing_again(path, monkeypatch):
    expected = scores(fresh(NODES, language="pt", k1=1.2, b=0.5), "rescisoes de fretes")
    with opened_without_analysing(path, monkeypatch) as store:
        assert (store.analyzer.language, store.k1, store.b) == ("pt", 1.2, 0.5)
        assert scores(store, "rescisoes de fretes") == expected
    BM25Store(path, language="Portuguese", k1=1.2, method="lucene").close()
    assert list(path.parent.iterdir()) == [path]


@pytest.mark.parametrize(
    "options",
    [
        {"language": "en"},
        {"k1": 1.5},
        {"b": 0},
        {"method": "okapi"},
        {"metadata_keys": []},
        {"analyzer": Analyzer("pt", stemmer=None)},
    ],
)
def test_a_setting_that_contradicts_the_file_is_an_error(path, options):
    before = folder_bytes(path)
    with pytest.raises(ConfigurationError, match=f"^{next(iter(options))}=.*contradicts"):
        BM25Store(path, **options)
    assert folder_bytes(path) == before


def test_a_custom_tokenizer_must_be_passed_again(tmp_path):
    with BM25Store(tmp_path, analyzer=Analyzer(tokenizer=list)) as store:
        store.add([node("a", "xyz")])
    with pytest.raises(ConfigurationError, match="custom tokenizer"):
        BM25Store(tmp_path)
    with BM25Store(tmp_path, analyzer=Analyzer(tokenizer=list)) as store:
        assert ids(store.search("z", top_k=1)) == ["a"]


@pytest.mark.parametrize(
    ("given", "file"),
    [
        ("", "bm25-store.sqlite"),
        ("new/", "new/bm25-store.sqlite"),
        ("a/b/índice #1 100%?", "a/b/índice #1 100%?"),
    ],
)
def test_path_is_a_folder_or_a_new_file(tmp_path, given, file):
    with BM25Store(f"{tmp_path}/{given}") as store:
        assert store.path == tmp_path / file
    assert [found for found in tmp_path.rglob("*") if found.is_file()] == [tmp_path / file]


def test_a_path_that_cannot_be_created_is_named(path):
    with pytest.raises(StoreError, match="inside"):
        BM25Store(path / "inside")


def flip(path, text):
    path.write_bytes(path.read_bytes().replace(text, text.swapcase()))


def foreign(path):
    path.unlink()
    run_sql(path, "CREATE TABLE invoices (total)")


DAMAGE = {
    "empty": (lambda path: path.write_bytes(b""), "empty"),
    "text": (lambda path: path.write_text("id,text\n" * 500), "not a BM25 store"),
    "cut in half": (lambda path: path.write_bytes(path.read_bytes()[:16384]), "damaged"),
    "last bytes lost": (lambda path: path.write_bytes(path.read_bytes()[:-100]), "damaged"),
    "node changed": (lambda path: flip(path, b"mero 17"), "checksum"),
    "settings changed": (lambda path: flip(path, b"lucene"), "checksum"),
    "postings changed": (lambda path: flip(path, b'"fret"'), "checksum"),
    "node lost": (lambda path: run_sql(path, "DELETE FROM nodes WHERE row = 3"), "damaged"),
    "table lost": (lambda path: run_sql(path, "DROP TABLE nodes"), "damaged"),
    "foreign": (foreign, "another program"),
    "newer": (lambda path: run_sql(path, "PRAGMA user_version = 2"), "newer release"),
}


@pytest.mark.parametrize("kind", DAMAGE)
def test_a_bad_file_is_refused_and_left_untouched(path, kind):
    damage, message = DAMAGE[kind]
    damage(path)
    before = folder_bytes(path)
    with pytest.raises(StoreError, match=message) as raised:
        BM25Store(path)
    assert str(path) in str(raised.value)
    assert folder_bytes(path) == before


def test_a_refused_file_keeps_the_log_that_a_crash_left(path, tmp_path):
    with closing(sqlite3.connect(path)) as connection:
        connection.execute("PRAGMA user_version = 2")
        copies = [
            Path(shutil.copy(f"{path}{end}", tmp_path / f"copy{end}")) for end in ("", "-wal")
        ]
    before = [copy.read_bytes() for copy in copies]
    with pytest.raises(StoreError, match="newer release"):
        BM25Store(copies[0])
    assert [copy.read_bytes() for copy in copies] == before


def test_a_large_file_is_checked_as_it_is_read(path):
    large = node("large", "", attachment="x" * 9_000_000)
    large.excluded_embed_metadata_keys = ["attachment"]
    with BM25Store(path) as store:
        store.add([large])
    flip(path, b"mero 17")
    with BM25Store(path) as store:
        assert ids(store.search("18", top_k=1)) == ["n18"]
        with pytest.raises(StoreError, match="checksum"):
            store.search("17", top_k=1)


def test_the_log_of_a_deleted_store_is_not_replayed_into_a_new_one(path, tmp_path):
    with BM25Store(path) as store:
        store.add([node("late", "frete")])
        shutil.copy(f"{path}-wal", tmp_path / "new.db-wal")
    with BM25Store(tmp_path / "new.db") as store:
        assert store.count() == 0


def test_the_file_stays_small_under_endless_upserts(path):
    sizes = []
    for _ in range(3):
        with BM25Store(path) as store:
            for start in [0, 20, 40] * 5:
                store.add(NODES[start : start + 20])
        sizes.append(path.stat().st_size)
    assert sizes[-1] <= sizes[0] * 1.2


class NextRelease(Analyzer):
    version = "next"

    def __call__(self, text):
        return [f"new-{term}" for term in super().__call__(text)]


def test_postings_are_rebuilt_once_when_the_analyzer_changes(path, monkeypatch):
    with BM25Store(path) as store:
        store.delete_nodes(["n3"])
    expected = scores(fresh(NODES[:3] + NODES[4:], language="pt", k1=1.2, b=0.5), "frete 3")
    with BM25Store(path, analyzer=NextRelease("pt")) as store:
        assert scores(store, "frete 3") == expected
    with opened_without_analysing(path, monkeypatch, analyzer=NextRelease("pt")) as store:
        assert scores(store, "frete 3") == expected


def test_two_releases_share_a_file_during_a_deploy(path):
    with BM25Store(path) as old, BM25Store(path, analyzer=NextRelease("pt")) as new:
        old.add([node("from old", "pneu")])
        new.add([node("from new", "pneu furado")])
        old.delete_nodes(["n1"])
        assert ids(new.search("pneu", top_k=5)) == ["from old", "from new"]
        assert scores(old, "pneu frete") == scores(new, "pneu frete")


def test_format_version_1_opens(tmp_path):
    """The fixtures were written by the first release. Never write them again."""
    folder = shutil.copytree(FIXTURES / "v1", tmp_path / "v1")
    with BM25Store(folder) as store:
        assert (store.analyzer.language, store.k1, store.b) == ("pt", 1.2, 0.6)
        assert stored_ids(store) == ["a", "b", "c", "d", "e"]
        assert ids(store.search("rescisoes", top_k=5, filters=where(tenant="A"))) == ["a"]
        first, document = store.get_nodes(["a", "c"])
        assert (first.ref_doc_id, first.metadata["desde"].year) == ("contrato.md", 2024)
        assert (type(document).__name__, document.text) == ("Document", "Bomba ZX-450B")
        expected = scores(fresh(store.iter_nodes(), language="pt", k1=1.2, b=0.6), "rescisão")
        assert scores(store, "rescisão") == expected
        store.delete("contrato.md")
        assert store.count() == 4
    retriever = BM25Retriever.from_persist_dir(folder)
    assert (retriever.similarity_top_k, ids(retriever.retrieve("rescisao"))) == (3, ["b"])


def test_stamps_of_version_1_are_read_and_a_write_voids_one(tmp_path):
    with BM25Store(shutil.copytree(FIXTURES / "stamps-v1", tmp_path / "old")) as store:
        assert stored_ids(store) == ["a", "b", "c"]
        assert file_of(store).stamps("qdrant docs") == {"a": 4_000_000_000, "b": -7}
        assert file_of(store).stamps("qdrant other") == {}
        store.add([node("a", "gasket")])
        assert file_of(store).stamps("qdrant docs") == {"b": -7}


def test_a_title_that_the_first_release_took_for_a_path_is_found_after_opening(tmp_path):
    folder = shutil.copytree(FIXTURES / "terms-v1", tmp_path / "old")
    assert ids(BM25Retriever.from_persist_dir(folder).retrieve("pipelines")) == ["a"]
    with BM25Store(folder) as store:
        assert ids(store.search("pipelines", top_k=5)) == ["a"]


@pytest.mark.parametrize(
    "name",
    [
        r"\\server\share\bm25.db",
        r"\\localhost\c$\bm25.db",
        r"\\server\área comum\100%25 #1?mode=ro&a=.db",
        r"\\?\UNC\server\share\bm25.db",
        r"\\?\C:\data\bm25.db",
        r"C:\data\bm25.db",
    ],
)
@pytest.mark.skipif(os.name == "nt", reason="there these names are other people's places")
def test_sqlite_reads_a_windows_path_as_it_is_spelled(tmp_path, monkeypatch, name):
    monkeypatch.chdir(tmp_path)  # elsewhere, such a path is the name of one file
    with closing(connect(PureWindowsPath(name), "mode=rwc")) as connection:
        connection.execute("CREATE TABLE written (n)")
    assert [file.name for file in tmp_path.iterdir()] == [name]


@pytest.mark.parametrize("name", ["100%25.db", "a?mode=ro.db", "#1.db", "a b&ç=.db", ":memory:"])
@pytest.mark.skipif(os.name == "nt", reason="Windows forbids some of these names")
def test_a_name_is_never_read_as_part_of_a_uri(tmp_path, name):
    with BM25Store(f"/{tmp_path / name}") as store:
        store.add(NODES)
    assert [file.name for file in tmp_path.iterdir()] == [name]


@pytest.mark.parametrize(
    ("name", "frozen", "warns"),
    [
        (r"\\server\share\bm25.db", False, True),
        (r"\\?\UNC\server\share\bm25.db", False, True),
        (r"\\server\share\bm25.db", True, False),
        (r"\\?\C:\data\bm25.db", False, False),
        (r"C:\data\bm25.db", False, False),
    ],
)
def test_a_live_file_on_a_network_share_is_for_one_machine(caplog, name, frozen, warns):
    ConnectionPool(PureWindowsPath(name), frozen=frozen).close()
    assert ("one machine" in caplog.text) == warns
