import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from llama_index_hybrid_rerank.support.llm_replies import (
    json_objects,
    json_values,
    without_reasoning,
)


@pytest.mark.parametrize("tag", ["think", "thinking", "thought", "reasoning", "analysis", "THINK"])
@pytest.mark.parametrize(
    "layout",
    [
        "<{0}>draft</{0}>answer",
        "draft</{0}>answer",
        "answer<{0}>draft",
        "answer<{0}>draft</{0}>",
        "<{0}>draft</{0}><{0}>draft</{0}>answer",
        "<think>draft<{0}>draft</{0}>draft</think>answer",
    ],
)
def test_reasoning_is_removed_wherever_it_stands(layout, tag):
    assert without_reasoning(layout.format(tag)) == "answer"


@pytest.mark.parametrize(
    ("text", "values"),
    [
        ('Sure [1]:\n```json\n{"a": "b"}\n```\nIt\'s "done" {now}.', [{"a": "b"}]),
        ('{"a": "b"}\n{"a": "c"}', [{"a": "b"}, {"a": "c"}]),
        ("['5\" disk', \"it's\", 'a]']", [['5" disk', "it's", "a]"]]),
        ('["a", "\\ud83d\\ude00",]', [["a", "\U0001f600"]]),
        (
            '{"a": "two\nlines", "b": "a "quoted" word"}',
            [{"a": "two\nlines", "b": 'a "quoted" word'}],
        ),
        ('["a", "b"\n\nHope it helps', [["a", "b"]]),
        ('["a", "b [1] is cu', [["a"]]),
        ("['a', 'cu", [["a"]]),
        ('{"a": "b", "c": "cu', [{"a": "b"}]),
        ('{"a": "cu', []),
        ("No JSON [here] {at all}", []),
    ],
)
def test_json_is_found_and_repaired(text, values):
    assert json_values(text) == values


@given(st.lists(st.text("ab é'\"\\,:[]{}\n", max_size=8), max_size=4), st.data())
def test_a_list_cut_anywhere_gives_only_whole_items(items, data):
    whole = json.dumps(items)
    cut = whole[: data.draw(st.integers(0, len(whole)))]
    read = [item for value in json_values(cut) for item in value]
    assert read == [item for n, item in enumerate(items) if json.dumps(items[: n + 1])[:-1] in cut]


def test_objects_are_found_at_any_depth_in_order():
    text = '[{"a": {"b": "c"}}, {"d": "e"}] and {"f": "g"}'
    assert [next(iter(found)) for found in json_objects(text)] == ["a", "b", "d", "f"]


@pytest.mark.parametrize(
    "piece", ["[", "{", "(", '{"a":', '["a",', '"', "'", "\\", " ", "{}", "-\"'"]
)
def test_a_runaway_reply_costs_only_itself(piece):
    assert json_values('["first"] {"x": {(' + piece * 1_000_000 + '"y"]')[0] == ["first"]
