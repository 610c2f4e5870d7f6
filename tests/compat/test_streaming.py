import pytest
from llama_index.core import VectorStoreIndex

from llama_index_hybrid_rerank.compat.streaming import when_streamed
from tests.helpers import ScriptedLLM, node

ANSWER = "The driver pays."


@pytest.fixture
def engine():
    index = VectorStoreIndex([node("a", "a")])
    return index.as_query_engine(llm=ScriptedLLM(replies=[ANSWER]), streaming=True)


@pytest.mark.parametrize(
    "read",
    [
        str,
        lambda response: response.get_response(),
        lambda response: response.print_response_stream(),
        lambda response: list(response.response_gen),
    ],
)
def test_a_stream_is_always_read_from_response_gen(engine, read):
    response, heard = engine.query("a"), []
    when_streamed(response, heard.append)
    assert heard == []
    read(response)
    assert heard == [ANSWER]


@pytest.mark.parametrize("method", ["get_response", "print_response_stream"])
async def test_an_async_stream_is_always_read_from_response_gen(engine, method):
    response, heard = await engine.aquery("a"), []
    when_streamed(response, heard.append)
    assert heard == []
    await getattr(response, method)()
    assert heard == [ANSWER]
