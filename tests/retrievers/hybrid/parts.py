"""Retrievers with fixed behaviour, for the tests of fusion."""

import asyncio

from llama_index.core.retrievers import BaseRetriever

from tests.helpers import hits


class Fixed(BaseRetriever):
    """Always returns the same objects. `before` is called first, to wait or to fail."""

    def __init__(self, results, before=lambda: None):
        super().__init__()
        self.results = hits(*results) if isinstance(results, str) else results
        self.before = before
        self.queries = []

    def _retrieve(self, query_bundle):
        self.queries.append(query_bundle)
        self.before()
        return self.results

    @property
    def asked(self):
        return sorted(query.query_str for query in self.queries)


def failing(error):
    def fail():
        raise error

    return Fixed("", before=fail)


def ask_sync(retriever, question="q"):
    return retriever.retrieve(question)


def ask_async(retriever, question="q"):
    return asyncio.run(retriever.aretrieve(question))
