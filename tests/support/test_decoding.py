from llama_index_hybrid_rerank.support.decoding import printable, printable_line

STEERING = "a\x1b[2J\u202eb\n\tc\ud800"


def test_printable_keeps_offsets_and_layout():
    assert printable(STEERING) == "a [2J b\n\tc "


def test_printable_line():
    assert printable_line(STEERING) == "a [2J b c"
