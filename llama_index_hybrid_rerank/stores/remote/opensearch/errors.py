"""OpenSearch's failures, the quiet ones too, as our errors."""

from collections.abc import Mapping
from itertools import islice
from typing import Any

from llama_index_hybrid_rerank.errors import StoreError

_FAILURES_SHOWN = 10


class BulkWriteError(StoreError):
    """Some nodes were refused, and the others were written. `failures` maps each id to why."""

    def __init__(self, message: str, failures: Mapping[str, str] | None = None) -> None:
        self.failures = dict(failures or {})
        shown = [f"{key!r}: {why}" for key, why in islice(self.failures.items(), _FAILURES_SHOWN)]
        if len(self.failures) > len(shown):
            shown.append("the rest are in this error's `failures`")
        super().__init__(f"{message}: {'; '.join(shown)}" if shown else message)


def reason_of(error: Any) -> str:
    """The innermost cause in an error of the engine's."""
    if not isinstance(error, dict):
        return str(error)
    inner = error.get("caused_by") or next(iter(error.get("root_cause", [])), None)
    return reason_of(inner) if inner else f"{error.get('type')}: {error.get('reason')}"


def check_complete(response: Mapping[str, Any], name: str) -> None:
    """A search that lost a shard or ran out of time can still come back as 200 OK."""
    shards = response["_shards"]
    if shards["failed"] or shards["successful"] < shards["total"]:
        reasons = {reason_of(failure.get("reason")) for failure in shards.get("failures", [])}
        raise StoreError(
            f"{name} answered from {shards['successful']} of {shards['total']} shards, so the "
            f"result was discarded: {'; '.join(sorted(reasons)) or 'no copy is available'}"
        )
    if response.get("timed_out") or response.get("terminated_early"):
        raise StoreError(f"{name} stopped the search early, so the result was discarded")
