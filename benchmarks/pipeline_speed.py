"""Time a whole `retrieve()` of the default engine beside `SentenceTransformerRerank` alone.

    python -m benchmarks.pipeline_speed FOLDER[,language=L]... [--questions N] [--lengths]

The stock class reranks the textbook's 30 passages, which are found beforehand. Ours searches,
fuses and reranks with no score cache. The question's embedding is given.
"""

import argparse
from collections.abc import Callable
from dataclasses import replace
from itertools import chain, cycle, islice
from statistics import median

from llama_index.core import VectorStoreIndex
from llama_index.core.postprocessor import SentenceTransformerRerank
from llama_index.core.schema import QueryBundle

from benchmarks.collection import Collection, described_collection
from benchmarks.models import cached_embedding, default_engine
from benchmarks.pipeline import index_of, textbook
from benchmarks.timing import interleaved
from llama_index_hybrid_rerank.postprocessors.cross_encoder import default_model

LENGTHS = (200, 2000)
PASSAGES = 300


def against_stock(collection: Collection) -> dict[str, Callable[[QueryBundle], object]]:
    index = index_of(collection)
    stock = SentenceTransformerRerank(model=default_model(collection.language), top_n=5)
    fused = textbook(index, collection, stock).retriever
    pools = {one.query_str: fused.retrieve(one) for one in questions(collection)}
    return {
        "stock": lambda question: stock.postprocess_nodes(pools[question.query_str], question),
        "ours": default_engine(index, collection.language, cached=False).retrieve,
    }


def by_length(collection: Collection) -> dict[str, Callable[[QueryBundle], object]]:
    """The questions' documents and some others, each cut or continued with unused ones."""
    relevant = [key for judged in collection.qrels.values() for key in judged]
    keys = list(dict.fromkeys([*relevant, *collection.documents]))[:PASSAGES]
    texts = [collection.documents[key] for key in keys]
    unused = [text for key, text in collection.documents.items() if key not in keys] or texts
    model = cached_embedding(collection.language, collection.embedding)
    rivals = {}
    for length in reversed(LENGTHS):
        filler = chain.from_iterable(map(str.split, cycle(unused)))
        documents = {
            key: " ".join(islice(chain(text.split(), filler), length))
            for key, text in zip(keys, texts, strict=True)
        }
        nodes = replace(collection, documents=documents).nodes()
        for node, vector in zip(nodes, model.get_text_embedding_batch(texts), strict=True):
            node.embedding = vector
        index = VectorStoreIndex(nodes, embed_model=model)
        engine = default_engine(index, collection.language, cached=False)
        rivals[f"{length} words"] = engine.retrieve
    return rivals


def questions(collection: Collection) -> list[QueryBundle]:
    embed = cached_embedding(collection.language, collection.embedding).get_query_embedding
    return [QueryBundle(text, embedding=embed(text)) for text in collection.queries.values()]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("collections", nargs="+", help="folders in BEIR's layout")
    parser.add_argument("--questions", type=int, default=20)
    parser.add_argument("--lengths", action="store_true", help="long passages beside short ones")
    arguments = parser.parse_args()
    for description in arguments.collections:
        collection = described_collection(description).sample(arguments.questions)
        rivals = (by_length if arguments.lengths else against_stock)(collection)
        seconds = interleaved(rivals, questions(collection))
        slow, quick = seconds.values()
        medians = ", ".join(f"{name} {1000 * median(one):.0f} ms" for name, one in seconds.items())
        print(
            f"{collection.name}, {len(slow)} questions: {medians}; "
            f"{median(slow) / median(quick):.2f}× by medians, {sum(slow) / sum(quick):.2f}× in all"
        )


if __name__ == "__main__":
    main()
