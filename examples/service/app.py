"""A question-answering service for several tenants. docs/deploying.md says how to run it."""

import asyncio
import gc
import json
import os
import secrets
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from pathlib import Path
from typing import Annotated, Literal

from fastapi import Body, Depends, FastAPI, HTTPException, Request
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse, StreamingResponse
from fastapi.security import HTTPAuthorizationCredentials, HTTPBearer
from llama_index.core import SimpleDirectoryReader, VectorStoreIndex
from llama_index.core.base.response.schema import AsyncStreamingResponse
from llama_index.core.vector_stores import MetadataFilter, MetadataFilters
from llama_index.embeddings.huggingface import HuggingFaceEmbedding
from llama_index.llms.openai_like import OpenAILike
from pydantic import BaseModel, Field

from llama_index_hybrid_rerank import RecursiveChunker, Signals, hybrid_query_engine
from llama_index_hybrid_rerank.pipeline import HybridQueryEngine
from llama_index_hybrid_rerank.pipeline.chat import StreamingChatResponse
from llama_index_hybrid_rerank.tracing import Snapshot

LANGUAGE = "pt"
EMBEDDING = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"

Question = Annotated[str, Body(embed=True, min_length=1, max_length=2000)]
Answer = AsyncStreamingResponse | StreamingChatResponse


class Turn(BaseModel):
    role: Literal["user", "assistant"]  # never "system": the instructions are the service's
    content: str = Field(max_length=8000)


def create_app(
    engine_for: Callable[[MetadataFilters], HybridQueryEngine],
    tenants_by_key: Mapping[str, str],
    signals: Signals,
    max_searches: int = 64,
) -> FastAPI:
    app, searches, turnstile = FastAPI(), set(), asyncio.Semaphore(3)
    busy = {"status_code": 503, "detail": "Try again", "headers": {"Retry-After": "1"}}

    @app.exception_handler(RequestValidationError)
    async def refused(request: Request, error: RequestValidationError) -> JSONResponse:
        """Without the input, which FastAPI fails to send back if it has half an emoji."""
        causes = [{key: one[key] for key in ("type", "loc", "msg")} for one in error.errors()]
        return JSONResponse({"detail": causes}, 422)

    async def permission(
        bearer: Annotated[HTTPAuthorizationCredentials, Depends(HTTPBearer())],
    ) -> MetadataFilters:
        """The tenant comes from the credentials, never from what a request says of itself."""
        for key, tenant in tenants_by_key.items():
            if secrets.compare_digest(key.encode(), bearer.credentials.encode()):
                return MetadataFilters(filters=[MetadataFilter(key="tenant", value=tenant)])
        raise HTTPException(401, "Unknown key")

    async def in_turn(ask: Callable[[], Awaitable[Answer]]) -> Answer:
        async with turnstile:  # few start at a time, so that in a burst we see who has left
            await asyncio.sleep(0)
        return await ask()

    async def reply(request: Request, ask: Callable[[], Awaitable[Answer]]) -> StreamingResponse:
        if len(searches) >= max_searches:  # more than this process can answer even unreranked
            raise HTTPException(**busy)
        searches.add(answering := asyncio.create_task(in_turn(ask)))
        # The body has been read, so the next message says that the client has left.
        leaving = asyncio.create_task(request.receive())
        try:
            await asyncio.wait([answering, leaving], return_when=asyncio.FIRST_COMPLETED)
            if not answering.done():
                raise HTTPException(499, "The client has left")
            return StreamingResponse(lines(answering.result()), media_type="application/x-ndjson")
        except TimeoutError as error:  # neither search could be made in time
            raise HTTPException(**busy) from error
        finally:
            searches.remove(answering)
            answering.cancel()
            leaving.cancel()

    @app.post("/query")
    async def query(
        request: Request,
        filters: Annotated[MetadataFilters, Depends(permission)],
        question: Question,
    ) -> StreamingResponse:
        return await reply(request, lambda: engine_for(filters).aquery(question))

    @app.post("/chat")
    async def chat(
        request: Request,
        filters: Annotated[MetadataFilters, Depends(permission)],
        question: Question,
        history: Annotated[list[Turn], Body(default_factory=list, max_length=20)],
    ) -> StreamingResponse:
        """The client keeps the conversation, so any worker can answer and none can mix two up."""
        turns = [turn.model_dump() for turn in history]
        return await reply(
            request, lambda: engine_for(filters).as_chat_engine().astream_chat(question, turns)
        )

    @app.get("/signals")
    async def snapshot() -> Snapshot:
        return signals.snapshot()

    return app


async def lines(response: Answer) -> AsyncIterator[str]:
    """The sources, the answer piece by piece, and what it cites, if it was not cut short."""
    metadata = response.metadata or {}
    marks = {mark: mark in metadata for mark in ("not_found", "degraded")}
    files = [hit.metadata.get("file_name") for hit in response.source_nodes]
    yield json.dumps({"sources": files, **marks}) + "\n"
    async for text in response.async_response_gen():
        yield json.dumps({"text": text}) + "\n"
    cited = {"citations": metadata["citations"]} if "citations" in metadata else {}
    yield json.dumps({"done": True, **cited}) + "\n"


def calm_the_collector() -> None:
    """Every query waits while it walks the index, the models or the hits of others in flight."""
    gc.freeze()
    gc.set_threshold(50_000)


def from_environment() -> FastAPI:
    """Called once in each worker. In production, open your vector store here instead."""
    tenants_by_key = json.loads(os.environ["TENANTS_BY_KEY"])
    documents = []
    for tenant in set(tenants_by_key.values()):
        for document in SimpleDirectoryReader(Path(os.environ["DOCUMENTS"], tenant)).load_data():
            document.metadata = {"file_name": document.metadata["file_name"], "tenant": tenant}
            documents.append(document)
    index = VectorStoreIndex(
        RecursiveChunker(language=LANGUAGE).get_nodes_from_documents(documents),
        embed_model=HuggingFaceEmbedding(EMBEDDING),
    )
    llm = OpenAILike(
        api_base=os.environ["LLM_URL"],
        model=os.environ["LLM_MODEL"],
        api_key=os.environ.get("LLM_API_KEY", "none"),
        is_chat_model=True,
        context_window=8192,
        timeout=30,
        max_retries=1,
    )
    engine = hybrid_query_engine(
        index,
        language=LANGUAGE,
        llm=llm,
        streaming=True,
        citations=True,
        timeout=1,
        deadline=2,
        on_error="degrade",
    )
    calm_the_collector()
    return create_app(engine.with_filters, tenants_by_key, Signals().start())


def fetch_models() -> None:
    """Download and export the models, as an image is built, so that no start has to."""
    index = VectorStoreIndex([], embed_model=HuggingFaceEmbedding(EMBEDDING))
    hybrid_query_engine(index, language=LANGUAGE)
