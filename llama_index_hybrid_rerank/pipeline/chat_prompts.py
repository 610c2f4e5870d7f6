"""What the LLM reads in a chat: LlamaIndex's context prompt, and the turns that fit beside it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

from llama_index.core.callbacks import CallbackManager
from llama_index.core.chat_engine.context import DEFAULT_CONTEXT_TEMPLATE, DEFAULT_REFINE_TEMPLATE
from llama_index.core.llms import LLM, ChatMessage, MessageRole, TextBlock
from llama_index.core.prompts import ChatPromptTemplate, PromptTemplate
from llama_index.core.response_synthesizers import BaseSynthesizer, CompactAndRefine
from llama_index.core.utils import get_tokenizer

from llama_index_hybrid_rerank.errors import ConfigurationError
from llama_index_hybrid_rerank.tracing.citations import without_marks

_WINDOW_PARTS = 3  # the others are for the passages and the answer
_TOKENS_PER_MESSAGE = 4  # its role and separators
_INSTRUCTING = (MessageRole.SYSTEM, MessageRole.DEVELOPER)


@dataclass(frozen=True)
class ChatPrompts:
    """The settings of a chat that hold for all its turns."""

    llm: LLM
    callback_manager: CallbackManager
    system_prompt: str
    prefix_messages: Sequence[ChatMessage]
    context_template: str | PromptTemplate | None
    context_refine_template: str | PromptTemplate | None
    cites: bool

    def __post_init__(self) -> None:
        if not all(isinstance(one, PromptTemplate) for one in self._templates()):
            raise ConfigurationError("A context template is a string or a PromptTemplate")
        if "context_str" not in self._templates()[0].template_vars:
            raise ConfigurationError(
                "context_template has no {context_str}, so the LLM would not see the passages"
            )

    def synthesizer(self, history: Sequence[ChatMessage], *, streaming: bool) -> BaseSynthesizer:
        turns = _latest(history, self.llm.metadata.context_window // _WINDOW_PARTS)
        answering, refining = (self._prompt(one, turns) for one in self._templates())
        return CompactAndRefine(
            llm=self.llm,
            callback_manager=self.callback_manager,
            text_qa_template=answering,
            refine_template=refining,
            streaming=streaming,
        )

    def _templates(self) -> list[PromptTemplate]:
        given = (
            self.context_template or DEFAULT_CONTEXT_TEMPLATE,
            self.context_refine_template or DEFAULT_REFINE_TEMPLATE,
        )
        return [PromptTemplate(one) if isinstance(one, str) else one for one in given]

    def _prompt(self, context: PromptTemplate, turns: Sequence[ChatMessage]) -> ChatPromptTemplate:
        """Turns go in as values, so that a "{context_str}" that somebody typed stays text."""
        values: dict[str, str] = {}

        def as_value(role: MessageRole, text: str) -> str:
            # An earlier answer's numbers name other passages than this turn's.
            is_stale = self.cites and role == MessageRole.ASSISTANT
            name = f"turn_text_{len(values)}"
            values[name] = (is_stale and without_marks(text).strip()) or text
            return f"{{{name}}}"

        instructions = context.template + self.system_prompt.strip()
        messages = [
            ChatMessage(role=self.llm.metadata.system_role, content=instructions),
            *self.prefix_messages,
            *(_with_texts(turn, partial(as_value, turn.role)) for turn in turns),
            ChatMessage(role=MessageRole.USER, content="{query_str}"),
        ]
        prompt = ChatPromptTemplate(messages, function_mappings=context.function_mappings)
        return prompt.partial_format(**context.kwargs, **values)


def _latest(history: Sequence[ChatMessage], room: int) -> list[ChatMessage]:
    """The latest turns that fit in `room` tokens, from a user's on, and any instructions."""
    tokenize, half = get_tokenizer(), max(room // 2 - _TOKENS_PER_MESSAGE, 0)
    kept: list[ChatMessage] = []
    whole = 0
    for turn in reversed(history):
        size = len(tokenize(turn.content or ""))
        if size > half and turn.role not in _INSTRUCTING:  # or it would push out all before it
            turn, size = _with_texts(turn, partial(_start, share=half / size)), half
        if (room := room - size - _TOKENS_PER_MESSAGE) < 0:
            break
        kept.append(turn)
        if len(kept) == len(history) or turn.role == MessageRole.USER:
            whole = len(kept)
    before = history[: len(history) - whole]
    return [*(one for one in before if one.role in _INSTRUCTING), *reversed(kept[:whole])]


def _start(text: str, share: float) -> str:
    return text[: int(len(text) * share)]


def _with_texts(turn: ChatMessage, change: Callable[[str], str]) -> ChatMessage:
    blocks = [
        TextBlock(text=change(b.text)) if isinstance(b, TextBlock) else b for b in turn.blocks
    ]
    return turn.model_copy(update={"blocks": blocks})
