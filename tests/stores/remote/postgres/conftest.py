from contextlib import ExitStack

import pytest
from sqlalchemy import create_engine

from llama_index_hybrid_rerank import PostgresBM25Store
from tests.stores.places import postgres_schema


@pytest.fixture
def place():
    with postgres_schema() as url_and_schema:
        yield url_and_schema


@pytest.fixture
def schema(place):
    return place[1]


@pytest.fixture
def url(place):
    """Its connections bear the schema's name, so that a test can find its own on the server."""
    url, schema = place
    return f"{url}{'&' if '?' in url else '?'}application_name={schema}"


@pytest.fixture
def new_engine(url):
    with ExitStack() as stack:

        def make(**options):
            engine = create_engine(url.replace("://", "+psycopg2://"), **options)
            stack.callback(engine.dispose)
            return engine

        yield make


@pytest.fixture
def open_store(url, schema):
    with ExitStack() as stack:
        yield lambda to=url, **options: stack.enter_context(
            PostgresBM25Store(to, schema_name=schema, **options)
        )
