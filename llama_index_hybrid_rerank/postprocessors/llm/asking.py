"""Put one prompt to any kind of LLM, in the firmest way that it accepts."""

import json
import logging
import re
import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from enum import IntEnum
from typing import Any

from llama_index.core.llms import LLM, ChatResponse
from llama_index.core.llms.function_calling import FunctionCallingLLM
from llama_index.core.prompts import PromptTemplate
from llama_index.core.tools import FunctionTool, ToolMetadata
from llama_index.core.types import PydanticProgramMode
from pydantic import BaseModel

from llama_index_hybrid_rerank.support.deadlines import check_deadline

logger = logging.getLogger("llama_index_hybrid_rerank")

_AS_GIVEN = PromptTemplate("{text}")
_ABOUT_TOOLS = re.compile(r"(?<![a-z])tool|function[ _-]?call", re.IGNORECASE)
# Routers say 404 when no route takes the request, and some self-hosted servers say 500.
_REFUSING_STATUSES = (400, 404, 422, 500, 501)


class _Way(IntEnum):
    """The firmest first. Each prompt also spells out its JSON, so any of them will do."""

    FORCED_TOOL = 0
    OFFERED_TOOL = 1
    TEXT = 2


# By the LLM's id, as it cannot be hashed, and then by its model, which can be reassigned.
_accepted: dict[int, dict[str, _Way]] = {}


def ask(llm: LLM, schema: type[BaseModel], prompt: str) -> str:
    """The reply as text, which is `schema`'s JSON if the LLM complies."""
    if isinstance(llm, FunctionCallingLLM):
        for way in _tool_ways(llm):
            with _unless_refused():
                response = llm.chat_with_tools(**_tool_call(llm, schema, prompt, way))
                return _answered(llm, way, _tool_reply(llm, response))
    return _answered(llm, _Way.TEXT, llm.predict(_AS_GIVEN, text=prompt))


async def aask(llm: LLM, schema: type[BaseModel], prompt: str) -> str:
    """The async twin of `ask`."""
    if isinstance(llm, FunctionCallingLLM):
        for way in _tool_ways(llm):
            with _unless_refused():
                response = await llm.achat_with_tools(**_tool_call(llm, schema, prompt, way))
                return _answered(llm, way, _tool_reply(llm, response))
    return _answered(llm, _Way.TEXT, await llm.apredict(_AS_GIVEN, text=prompt))


def _firmest(llm: LLM) -> _Way:
    wanted = llm.pydantic_program_mode != PydanticProgramMode.LLM
    if wanted and isinstance(llm, FunctionCallingLLM) and llm.metadata.is_function_calling_model:
        return _accepted.get(id(llm), {}).get(llm.metadata.model_name, _Way.FORCED_TOOL)
    return _Way.TEXT


def _tool_ways(llm: LLM) -> Iterator[_Way]:
    return (way for way in (_Way.FORCED_TOOL, _Way.OFFERED_TOOL) if way >= _firmest(llm))


def _answered(llm: LLM, way: _Way, reply: str) -> str:
    """Only a reply in a softer way proves that the firmer one was the fault."""
    if way > _firmest(llm):
        if id(llm) not in _accepted:
            weakref.finalize(llm, _accepted.pop, id(llm), None)
        model = llm.metadata.model_name
        _accepted.setdefault(id(llm), {})[model] = way
        refused = "tools" if way is _Way.TEXT else "forced tool use"
        logger.info("%s refuses %s, so it is asked without from now on.", model, refused)
    return reply


@contextmanager
def _unless_refused() -> Iterator[None]:
    try:
        yield
    except Exception as error:  # each provider's SDK has its own classes
        if not _refuses_tools(error):
            raise
    check_deadline()


def _refuses_tools(error: Exception) -> bool:
    """An integration may refuse by itself, and then there is no status."""
    if isinstance(error, TimeoutError | ConnectionError):
        return False
    holders = error, getattr(error, "response", None)
    codes = (getattr(one, name, None) for one in holders for name in ("status_code", "code"))
    status = next((code for code in codes if isinstance(code, int)), None)
    said = f"{error} {getattr(error, 'body', '')}"  # OpenAI's SDK prints only a part of the body
    return status in (None, *_REFUSING_STATUSES) and bool(_ABOUT_TOOLS.search(said))


class _StrictMetadata(ToolMetadata):
    """Strict mode wants every object closed, and LlamaIndex closes only the outermost."""

    def get_parameters_dict(self) -> dict[str, Any]:
        parameters = super().get_parameters_dict()
        for described in (parameters, *parameters.get("$defs", {}).values()):
            described["additionalProperties"] = False
        return parameters


def _tool_call(llm: LLM, schema: type[BaseModel], prompt: str, way: _Way) -> dict[str, Any]:
    # Not `structured_predict`: there, one bad grade would void the whole batch.
    # Objects are closed only on request, since not every provider knows the keyword.
    kind = _StrictMetadata if getattr(llm, "strict", False) else ToolMetadata
    about = kind(schema.__doc__ or "", schema.model_config["title"], schema)
    tool = FunctionTool(fn=schema, metadata=about)
    return {"tools": [tool], "user_msg": prompt, "tool_required": way is _Way.FORCED_TOOL}


def _tool_reply(llm: FunctionCallingLLM, response: ChatResponse) -> str:
    """The tool's arguments as JSON, or the message if the LLM wrote instead of calling."""
    try:
        calls = llm.get_tool_calls_from_response(response, error_on_no_tool_call=False)
    except ValueError:  # arguments that the integration could not parse
        calls = []
    arguments = [{key: _unquoted(v) for key, v in call.tool_kwargs.items()} for call in calls]
    return (
        "\n".join(json.dumps(given, default=str) for given in arguments if given)
        or response.message.content
        or ""
    )


def _unquoted(argument: Any) -> Any:
    """Small models often pass a list as a string of JSON."""
    try:
        return json.loads(argument)
    except (TypeError, ValueError, RecursionError):
        return argument
