import random

import pytest

from llama_index_hybrid_rerank.errors import InputError
from llama_index_hybrid_rerank.support.decoding import decode, printable, printable_line
from tests.helpers import ROOT

STEERING = "a\x1b[2J\u202eb\n\tc\ud800"
HANDBOOK = "".join(
    path.read_text("utf-8") for path in sorted((ROOT / "examples/knowledge_base").iterdir())
)
UNICODE = ["utf-8", "utf-16-le", "utf-16-be"]


def samples():
    seeded = random.Random(0)
    for length in (1, 3, 6, 12, 25, 200, 3000) * 100:
        start = seeded.randrange(len(HANDBOOK) - length)
        yield seeded.choice([str, str.upper])(HANDBOOK[start : start + length])


@pytest.mark.parametrize(
    ("mark", "encoding"),
    [
        ("", "utf-8"),
        ("", "cp1252"),
        *(("\ufeff", one) for one in [*UNICODE, "utf-32-le", "utf-32-be"]),
    ],
)
def test_portuguese_of_any_length_reads_back(mark, encoding):
    for text in ["", *samples()]:
        assert decode((mark + text).encode(encoding), "a.txt") == text


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("text", ["Movies和Sky B", "من،", " 6½", '<meta charset="cp1252">ação'])
def test_unicode_is_never_taken_for_another_encoding(text, encoding):
    assert decode(text.encode(encoding), "a.txt") == text


@pytest.mark.parametrize("encoding", ["utf-16-le", "utf-16-be", "utf-32-le", "utf-32-be"])
def test_wide_encodings_need_no_byte_order_mark(encoding):
    for text in [text for text in samples() if text[:2].isascii() and len(text) > 1]:
        assert decode(text.encode(encoding), "a.txt") == text


@pytest.mark.parametrize(
    "text", ["\x1b[1mFérias\x1b[0m", "\x1b[1mplain\x1b[0m", "%PDF-1.4 é", "BM25"]
)
def test_text_that_starts_like_another_format_is_read(text):
    assert decode(text.encode(), "a.txt") == text


def test_an_accent_at_the_end_of_a_large_file_counts():
    assert decode(b"word " * 2_100_000 + "é.".encode("cp1252"), "a.txt").endswith(" é.")


@pytest.mark.parametrize(
    "data",
    [
        b"caf\xe9 \x81",
        bytes(range(1, 128)),
        "Férias".encode("utf-16")[:-1],
    ],
)
def test_other_bytes_are_refused_and_not_garbled(data):
    with pytest.raises(InputError, match=r"a\.txt is not text in UTF-8, UTF-16 or Windows-1252"):
        decode(data, "a.txt")


@pytest.mark.parametrize(
    "data",
    [
        "Rescisão\n".encode() + "Férias".encode("cp1252"),
        "AÇÃO ".encode() + b"\xff",
        "Привет\n".encode() + "café".encode("cp1252"),
        "Año\nÜber\n".encode() + "café".encode("cp1252"),
        "Ação\n".encode() + "é só café, já é pó".encode("cp1252"),
        "AÇÃO\n".encode() + "é só café, já é pó".encode("cp1252"),
        "Só o país ".encode() + b"\xe9",
        "It\u2019s ".encode() + b"\xa0",
        "Férias já".encode()[:-1],
        "plain ".encode("utf-8-sig") + b"\xe9",
        "中文".encode("utf-16")[:-1],
    ],
)
def test_unicode_with_a_stray_byte_is_refused_and_not_garbled(data):
    with pytest.raises(InputError, match=r"a\.txt mixes encodings.*save it as UTF-8"):
        decode(data, "a.txt")


@pytest.mark.parametrize(
    ("text", "encoding"),
    [("“ATÉ AMANHÃ” «IRMÃ» MAÇÃ® LÃ… SÃ\xa0É", "cp1252"), ("Fix FÃ©rias and â€™", "utf-8")],
)
def test_text_that_only_looks_garbled_is_read(text, encoding):
    assert decode(text.encode(encoding), "a.txt") == text


def test_printable_keeps_offsets_and_layout():
    assert printable(STEERING) == "a [2J b\n\tc "


def test_printable_line():
    assert printable_line(STEERING) == "a [2J b c"
