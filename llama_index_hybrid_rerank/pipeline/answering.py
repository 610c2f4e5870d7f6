"""The answer: LlamaIndex's synthesizer, and the reply to a question that no passage answers."""

from collections.abc import AsyncGenerator
from typing import Any, cast

from llama_index.core.base.response.schema import (
    RESPONSE_TYPE,
    AsyncStreamingResponse,
    Response,
    StreamingResponse,
)
from llama_index.core.llms import LLM
from llama_index.core.response_synthesizers import (
    BaseSynthesizer,
    ResponseMode,
    get_response_synthesizer,
)
from llama_index.core.settings import Settings

from llama_index_hybrid_rerank.compat.engines import configured_llm, is_streaming
from llama_index_hybrid_rerank.support.forks import cached_property

NOT_FOUND = {
    "ar": "لم أجد هذه المعلومة في المستندات.",
    "ca": "No he trobat aquesta informació als documents.",
    "cs": "Tuto informaci se v dokumentech nepodařilo najít.",
    "da": "Jeg kunne ikke finde denne oplysning i dokumenterne.",
    "de": "Ich habe diese Information in den Dokumenten nicht gefunden.",
    "el": "Δεν βρήκα αυτή την πληροφορία στα έγγραφα.",
    "en": "I could not find this information in the documents.",
    "es": "No encontré esta información en los documentos.",
    "fi": "En löytänyt tätä tietoa asiakirjoista.",
    "fr": "Je n'ai pas trouvé cette information dans les documents.",
    "hi": "मुझे दस्तावेज़ों में यह जानकारी नहीं मिली।",
    "hu": "Nem találtam meg ezt az információt a dokumentumokban.",
    "id": "Saya tidak menemukan informasi ini dalam dokumen.",
    "it": "Non ho trovato questa informazione nei documenti.",
    "ja": "この情報は文書内に見つかりませんでした。",
    "ko": "문서에서 이 정보를 찾지 못했습니다.",
    "nl": "Ik heb deze informatie niet in de documenten gevonden.",
    "no": "Jeg fant ikke denne informasjonen i dokumentene.",
    "pl": "Nie znaleziono tej informacji w dokumentach.",
    "pt": "Não encontrei essa informação nos documentos.",
    "ro": "Nu am găsit această informație în documente.",
    "ru": "Не удалось найти эту информацию в документах.",
    "sv": "Jag hittade inte den här informationen i dokumenten.",
    "th": "ไม่พบข้อมูลนี้ในเอกสาร",
    "tr": "Bu bilgiyi belgelerde bulamadım.",
    "zh": "未在文档中找到此信息。",
}


def synthesizer_for(llm: LLM | None, options: dict[str, Any]) -> BaseSynthesizer:
    """With no LLM given or set, it looks for one only when it answers: searching needs none."""
    if llm := llm or configured_llm():
        return get_response_synthesizer(llm=llm, **options)
    return cast(BaseSynthesizer, _DeferredSynthesizer(options))


class _DeferredSynthesizer:
    def __init__(self, options: dict[str, Any]) -> None:
        ResponseMode(options.get("response_mode", ResponseMode.COMPACT))  # refuses an unknown one
        self.callback_manager = options.get("callback_manager") or Settings.callback_manager
        self._options = {**options, "callback_manager": self.callback_manager}
        self._streaming = bool(options.get("streaming"))

    @cached_property
    def _synthesizer(self) -> BaseSynthesizer:
        return get_response_synthesizer(**self._options)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__") or name == "_synthesizer":  # copying asks before there are options
            raise AttributeError(name)
        return getattr(self._synthesizer, name)


def not_found_message(language: str) -> str:
    return NOT_FOUND.get(language, NOT_FOUND["en"])


def not_found_response(
    message: str, synthesizer: BaseSynthesizer, *, asynchronous: bool
) -> RESPONSE_TYPE:
    """A response of the type that the synthesizer's would have had."""
    metadata = {"not_found": True}
    if not is_streaming(synthesizer):
        return Response(message, metadata=metadata)
    if asynchronous:
        return AsyncStreamingResponse(_once(message), metadata=metadata)
    return StreamingResponse((text for text in [message]), metadata=metadata)


async def _once(message: str) -> AsyncGenerator[str, None]:
    yield message
