"""Every name, argument, module path and flag of each release is still there."""

import json
from pathlib import Path

import pytest

from tests.released.surface import commands, describe, parameters, resolve

RELEASES = [json.loads(path.read_text()) for path in Path(__file__).parent.glob("surface-*.json")]
NAMES = [pytest.param(*pair, id=pair[0]) for one in RELEASES for pair in one["names"].items()]
COMMANDS = [pytest.param(*pair, id=pair[0]) for one in RELEASES for pair in one["commands"].items()]


def broken_calls(released, now):
    """What a call that suited the `released` parameters would trip on."""

    def split(described):
        named = {one.partition("=")[0]: one for one in described if one not in ("*", "**")}
        end = described.index("*") if "*" in described else len(described)
        return named, [one.partition("=")[0] for one in described[:end] if one != "**"]

    (before, positions), (after, new_positions) = split(released), split(now)
    problems = [f"{name} is gone" for name in before if name not in after]
    problems += [f"{name} is required" for name in after if after[name] == name != before.get(name)]
    problems += [
        f"{one} became {after[name]}"
        for name, one in before.items()
        if "=" in one and "=" in after.get(name, "") and after[name] != one
    ]
    if new_positions[: len(positions)] != positions:
        problems.append("the positions changed")
    if "**" in released and "**" not in now:
        problems.append("further keywords are refused")
    return problems


@pytest.mark.parametrize(("path", "released"), NAMES)
def test_a_released_name_takes_every_call_that_it_took(path, released):
    value = resolve(path)
    now = describe(value)
    assert resolve(released["home"]) is value
    assert set(released.get("bases", ())) <= set(now.get("bases", ()))
    lost = set(released.get("fields", ())) - set(now.get("fields", ()))
    assert not [name for name in lost if not hasattr(value, name)]
    # The engine is made by `hybrid_query_engine`; its own constructor takes internal parts.
    if "call" in released and value.__name__ != "HybridQueryEngine":
        assert not broken_calls(released["call"], now.get("call") or parameters(value.__init__))
    for name, taken in released.get("methods", {}).items():
        assert not broken_calls(taken, parameters(getattr(value, name))), name


@pytest.mark.parametrize(("name", "released"), COMMANDS)
def test_a_released_command_takes_every_flag_that_it_took(name, released):
    now = commands()[name]
    assert len(now["arguments"]) >= len(released["arguments"])
    assert sum(now["arguments"]) <= sum(released["arguments"])
    for flag, was in released["flags"].items():
        assert now["flags"][flag]["switch"] == was["switch"], flag
    for flag, one in now["flags"].items():
        assert not one["required"] or released["flags"][flag]["required"], flag


@pytest.mark.parametrize(
    ("now", "problem"),
    [
        (["a", "*", "c=1", "**"], "b is gone"),
        (["b=2", "a=0", "*", "c=1", "**"], "the positions changed"),
        (["a", "*", "b=2", "c=1", "**"], "the positions changed"),
        (["a", "b", "*", "c=1", "**"], "b is required"),
        (["a", "b=2", "*", "c=1", "d", "**"], "d is required"),
        (["a", "b=2", "*", "c=5", "**"], "c=1 became c=5"),
        (["a", "b=2", "*", "c=1"], "further keywords are refused"),
        (["a=0", "b=2", "c=1", "*", "d=4", "**"], None),
    ],
)
def test_the_comparison_notices_each_kind_of_break(now, problem):
    found = broken_calls(["a", "b=2", "*", "c=1", "**"], now)
    assert problem in found if problem else not found


def test_there_is_a_release_to_compare_with():
    assert len(NAMES) > 50
    assert len(COMMANDS) > 4
