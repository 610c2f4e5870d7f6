"""A loopback chat server that holds its callers to OpenAI's and Anthropic's rules for tools."""

import json
import re

from tests.postprocessors.rerank_server import Reply, Request, RerankServer
from tests.postprocessors.reranking import grader, ranker

FORCED, OFFERED, TEXT = "forced", "offered", "text"
NOT_FORCED = 'tool_choice: type "tool" and "any" are not supported for this model.'

_STRICT_KEYWORDS = {
    *("type", "title", "description", "enum", "anyOf", "items", "$defs", "$ref"),
    *("properties", "required", "additionalProperties"),
}


def failure(status, message):
    """In a shape that both SDKs read."""
    return Reply(status, {"type": "error", "error": {"type": "error", "message": message}})


def way_of(body):
    if not body.get("tools"):
        return TEXT
    choice = body.get("tool_choice", "auto")
    return OFFERED if (choice["type"] if isinstance(choice, dict) else choice) == "auto" else FORCED


def strict_faults(schema):
    properties = schema.get("properties", {})
    yield from (f"{keyword} is not permitted" for keyword in schema.keys() - _STRICT_KEYWORDS)
    if "$ref" in schema and len(schema) > 1:
        yield "$ref cannot have other keywords"
    if schema.get("type") == "object":
        if schema.get("additionalProperties") is not False:
            yield "additionalProperties is required to be supplied and to be false"
        if set(schema.get("required", ())) != set(properties):
            yield "required must name every property"
    inner = [*properties.values(), *schema.get("$defs", {}).values(), *schema.get("anyOf", ())]
    for part in (*inner, *filter(None, [schema.get("items")])):
        yield from strict_faults(part)


class LLMServer(RerankServer):
    """A perfect judge of passages that state their own worth."""

    def __init__(self, provider):
        super().__init__(provider)
        self.refusals: dict[str, Reply] = {}  # by way of asking
        self.calls_tools = True

    @property
    def ways(self):
        return [way_of(request.body) for request in self.requests]

    def answer(self, request: Request) -> Reply:
        self.requests.append(request)
        body = request.body
        if self.script:
            return self.script.pop(0)
        if refusal := self.refusals.get(way_of(body)):
            return refusal
        tool = next((one.get("function", one) for one in body.get("tools") or ()), {})
        if tool.get("strict") and (faults := list(strict_faults(tool["parameters"]))):
            return failure(400, f"Invalid schema for function '{tool['name']}': {faults[0]}")
        content = body.get("messages") or body["input"]
        while not isinstance(content, str):
            content = content[-1].get("content") or content[-1]["text"]
        verdict = (ranker if re.match("Rank", content) else grader)(content)
        name = tool.get("name") if self.calls_tools else None
        shape = {"/v1/messages": _message, "/chat/completions": _chat, "/responses": _response}
        return Reply(body=shape[request.path](name, verdict, f"Here:\n```json\n{verdict}\n```"))


def _message(tool, verdict, prose):
    call = {"type": "tool_use", "id": "1", "name": tool, "input": json.loads(verdict)}
    thought = {"type": "thinking", "thinking": 'A draft: [9, 8] {"1": 0}', "signature": "s"}
    content = [thought, call if tool else {"type": "text", "text": prose}]
    usage = {"input_tokens": 1, "output_tokens": 1}
    return {"id": "1", "type": "message", "role": "assistant", "content": content, "usage": usage}


def _chat(tool, verdict, prose):
    call = {"id": "1", "type": "function", "function": {"name": tool, "arguments": verdict}}
    said = {"tool_calls": [call]} if tool else {"content": prose}
    return {"choices": [{"index": 0, "message": {"role": "assistant", **said}}]}


def _response(tool, verdict, prose):
    call = {"type": "function_call", "call_id": "1", "name": tool, "arguments": verdict}
    text = {"type": "output_text", "text": prose, "annotations": []}
    message = {"type": "message", "id": "1", "role": "assistant", "content": [text]}
    usage = {"input_tokens": 1, "output_tokens": 1}
    return {"id": "1", "output": [call if tool else message], "usage": usage}
