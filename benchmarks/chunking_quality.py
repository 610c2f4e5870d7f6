"""The five chunking strategies at document level, dense and fused with BM25.

python -m benchmarks.chunking_quality FOLDER [--queries N] [--documents N]
"""

import argparse
import json
import random
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
from huggingface_hub.constants import HF_HUB_CACHE
from llama_index.core import Document
from llama_index.core.indices.utils import embed_nodes
from llama_index.core.node_parser import NodeParser, SentenceSplitter
from llama_index.core.schema import BaseNode, TextNode
from llama_index.core.storage.docstore import SimpleDocumentStore
from llama_index.embeddings.huggingface import HuggingFaceEmbedding

from benchmarks.collection import Collection, Run, load_collection
from benchmarks.models import remembered
from llama_index_hybrid_rerank import BM25Store, LateChunker
from llama_index_hybrid_rerank.chunking.nodes import ChunkSpan
from llama_index_hybrid_rerank.chunking.strategies import STRATEGIES, make_chunker
from llama_index_hybrid_rerank.fusion import fuse
from llama_index_hybrid_rerank.inference.source import default_embedding

DEPTH = 100
WEIGHTS = [0.7, 0.3]  # BM25, dense
BASELINE = "recursive"


class RememberingEmbedding(HuggingFaceEmbedding):
    def _get_text_embeddings(self, texts: list[str]) -> list[list[float]]:
        def embed(missing: list[str]) -> list[list[float]]:
            return self._model.encode(missing, batch_size=8, normalize_embeddings=True).tolist()

        return remembered(self.model_name, texts, embed)


class RememberingLateChunker(LateChunker):
    def finish(self, content: str, spans: Sequence[ChunkSpan], chunks: Sequence[TextNode]) -> None:
        offsets = [span[:2] for span in spans]
        [vectors] = remembered(
            f"late\0{self.embed_model.model_name}",
            [json.dumps([content, offsets])],
            lambda _: [self.embed_model.encoder.embed_spans(content, offsets)],
        )
        for chunk, vector in zip(chunks, vectors, strict=True):
            chunk.embedding = vector


def with_fewer_documents(collection: Collection, size: int | None) -> Collection:
    """Every relevant document, and a seeded sample of the others up to `size`."""
    relevant = {key for grades in collection.qrels.values() for key in grades}
    keys = sorted(collection.documents)
    random.Random(0).shuffle(keys)
    keys.sort(key=lambda key: key not in relevant)
    kept = keys[: size and max(size, len(relevant))]
    return replace(collection, documents={key: collection.documents[key] for key in kept})


def parsers(language: str, model: HuggingFaceEmbedding) -> Iterator[tuple[str, NodeParser]]:
    for name in sorted(STRATEGIES, key=lambda name: name != BASELINE):
        chunker = make_chunker(
            name, language=language, embed_model=model, docstore=SimpleDocumentStore()
        )
        if name == "late":
            chunker = RememberingLateChunker(
                embed_model=model, language=language, chunk_size=chunker.chunk_size
            )
        yield name, chunker
    yield "stock SentenceSplitter()", SentenceSplitter()


def search(
    collection: Collection, nodes: list[BaseNode], model: HuggingFaceEmbedding
) -> tuple[Run, Run]:
    """The dense and the fused run. A document stands where its best chunk does."""
    vectors = embed_nodes(nodes, model)
    matrix = np.array([vectors[node.node_id] for node in nodes])
    questions = model.get_text_embedding_batch(list(collection.queries.values()))
    document_of = {node.node_id: str(node.ref_doc_id) for node in nodes}
    store = BM25Store(language=collection.language)
    store.add(nodes)
    dense_run, fused_run = {}, {}
    for (key, question), vector in zip(collection.queries.items(), questions, strict=True):
        scores = matrix @ vector
        best = np.argsort(-scores)[:DEPTH]
        dense = [(nodes[i].node_id, float(scores[i])) for i in best]
        hits = store.search(question, top_k=DEPTH)
        lexical = [(hit.node_id, hit.score) for hit in hits]
        fused = fuse([lexical, dense], mode="relative_score", weights=WEIGHTS)
        dense_run[key] = [document_of[node_id] for node_id, _ in dense]
        fused_run[key] = [document_of[hit.key] for hit in fused]
    return dense_run, fused_run


def cell(scores: np.ndarray, baseline: np.ndarray) -> str:
    """The mean, and its paired difference from the baseline with a 95% interval."""
    if scores is baseline:
        return f"{scores.mean():.3f}"
    differences = scores - baseline
    margin = 1.96 * differences.std(ddof=1) / np.sqrt(len(differences))
    return f"{scores.mean():.3f} ({differences.mean():+.3f} ± {margin:.3f})"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", help="a collection in BEIR's layout")
    parser.add_argument("--queries", type=int, help="a seeded sample of the questions")
    parser.add_argument("--documents", type=int, help="their documents, and others up to this")
    args = parser.parse_args()

    collection = load_collection(args.folder).sample(args.queries)
    collection = with_fewer_documents(collection, args.documents)
    documents = [Document(id_=key, text=text) for key, text in collection.documents.items()]
    model = RememberingEmbedding(
        default_embedding(collection.language), cache_folder=HF_HUB_CACHE, embed_batch_size=512
    )
    print(f"{collection.name}: {len(documents)} documents, {len(collection.queries)} questions")
    print("| Strategy | Chunks | nDCG@10, dense | nDCG@10, fused |\n|---|---|---|---|")
    baseline: list[np.ndarray] = []
    for name, chunker in parsers(collection.language, model):
        nodes = chunker.get_nodes_from_documents(documents)
        runs = search(collection, nodes, model)
        scores = [np.array(list(collection.per_query(run).values())) for run in runs]
        baseline = baseline or scores
        cells = " | ".join(map(cell, scores, baseline))
        print(f"| {name} | {len(nodes)} | {cells} |", flush=True)


if __name__ == "__main__":
    main()
