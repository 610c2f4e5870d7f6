"""Reading a streamed answer along with whoever it is for."""

from collections.abc import AsyncGenerator, Callable, Generator

from llama_index.core.base.response.schema import AsyncStreamingResponse, StreamingResponse


def when_streamed(
    response: StreamingResponse | AsyncStreamingResponse, read: Callable[[str], None]
) -> None:
    """Give `read` the whole text, once the caller has read the stream to its end."""
    if isinstance(response.response_gen, Generator):
        response.response_gen = _relayed(response.response_gen, read)
    elif isinstance(response.response_gen, AsyncGenerator):
        response.response_gen = _arelayed(response.response_gen, read)


def _relayed(
    tokens: Generator[str, None, None], read: Callable[[str], None]
) -> Generator[str, None, None]:
    seen = []
    try:
        for token in tokens:
            seen.append(str(token))
            yield token
    finally:
        tokens.close()
    read("".join(seen))


async def _arelayed(
    tokens: AsyncGenerator[str, None], read: Callable[[str], None]
) -> AsyncGenerator[str, None]:
    seen = []
    try:
        async for token in tokens:
            seen.append(str(token))
            yield token
    finally:
        await tokens.aclose()
    read("".join(seen))
