import threading

import pytest

from tests.retrievers.hybrid.parts import ask_async, ask_sync


@pytest.fixture(params=[ask_sync, ask_async], ids=["sync", "async"])
def ask(request):
    return request.param


@pytest.fixture
def hang():
    """A call that returns only when the test is over."""
    over = threading.Event()
    yield over.wait
    over.set()
