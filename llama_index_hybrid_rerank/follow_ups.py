"""A question with the turns before it, as it travels through retrievers and rewriters."""

import reprlib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, fields
from typing import Any, TypeAlias

from llama_index.core.llms import ChatMessage, MessageRole
from llama_index.core.schema import QueryBundle

from llama_index_hybrid_rerank.analysis.conversation import Context
from llama_index_hybrid_rerank.errors import InputError

History: TypeAlias = Sequence[ChatMessage | Mapping[str, Any]]

MAX_TURNS = 20  # that a search reads, from the end
MAX_TURN_CHARS = 1000

_ANSWERING = (MessageRole.ASSISTANT, MessageRole.CHATBOT, MessageRole.MODEL)


@dataclass
class FollowUp(QueryBundle):
    """`turns` are the user's and the assistant's, oldest first, as roles and texts."""

    turns: tuple[tuple[str, str], ...] = field(default=(), repr=False)
    context: Context | None = field(default=None, repr=False, compare=False)


class Standalone(QueryBundle):
    """A rewrite that already holds what it needs of the conversation."""


def follow_up(
    question: QueryBundle, turns: tuple[tuple[str, str], ...], context: Context | None
) -> FollowUp:
    own = {one.name: getattr(question, one.name) for one in fields(QueryBundle)}
    return FollowUp(**own, turns=turns, context=context)


def context_of(question: QueryBundle) -> Context | None:
    return question.context if isinstance(question, FollowUp) else None


def transcript(question: QueryBundle) -> str:
    turns = question.turns if isinstance(question, FollowUp) else ()
    return "\n".join(f"{role}: {text}" for role, text in turns)


def checked_history(history: History) -> list[ChatMessage]:
    """A new list, so that no memory appends to the caller's."""
    if isinstance(history, str | bytes) or not isinstance(history, Sequence):
        raise InputError(f"A history is a list of ChatMessages, not {type(history).__name__}")
    return list(map(_message, history))


def latest_turns(history: History) -> tuple[tuple[str, str], ...]:
    """Instructions and tools' output say nothing of what the user is asking about."""

    def spoken() -> Iterator[tuple[str, str]]:
        for message in checked_history(history)[-MAX_TURNS:]:
            text = " ".join((message.content or "")[:MAX_TURN_CHARS].split())
            if text and message.role == MessageRole.USER:
                yield "user", text
            elif text and message.role in _ANSWERING:
                yield "assistant", text

    return tuple(spoken())


def _message(turn: object) -> ChatMessage:
    if isinstance(turn, ChatMessage):
        return turn
    if isinstance(turn, Mapping) and turn.keys() >= {"role", "content"}:
        role, content = turn["role"], turn["content"]
        if role in list(MessageRole) and isinstance(content, str | None):
            calls = {key: turn[key] for key in ("tool_calls", "tool_call_id") if turn.get(key)}
            return ChatMessage(role=role, content=content, additional_kwargs=calls)
    raise InputError(
        'A turn of a history is a ChatMessage, or a mapping such as {"role": "user", "content": '
        f'"text"}}, not {reprlib.repr(turn)}'
    )
