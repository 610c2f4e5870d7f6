"""What LlamaIndex's settings, synthesizers and query engines keep to themselves."""

from llama_index.core.llms import LLM
from llama_index.core.response_synthesizers import BaseSynthesizer
from llama_index.core.settings import Settings


def configured_llm() -> LLM | None:
    """`Settings.llm` if it was set. Reading it otherwise would turn to OpenAI, or fail."""
    return None if Settings._llm is None else Settings.llm


def is_streaming(synthesizer: BaseSynthesizer) -> bool:
    return synthesizer._streaming
