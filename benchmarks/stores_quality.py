"""nDCG@10 of the stores on servers beside the embedded one.

    python -m benchmarks.stores_quality FOLDER... [--opensearch URL] [--qdrant URL] [--postgres URL]

Qdrant runs in local mode unless a URL is given. Nodes arrive in batches, as in an ingestion job,
so that Qdrant's stored average length has the chance to be off.
"""

import argparse
import uuid
from collections.abc import Iterator
from contextlib import ExitStack
from statistics import fmean

from llama_index.core.utils import iter_batch
from opensearchpy import OpenSearch
from qdrant_client import QdrantClient

from benchmarks.collection import load_collection
from benchmarks.postgres_bm25 import drop_schema
from llama_index_hybrid_rerank import (
    BM25Store,
    OpenSearchBM25Store,
    PostgresBM25Store,
    QdrantBM25Store,
)
from llama_index_hybrid_rerank.stores.base import LexicalStore

BATCH = 200


def stores(arguments: argparse.Namespace, language: str) -> Iterator[tuple[str, LexicalStore]]:
    name = f"benchmark-{uuid.uuid4().hex}"
    with ExitStack() as cleanup:
        yield "embedded", BM25Store(language=language)
        qdrant = QdrantClient(arguments.qdrant)
        cleanup.callback(qdrant.delete_collection, name)
        yield "Qdrant", QdrantBM25Store(client=qdrant, collection_name=name, language=language)
        if arguments.postgres:
            cleanup.callback(drop_schema, arguments.postgres, name)
            store = PostgresBM25Store(arguments.postgres, schema_name=name, language=language)
            yield "PostgreSQL", cleanup.enter_context(store)
        if arguments.opensearch:
            client = OpenSearch(arguments.opensearch, timeout=600)
            cleanup.callback(client.indices.delete, index=name, ignore_unavailable=True)
            yield (
                "OpenSearch, 3 shards",
                OpenSearchBM25Store(
                    client=client,
                    index_name=name,
                    language=language,
                    index_settings={"number_of_shards": 3, "number_of_replicas": 0},
                ),
            )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folders", nargs="+")
    parser.add_argument("--opensearch")
    parser.add_argument("--postgres")
    parser.add_argument("--qdrant", default=":memory:")
    arguments = parser.parse_args()
    print("| Collection | Store | nDCG@10 | Top 10 shared with embedded |\n|---|---|---|---|")
    for collection in map(load_collection, arguments.folders):
        runs = {}
        for name, store in stores(arguments, collection.language):
            for batch in iter_batch(collection.nodes(), BATCH):
                store.add(batch)
            runs[name] = run = {
                key: [hit.node_id for hit in store.search(query, top_k=10)]
                for key, query in collection.queries.items()
            }
            shared = fmean(
                len(set(top) & set(run[key])) / len(top)
                for key, top in runs["embedded"].items()
                if top
            )
            title = f"{collection.name}, {len(run)} questions"
            print(f"| {title} | {name} | {collection.ndcg(run):.4f} | {shared:.1%} |", flush=True)


if __name__ == "__main__":
    main()
