import json

import pytest
from llama_index.core.bridge.pydantic import BaseModel
from llama_index.core.schema import Document, IndexNode, NodeWithScore, RelatedNodeInfo, TextNode
from llama_index.core.vector_stores.utils import node_to_metadata_dict

from llama_index_hybrid_rerank.compat.node_layout import (
    CONTENT_KEY,
    TYPE_KEY,
    node_from_payload,
    unvalidated,
)


@pytest.mark.parametrize(
    "validated",
    [
        TextNode(id_="a", text="fleet"),
        RelatedNodeInfo(node_id="a"),
        NodeWithScore(node=TextNode(id_="a"), score=1.0),
    ],
    ids=lambda validated: type(validated).__name__,
)
def test_a_hit_s_models_hold_nothing_but_their_fields_in_pydantic_s_slots(validated):
    built = unvalidated(type(validated), dict(vars(validated)), validated.model_fields_set)
    for slot in BaseModel.__slots__:
        assert getattr(built, slot) == getattr(validated, slot), slot
    assert built.model_dump() == validated.model_dump()


def test_a_hit_is_only_a_node_and_a_score():
    assert list(NodeWithScore.model_fields) == ["node", "score"]


@pytest.mark.parametrize(
    "node",
    [TextNode(text="fleet"), IndexNode(text="fleet", index_id="a"), Document(text="fleet")],
    ids=lambda node: node.class_name(),
)
def test_a_vector_store_s_payload_holds_a_node_s_json_and_class_under_two_keys(node):
    payload = node_to_metadata_dict(node)
    assert payload[TYPE_KEY] == node.class_name()
    assert json.loads(payload[CONTENT_KEY])["id_"] == node.node_id
    assert node_from_payload({key: payload[key] for key in (CONTENT_KEY, TYPE_KEY)}) == node
