"""A client whose server is Qdrant's own engine, in process, with Qdrant Cloud's strict mode.

Points, vectors, conditions and their errors are the engine's. The collection's configuration and
the strict mode's demand for payload indexes belong to the server around it, and are played here.
"""

import socket
from contextlib import closing, contextmanager
from types import SimpleNamespace

import qdrant_edge as edge
from qdrant_client import QdrantClient, models

from llama_index_hybrid_rerank.stores.remote.qdrant.layout import VECTOR_NAME

DENSE_NAME = "text-dense"


@contextmanager
def engine_client(folder):
    config = edge.EdgeConfig(
        vectors={DENSE_NAME: edge.EdgeVectorParams(2, edge.Distance.Dot)},
        sparse_vectors={VECTOR_NAME: edge.EdgeSparseVectorParams(modifier=edge.Modifier.Idf)},
    )
    with socket.socket() as unused, closing(edge.EdgeShard.create(str(folder), config)) as shard:
        unused.bind(("127.0.0.1", 0))
        with closing(EngineClient(shard, unused.getsockname()[1])) as client:
            yield client


def sparse(vector):
    return edge.SparseVector(vector.indices, vector.values)


def translated(condition):
    if isinstance(condition, models.Filter):
        clauses = {name: parts for name, parts in condition if parts}
        return edge.Filter(**{name: [*map(translated, parts)] for name, parts in clauses.items()})
    if isinstance(condition, models.NestedCondition):
        return edge.NestedCondition(condition.nested.key, translated(condition.nested.filter))
    if isinstance(condition, models.HasIdCondition):
        return edge.HasIdCondition(set(condition.has_id))
    if condition.match:
        return edge.FieldCondition(condition.key, match=edge.MatchAny(condition.match.any))
    return edge.FieldCondition(condition.key, range=edge.RangeFloat(**dict(condition.range)))


def needed_indexes(condition, prefix=""):
    """Each path that the condition reads, and the types of index that can serve it."""
    if isinstance(condition, models.Filter):
        for _, parts in condition:
            for part in parts or ():
                yield from needed_indexes(part, prefix)
    elif isinstance(condition, models.NestedCondition):
        yield from needed_indexes(condition.nested.filter, f"{prefix}{condition.nested.key}[].")
    elif not isinstance(condition, models.HasIdCondition):
        yield prefix + condition.key, ["keyword"] if condition.match else ["float", "integer"]


def _vector(value):
    return sparse(value) if isinstance(value, models.SparseVector) else value


def _vectors(point):
    return {name: _vector(value) for name, value in point.vector.items()}


def _selector(with_payload):
    if isinstance(with_payload, models.PayloadSelectorExclude):
        return edge.PayloadSelector.Exclude(with_payload.exclude)
    return with_payload


def _key(key):
    return key if key is None or isinstance(key, int) else str(key)


def _points(found):
    return [
        SimpleNamespace(id=_key(p.id), payload=p.payload, score=getattr(p, "score", None))
        for p in found
    ]


class EngineClient(QdrantClient):
    def __init__(self, shard, port):
        super().__init__(f"http://127.0.0.1:{port}", check_compatibility=False)
        self.shard, self.config, self.indexes = shard, None, {}

    def get_collection(self, collection_name):
        if self.config is None:
            raise ValueError(f"Collection {collection_name} not found")
        schema = {path: SimpleNamespace(data_type=kind) for path, kind in self.indexes.items()}
        count = self.shard.info().points_count
        return SimpleNamespace(config=self.config, payload_schema=schema, points_count=count)

    def create_collection(
        self, collection_name, vectors_config, sparse_vectors_config=(), metadata=()
    ):
        params = SimpleNamespace(vectors=vectors_config, sparse_vectors=dict(sparse_vectors_config))
        self.config = SimpleNamespace(params=params, metadata=dict(metadata))

    def update_collection(self, collection_name, metadata):
        self.config.metadata.update(metadata)

    def create_vector_name(self, collection_name, vector_name, vector_name_config):
        self.config.params.sparse_vectors[vector_name] = vector_name_config.sparse

    def create_payload_index(self, collection_name, field_name, field_schema):
        schema = getattr(edge.PayloadSchemaType, field_schema.value.title())
        self._update("create_field_index", field_name, schema)
        self.indexes[field_name] = field_schema

    def upsert(self, collection_name, points):
        self._update("upsert_points", [edge.Point(p.id, _vectors(p), p.payload) for p in points])

    def delete(self, collection_name, points_selector):
        self._update("delete_points_by_filter", self._filter(points_selector))

    def update_vectors(self, collection_name, points, update_filter):
        vectors = [edge.PointVectors(point.id, _vectors(point)) for point in points]
        self._update("update_vectors", vectors, self._filter(update_filter))

    def set_payload(self, collection_name, payload, points):
        if isinstance(points, list):
            self._update("set_payload", points, payload)
        else:
            self._update("set_payload_by_filter", self._filter(points), payload)

    def delete_payload(self, collection_name, keys, points):
        self._update("delete_payload", points, keys)

    def batch_update_points(self, collection_name, update_operations):
        for [(kind, step)] in update_operations:
            if kind == "update_vectors":
                self.update_vectors(collection_name, step.points, step.update_filter)
            elif kind == "set_payload":
                self.set_payload(collection_name, step.payload, step.points or step.filter)
            elif kind == "delete_vectors":
                self._update("delete_vectors_by_filter", self._filter(step.filter), step.vector)
            else:
                self._update("delete_payload_by_filter", self._filter(step.filter), step.keys)

    def retrieve(self, collection_name, ids, with_payload):
        return _points(self.shard.retrieve(ids, _selector(with_payload), False))

    def scroll(self, collection_name, scroll_filter, offset, limit, with_payload):
        request = edge.ScrollRequest(
            offset, limit, self._filter(scroll_filter), _selector(with_payload), False
        )
        found, offset = self.shard.scroll(request)
        return _points(found), _key(offset)

    def count(self, collection_name, count_filter, exact):
        request = edge.CountRequest(exact, self._filter(count_filter))
        return SimpleNamespace(count=self.shard.count(request))

    def facet(self, collection_name, key, limit):
        return SimpleNamespace(hits=list(self.shard.facet(edge.FacetRequest(key, limit=limit))))

    def query_points(
        self,
        collection_name,
        query,
        limit,
        with_payload,
        using=None,
        query_filter=None,
        prefetch=(),
    ):
        lists = [
            edge.Prefetch(
                limit=each.limit,
                query=edge.Query.Nearest(_vector(each.query), using=each.using),
                filter=self._filter(each.filter),
            )
            for each in prefetch
        ]
        request = edge.QueryRequest(
            limit,
            query=edge.Fusion.Rrf(k=query.rrf.k)
            if lists
            else edge.Query.Nearest(sparse(query), using=using),
            prefetches=lists,
            filter=self._filter(query_filter),
            with_payload=_selector(with_payload),
        )
        return SimpleNamespace(points=_points(self.shard.query(request)))

    def _update(self, operation, *arguments):
        self.shard.update(getattr(edge.UpdateOperation, operation)(*arguments))

    def _filter(self, condition):
        if condition is None:
            return None
        for path, kinds in needed_indexes(condition):
            if self.indexes.get(path) not in kinds:
                raise ValueError(f'Index required but not found for "{path}" of types {kinds}')
        return translated(condition)
