"""What the LLM reads in a chat: LlamaIndex's context prompt, and the turns that fit beside it."""

from collections.abc import Sequence
from dataclasses import dataclass

from llama_index.core.callbacks import CallbackManager
from llama_index.core.chat_engine.context import DEFAULT_CONTEXT_TEMPLATE, DEFAULT_REFINE_TEMPLATE
from llama_index.core.llms import LLM, ChatMessage, MessageRole, TextBlock
from llama_index.core.prompts import ChatPromptTemplate, PromptTemplate
from llama_index.core.response_synthesizers import BaseSynthesizer, CompactAndRefine
from llama_index.core.utils import get_tokenizer

from llama_index_hybrid_rerank.errors import ConfigurationError
from llama_index_hybrid_rerank.tracing.citations import without_marks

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
        if "context_str" not in self._templates()[0].template_vars:
            raise ConfigurationError(
                "context_template has no {context_str}, so the LLM would not see the passages"
            )

    def synthesizer(self, history: Sequence[ChatMessage], *, streaming: bool) -> BaseSynthesizer:
        turns = _latest(history, history_limit(self.llm))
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

        def as_value(block: TextBlock, role: MessageRole) -> TextBlock:
            # An earlier answer's numbers name other passages than this turn's.
            is_stale = self.cites and role == MessageRole.ASSISTANT
            name = f"turn_text_{len(values)}"
            values[name] = without_marks(block.text) if is_stale else block.text
            return TextBlock(text=f"{{{name}}}")

        def quoted(turn: ChatMessage) -> ChatMessage:
            blocks = [
                as_value(b, turn.role) if isinstance(b, TextBlock) else b for b in turn.blocks
            ]
            return turn.model_copy(update={"blocks": blocks})

        instructions = context.template + self.system_prompt.strip()
        messages = [
            ChatMessage(role=self.llm.metadata.system_role, content=instructions),
            *self.prefix_messages,
            *map(quoted, turns),
            ChatMessage(role=MessageRole.USER, content="{query_str}"),
        ]
        prompt = ChatPromptTemplate(messages, function_mappings=context.function_mappings)
        return prompt.partial_format(**context.kwargs, **values)


def history_limit(llm: LLM) -> int:
    """In tokens. The rest of the window is for the passages and the answer."""
    return max(llm.metadata.context_window // 3, 1)


def _latest(history: Sequence[ChatMessage], room: int) -> list[ChatMessage]:
    """The latest turns that fit, from a user's turn on, and any instructions before them."""
    tokenize, start = get_tokenizer(), len(history)
    for at in reversed(range(len(history))):
        room -= len(tokenize(history[at].content or "")) + _TOKENS_PER_MESSAGE
        if room < 0:
            break
        if at == 0 or history[at].role == MessageRole.USER:
            start = at
    return [*(one for one in history[:start] if one.role in _INSTRUCTING), *history[start:]]
