"""Small builders and stand-ins that many tests share."""

import multiprocessing
import re
import uuid
import zlib
from importlib.metadata import version
from pathlib import Path

import pytest
from llama_index.core.bridge.pydantic import Field
from llama_index.core.embeddings import BaseEmbedding
from llama_index.core.llms import CompletionResponse, CustomLLM, LLMMetadata
from llama_index.core.schema import NodeRelationship, NodeWithScore, RelatedNodeInfo, TextNode
from llama_index.core.vector_stores import MetadataFilter, MetadataFilters

ROOT = Path(__file__).parent.parent
ENGLISH_EMBEDDING = "sentence-transformers/all-MiniLM-L6-v2"
MULTILINGUAL_EMBEDDING = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"
ENGLISH_RERANKER = "cross-encoder/ms-marco-MiniLM-L6-v2"
MULTILINGUAL_RERANKER = "cross-encoder/mmarco-mMiniLMv2-L12-H384-v1"


def node(node_id, text, *, document=None, **metadata):
    source = {NodeRelationship.SOURCE: RelatedNodeInfo(node_id=document)} if document else {}
    return TextNode(id_=node_id, text=text, metadata=metadata, relationships=source)


def hits(*nodes):
    """Nodes, or strings that serve as both id and text, with falling scores."""
    return [
        NodeWithScore(node=node(item, item) if isinstance(item, str) else item, score=1 / rank)
        for rank, item in enumerate(nodes, start=1)
    ]


def ids(results):
    return [result.node_id for result in results]


def uuid_for(name):
    """An id that Qdrant accepts."""
    return str(uuid.uuid5(uuid.NAMESPACE_OID, name))


def where(condition="and", **fields):
    leaves = [MetadataFilter(key=key, value=value) for key, value in fields.items()]
    return MetadataFilters(filters=leaves, condition=condition)


def newer_pgvector(value):
    """A parameter for a feature that the lowest `PGVectorStore` we support lacks."""
    is_lowest = version("llama-index-vector-stores-postgres") == "0.7.0"
    return pytest.param(value, marks=pytest.mark.skipif(is_lowest, reason=f"0.7.0 has no {value}"))


def succeeds_in_a_child(action):
    child = multiprocessing.get_context("fork").Process(target=action, daemon=True)
    child.start()
    child.join(60)
    child.kill()
    return child.exitcode == 0


class HashEmbedding(BaseEmbedding):
    """A bag of hashed words: similar texts get similar vectors, with no model."""

    dimensions: int = 64

    def _get_text_embedding(self, text):
        vector = [1e-3] * self.dimensions
        for word in re.findall(r"\w+", text.lower()):
            vector[zlib.crc32(word.encode()) % self.dimensions] += 1.0
        return vector

    def _get_query_embedding(self, query):
        return self._get_text_embedding(query)

    async def _aget_query_embedding(self, query):
        return self._get_text_embedding(query)


class ScriptedLLM(CustomLLM):
    """Gives `replies` in turn and then repeats the last.

    A reply is a string, a function of the prompt, or an exception to raise.
    """

    replies: list = Field(default_factory=lambda: ["ok"])
    prompts: list = Field(default_factory=list)

    @property
    def metadata(self):
        return LLMMetadata(model_name="scripted", context_window=32_000)

    def complete(self, prompt, formatted=False, **kwargs):
        self.prompts.append(prompt)
        reply = self.replies[min(len(self.prompts), len(self.replies)) - 1]
        if isinstance(reply, Exception):
            raise reply
        return CompletionResponse(text=reply(prompt) if callable(reply) else reply)

    def stream_complete(self, prompt, formatted=False, **kwargs):
        text = ""
        for piece in re.findall(r"\S+\s*", self.complete(prompt).text):
            text += piece
            yield CompletionResponse(text=text, delta=piece)
