import datetime
import enum
import json
import math
import pickle
import subprocess
import sys
import uuid
from decimal import Decimal
from pathlib import Path

import numpy as np
import pytest
from llama_index.core.node_parser import SentenceSplitter
from llama_index.core.schema import (
    Document,
    ImageNode,
    IndexNode,
    MediaResource,
    Node,
    NodeRelationship,
    NodeWithScore,
    TextNode,
)

from llama_index_hybrid_rerank import BM25Store
from tests.helpers import node
from tests.stores.embedded.common import fresh


class Clause(TextNode):
    number: int = 0


def chunk():
    document = Document(text="The fleet pays tolls. " * 60, metadata={"tags": ["a"], "page": (1,)})
    middle = SentenceSplitter(chunk_size=80, chunk_overlap=0)([document])[1]
    middle.relationships[NodeRelationship.CHILD] = [document.as_related_node_info()]
    return middle


@pytest.mark.parametrize(
    "original",
    [
        TextNode(text="fleet", text_template="{content}!", excluded_llm_metadata_keys=["a"]),
        TextNode(id_="\ud83d", text="fleet \ud83d \x00 é", metadata={"\udc00": "\udc01"}),
        chunk(),
        Document(text="fleet", metadata={"day": datetime.date(2024, 1, 2)}),
        Node(text_resource=MediaResource(text="fleet"), image_resource=MediaResource(path="a.png")),
        ImageNode(text="fleet", image_url="https://example.com/truck.png"),
        IndexNode(text="fleet", index_id="other", obj=TextNode(text="inner")),
        Clause(text="fleet", number=7),
    ],
    ids=lambda original: type(original).__name__,
)
def test_a_node_comes_back_equal(store, original):
    store.add([original])
    (hit,) = store.search("fleet", top_k=1)
    assert type(hit.node) is type(original)
    assert (hit.node, hit.node.hash) == (original, original.hash)
    assert hit == NodeWithScore(node=original, score=hit.score)


def test_a_hit_behaves_as_a_validated_one(store):
    store.add([original := chunk()])
    (hit,) = store.search("fleet", top_k=1)
    assert json.loads(hit.to_json())["node"] == json.loads(original.to_json())
    assert hit.model_copy(deep=True) == hit
    with pytest.raises(ValueError, match="valid dictionary"):
        hit.node.metadata = 3


def test_metadata_keeps_types_that_json_lacks():
    metadata = {
        "when": datetime.datetime(2024, 1, 2, 3, 4, tzinfo=datetime.UTC),
        "nested": {1: [(1, 2), {"a"}, ["tuple", []]], "none": None},
        "others": [Decimal("1.10"), uuid.uuid4(), Path("a/b"), b"\xff", math.inf, 10**30, True],
    }
    (decoded,) = fresh([node("a", "", **metadata)]).iter_nodes()
    assert repr(decoded.metadata) == repr(metadata)


def test_numpy_and_enum_values_become_plain_ones():
    kind = enum.StrEnum("Kind", ["FINE"]).FINE
    original = node("a", "", year=np.int64(2024), vector=np.array([0.5]), kind=kind)
    (decoded,) = fresh([original]).iter_nodes()
    assert repr(decoded.metadata) == "{'year': 2024, 'vector': [0.5], 'kind': 'fine'}"


def test_a_class_that_is_not_defined_falls_back_to_its_base():
    data = pickle.dumps(fresh([Clause(text="fleet")])).replace(b".Clause", b".Absent")
    (decoded,) = pickle.loads(data).iter_nodes()
    assert (type(decoded), decoded.text) == (TextNode, "fleet")


@pytest.mark.parametrize("kind", [TextNode, Document, Clause])
def test_embeddings_are_neither_kept_nor_taken_away(store, kind):
    store.add([original := kind(text="fleet", embedding=[0.5])])
    assert store.search("fleet", top_k=1)[0].embedding is None
    assert original.embedding == [0.5]


def test_the_store_shares_nothing_with_inputs_or_results(store):
    original = chunk()
    expected = original.model_copy(deep=True)
    store.add([original])
    for held in (original, store.search("fleet", top_k=1)[0].node, *store.iter_nodes()):
        held.metadata["tags"].append("changed")
        held.excluded_llm_metadata_keys.append("tags")
        held.source_node.metadata.clear()
    assert store.search("fleet", top_k=1)[0].node == expected


LATER_LLAMA_INDEX = """
import sys
from llama_index.core.schema import TextNode
from pydantic.fields import FieldInfo

TextNode.model_fields["text_template"].default = "{content}"
TextNode.model_fields["added"] = FieldInfo(annotation=str, default="later")
TextNode.model_rebuild(force=True)

from llama_index_hybrid_rerank import BM25Store

with BM25Store(sys.argv[1]) as store:
    store.add([TextNode(id_="new", text="fleet")])
    print([(each.text_template, each.added) for each in store.get_nodes(["old", "new"])])
"""


def test_stored_nodes_do_not_change_with_llama_index_s_defaults_and_fields(tmp_path):
    old = TextNode(id_="old", text="fleet")
    with BM25Store(tmp_path) as store:
        store.add([old])
        command = [sys.executable, "-c", LATER_LLAMA_INDEX, tmp_path]
        seen = subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True).stdout
        assert seen.strip() == str([(old.text_template, "later"), ("{content}", "later")])
        (new,) = store.get_nodes(["new"])
    assert vars(new) == vars(TextNode(id_="new", text="fleet", text_template="{content}"))
