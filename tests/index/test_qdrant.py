"""What is particular to Qdrant. No server can run here, so strict mode is played at the client."""

import json
from random import Random
from types import SimpleNamespace

import pytest
from llama_index.core import VectorStoreIndex
from llama_index.vector_stores.qdrant import QdrantVectorStore
from qdrant_client import QdrantClient, models
from qdrant_client.http.exceptions import UnexpectedResponse

from llama_index_hybrid_rerank.errors import FilterError
from tests.filters.random_filters import passing_ids
from tests.helpers import ids, where
from tests.index.engines import dense_of, engine_over, names, passage
from tests.index.places import Qdrant
from tests.index.typed_filters import only, typed_nodes

NODES = typed_nodes(Random(4), 40)
INDEX_FOR = {str: "keyword", bool: "bool", int: "integer"}


def refusal(reason):
    body = json.dumps({"status": {"error": f"Bad request: {reason}"}}).encode()
    return UnexpectedResponse(400, "Bad Request", body, {})


class StrictClient(QdrantClient):
    """Local mode, which refuses a condition that has no payload index of its type."""

    def __init__(self):
        super().__init__(":memory:")
        self.indexes, self.refused = {}, 0

    def create_payload_index(self, collection_name, field_name, field_schema):
        self.indexes[field_name] = models.PayloadSchemaType(field_schema)

    def get_collection(self, collection_name):
        schema = {key: SimpleNamespace(data_type=kind) for key, kind in self.indexes.items()}
        return super().get_collection(collection_name).model_copy(update={"payload_schema": schema})

    def query_points(self, *arguments, query_filter=None, **options):
        self._check(query_filter)
        return super().query_points(*arguments, query_filter=query_filter, **options)

    def _check(self, condition):
        if isinstance(condition, models.Filter):
            for part in (part for _, parts in condition for part in parts or ()):
                self._check(part)
        elif condition is not None:
            match = condition.match
            value = match and (match.any[0] if isinstance(match, models.MatchAny) else match.value)
            kinds = [INDEX_FOR[type(value)]] if match else ["integer", "float"]
            if self.indexes.get(condition.key) not in kinds:
                self.refused += 1
                raise refusal(f'Index required but not found for "{condition.key}" of {kinds}')


@pytest.fixture
def engine():
    index = VectorStoreIndex.from_vector_store(QdrantVectorStore("docs", client=StrictClient()))
    index.insert_nodes(NODES)
    return engine_over(index)


@pytest.mark.parametrize(
    ("leaf", "kind"),
    [
        (("year", "<", 2024), "integer"),
        (("year", "==", 1), "integer"),
        (("year", "nin", [0, 2024]), "integer"),
        (("price", ">=", 0.5), "float"),
        (("tenant", "in", ["a", "ab"]), "keyword"),
    ],
)
def test_strict_mode_names_the_index_to_make_and_then_works(engine, leaf, kind):
    client, dense = engine.index.vector_store.client, dense_of(engine.with_filters(only(leaf)))
    remedy = rf"client.create_payload_index\('docs', '{leaf[0]}', '{kind}'\)"
    with pytest.raises(FilterError, match=remedy):
        dense.retrieve("common")
    client.create_payload_index("docs", leaf[0], kind)
    assert set(ids(dense.retrieve("common"))) == passing_ids(NODES, only(leaf))
    client.refused = 0
    dense.retrieve("common")
    assert not client.refused


def test_a_point_whose_payload_was_overwritten_is_gone(tmp_path):
    place = Qdrant(tmp_path)
    place.add([gone := passage("a", "pump"), passage("b", "pump")])
    engine = engine_over(place.index(), filters=where(tenant="A"))
    place.client.overwrite_payload(place.name, {"tenant": "B"}, [gone.node_id])
    assert names(engine.retrieve("pump")) == ["b"]
