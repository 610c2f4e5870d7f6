import os
import threading

# Before any library is imported: no telemetry, and no search for cloud credentials.
os.environ.update(
    HF_HUB_DISABLE_TELEMETRY="1",
    DO_NOT_TRACK="1",
    ANONYMIZED_TELEMETRY="False",  # Chroma's. LanceDB, Milvus and Faiss send none.
    AWS_EC2_METADATA_DISABLED="true",
    TOKENIZERS_PARALLELISM="false",
)

import pytest
from hypothesis import HealthCheck, settings
from llama_index.core import Settings
from llama_index.core.llms import MockLLM

from tests.helpers import ENGLISH_EMBEDDING, MULTILINGUAL_EMBEDDING, HashEmbedding
from tests.index.places import HAS_DEV_GROUP

if not HAS_DEV_GROUP:
    collect_ignore = ["compat/test_faiss.py", "compat/test_lancedb.py", "index/backends"]

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=[HealthCheck.too_slow],
)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def offline_settings():
    """LlamaIndex falls back to OpenAI when no model is set."""
    Settings.llm = MockLLM()
    Settings.embed_model = HashEmbedding()


@pytest.fixture
def no_llm(offline_settings, monkeypatch):
    """As on a machine with no key, where LlamaIndex's turn to OpenAI fails."""

    def unavailable(llm, **options):
        raise ValueError("No API key found")

    monkeypatch.setattr(Settings, "_llm", None)
    monkeypatch.setattr("llama_index.core.settings.resolve_llm", unavailable)


@pytest.fixture
def hang():
    """A call that returns only when the test is over."""
    over = threading.Event()
    yield over.wait
    over.set()


@pytest.fixture(scope="session")
def english_embedding():
    from llama_index.embeddings.huggingface import HuggingFaceEmbedding

    return HuggingFaceEmbedding(model_name=ENGLISH_EMBEDDING, cache_folder=hub_cache())


@pytest.fixture(scope="session")
def multilingual_embedding():
    from llama_index.embeddings.huggingface import HuggingFaceEmbedding

    return HuggingFaceEmbedding(model_name=MULTILINGUAL_EMBEDDING, cache_folder=hub_cache())


def hub_cache():
    """LlamaIndex would download its own second copy of each model."""
    from huggingface_hub.constants import HF_HUB_CACHE

    return HF_HUB_CACHE
