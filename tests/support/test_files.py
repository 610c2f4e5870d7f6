import os
import stat
import time

import pytest

from llama_index_hybrid_rerank.errors import StoreError
from llama_index_hybrid_rerank.support.files import (
    ABANDONED_SECONDS,
    cache_dir,
    check_format_version,
    replacing,
    write_file,
)


@pytest.fixture
def file(tmp_path):
    file = tmp_path / "report[1].json"
    file.write_text("old")
    return file


def test_readers_see_the_old_file_until_the_new_one_is_whole(file):
    with file.open() as opened_before:
        with replacing(file) as draft:
            draft.write_text("new")
            assert file.read_text() == "old"
        assert (file.read_text(), opened_before.read()) == ("new", "old")
    assert list(file.parent.iterdir()) == [file]


def test_an_interrupted_write_leaves_the_old_file_and_no_draft(file):
    def interrupted():
        with replacing(file) as draft:
            draft.write_text("ne")
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        interrupted()
    assert file.read_text() == "old"
    assert list(file.parent.iterdir()) == [file]


def test_two_writers_have_a_draft_each_and_the_last_to_finish_wins(file):
    with replacing(file) as draft:
        draft.write_text("slow")
        write_file(file, "quick")
    assert file.read_text() == "slow"


def test_only_old_drafts_are_cleared_away(file):
    with replacing(file) as abandoned:
        abandoned.write_text("new")
    users = file.with_name(f".{file.name}.backup.tmp")
    long_ago = time.time() - ABANDONED_SECONDS - 60
    for path in (abandoned, users):
        path.touch()
        os.utime(path, (long_ago, long_ago))
    write_file(file, "newer")
    assert set(file.parent.iterdir()) == {file, users}


def test_a_link_is_followed_and_permissions_are_kept(file):
    file.chmod(0o640)
    link = file.with_name("latest")
    link.symlink_to(file)
    write_file(link, b"new")
    assert link.is_symlink()
    assert (file.read_text(), stat.S_IMODE(file.stat().st_mode)) == ("new", 0o640)


def test_a_file_may_have_a_new_folder_and_the_longest_name(tmp_path):
    file = tmp_path / "new" / "folder" / ("😀" * 63)
    write_file(file, "new")
    assert file.read_text() == "new"


def test_text_is_written_as_utf8_even_with_half_a_surrogate_pair(file):
    write_file(file, "São \ud83d")
    assert file.read_bytes() == "São ?".encode()


def test_a_pipe_is_written_to_and_not_replaced(tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    with open(os.open(pipe, os.O_RDONLY | os.O_NONBLOCK), "rb") as reader:
        write_file(pipe, "new")
        assert reader.read() == b"new"
    assert pipe.is_fifo()


def test_only_a_newer_format_is_refused():
    for found in (1, 2):
        check_format_version("index.sqlite", found, 2, StoreError)
    with pytest.raises(StoreError, match=r"index.sqlite has format version 3.*version 2.*upgrade"):
        check_format_version("index.sqlite", 3, 2, StoreError)


def test_the_cache_can_be_moved_and_an_empty_setting_does_not_move_it(tmp_path, monkeypatch):
    monkeypatch.setenv("HYBRID_RERANK_CACHE", str(tmp_path))
    assert cache_dir("models") == tmp_path / "models"
    monkeypatch.setenv("HYBRID_RERANK_CACHE", "")
    assert cache_dir("models").is_absolute()
    assert "llama-index-hybrid-rerank" in cache_dir("models").parts
