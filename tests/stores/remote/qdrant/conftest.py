import pytest

from tests.stores.places import QDRANT_KINDS, qdrant_collection
from tests.stores.remote.qdrant.engine import engine_client


@pytest.fixture
def engine(tmp_path):
    with engine_client(tmp_path) as client:
        yield client, "docs"


@pytest.fixture(params=[*QDRANT_KINDS, "engine"])
def anywhere(request):
    """A client and a collection's name: in local mode, and on the real engine."""
    if request.param == "engine":
        yield request.getfixturevalue("engine")
    else:
        with qdrant_collection(request.param) as place:
            yield place
