"""Any LlamaIndex reranker, with the options that ours share."""

import copy
import inspect
from collections import defaultdict, deque
from collections.abc import Sequence
from itertools import pairwise
from typing import Any, Self

from llama_index.core.bridge.pydantic import PrivateAttr
from llama_index.core.postprocessor.types import BaseNodePostprocessor
from llama_index.core.schema import BaseNode, ImageNode, Node, NodeWithScore, QueryBundle

from llama_index_hybrid_rerank.compat.blocking import has_async_postprocessing, overrides
from llama_index_hybrid_rerank.compat.postprocessors import lost_in_pickling, unobserved_copy
from llama_index_hybrid_rerank.errors import ConfigurationError, RerankError
from llama_index_hybrid_rerank.postprocessors.base import (
    BLANK_STAND_IN,
    BaseRerank,
    Run,
    embeds_nothing,
)
from llama_index_hybrid_rerank.postprocessors.redaction import savable_options, secrets_hidden

_MODEL_FIELDS = ("model", "model_name", "rerank_model_arn", "rerank_model_name")


class RerankAdapter(BaseRerank):
    """Give any LlamaIndex reranker `min_score`, `blend`, `timeout`, `on_error` and a trace.

    The wrapped reranker is asked about every passage, whatever its own `top_n`, and works on
    copies. Its scores are kept. If it only reorders, positions stand in: 1 for the first,
    down to 1/n. A passage that it leaves out stays out. A blank one goes last, unasked.

    Args:
        postprocessor: The reranker to wrap. It is not changed or shown, and `to_dict` holds
            only its class and its plain options, never a key.
        top_n: How many passages to return. By default the wrapped reranker's.

    Example:
        ```python
        reranker = RerankAdapter(CohereRerank(top_n=5), min_score=0.2, timeout=3)
        ```
    """

    # Not a field, since several integrations show their keys when printed or dumped.
    _postprocessor: BaseNodePostprocessor = PrivateAttr()

    def __init__(self, postprocessor: BaseNodePostprocessor, **options: Any) -> None:
        if not isinstance(postprocessor, BaseNodePostprocessor):
            raise ConfigurationError("RerankAdapter wraps a LlamaIndex node postprocessor")
        inherited = {
            name: value
            for name in ("top_n", "callback_manager")
            if (value := getattr(postprocessor, name, None))
        }
        super().__init__(**inherited | options)
        self._postprocessor = postprocessor

    def __deepcopy__(self, memo: dict[int, Any] | None = None) -> Self:
        """The wrapped copy shares its connections or weights, which cannot be copied."""
        memo = {} if memo is None else memo
        memo.setdefault(id(self.postprocessor), copy.copy(self.postprocessor))
        return super().__deepcopy__(memo)

    def __getstate__(self) -> dict[str, Any]:
        if lost := lost_in_pickling(self.postprocessor):
            raise ConfigurationError(
                f"{type(self.postprocessor).__name__} cannot be pickled: it would lose "
                f"{', '.join(lost)}. Build it in the process that uses it"
            )
        adapter = self.model_copy()
        adapter._postprocessor = self.postprocessor.model_copy()  # pickling may alter it
        return super(RerankAdapter, adapter).__getstate__()

    def to_dict(self, **kwargs: Any) -> dict[str, Any]:
        options, left_out = savable_options(self.postprocessor)
        wrapped = {
            "type": _path(type(self.postprocessor)),
            "options": options,
            "left_out": left_out,
        }
        return super().to_dict(**kwargs) | {"postprocessor": wrapped}

    @classmethod
    def from_dict(cls, data: dict[str, Any], **kwargs: Any) -> Self:
        """The adapter that `to_dict` described.

        The wrapped reranker's class must have been imported, and takes its key from the
        environment. If it needs more, such as an LLM, give it again as `postprocessor=`.
        """
        options = data | kwargs
        if not isinstance(options.get("postprocessor"), BaseNodePostprocessor):
            options["postprocessor"] = _rebuilt(options.get("postprocessor"))
        return super().from_dict(options)

    @property
    def postprocessor(self) -> BaseNodePostprocessor:
        """The wrapped reranker."""
        return self._postprocessor

    @classmethod
    def class_name(cls) -> str:
        return "RerankAdapter"

    @property
    def model_name(self) -> str:
        names = (getattr(self.postprocessor, field, None) for field in _MODEL_FIELDS)
        known = (name for name in names if name and isinstance(name, str))
        return next(known, type(self.postprocessor).__name__)

    def score(self, query: str, nodes: Sequence[BaseNode]) -> list[float | None]:
        run = self._current_run(query, nodes)
        with secrets_hidden(self.postprocessor):
            result = self._stand_in(len(nodes)).postprocess_nodes(*_copies(run))
        return self._scores(run.hits, result)

    async def ascore(self, query: str, nodes: Sequence[BaseNode]) -> Sequence[float | None]:
        if not has_async_postprocessing(self.postprocessor):
            return await super().ascore(query, nodes)
        run = self._current_run(query, nodes)
        with secrets_hidden(self.postprocessor):
            result = await self._stand_in(len(nodes)).apostprocess_nodes(*_copies(run))
        return self._scores(run.hits, result)

    def _finds_blank(self, node: BaseNode) -> bool:
        return embeds_nothing(node) and not _has_media(node)

    def _keeps_retrieval_score(self) -> bool:
        return bool(getattr(self.postprocessor, "keep_retrieval_score", False))

    def _backing(self) -> tuple[object, ...]:
        return (self.postprocessor,)

    def _awaits(self) -> bool:
        is_own = overrides(self, RerankAdapter, "ascore")
        return is_own or has_async_postprocessing(self.postprocessor)

    def _stand_in(self, count: int) -> BaseNodePostprocessor:
        """A shallow copy that cuts nothing, and leaves spans and callbacks to the adapter.

        Its own would record a provider's error, and any key echoed in it, before it is masked.
        """
        stand_in = unobserved_copy(self.postprocessor)
        if "top_n" in vars(stand_in):
            vars(stand_in)["top_n"] = count
        return stand_in

    def _scores(
        self, hits: Sequence[NodeWithScore], result: Sequence[NodeWithScore]
    ) -> list[float | None]:
        waiting: dict[str, deque[int]] = defaultdict(deque)
        for position, hit in enumerate(hits):
            waiting[hit.node_id].append(position)
        returned: dict[int, float | None] = {}
        for hit in result:
            if hit.node_id not in waiting:
                raise RerankError(f"{self.model_name} returned a node that it was not given")
            if waiting[hit.node_id]:  # a repeat counts once
                returned[waiting[hit.node_id].popleft()] = hit.score
        if not _scores_explain_order(list(returned.values())):
            returned = {position: 1 - rank / len(hits) for rank, position in enumerate(returned)}
        return [returned.get(position) for position in range(len(hits))]


def _rebuilt(saved: object) -> BaseNodePostprocessor:
    """The wrapped reranker that `to_dict` described. The dict cannot have any code imported."""
    match saved:
        case {"type": str(path), "options": dict(options), "left_out": list(left_out)}:
            kind = _imported_subclasses(BaseNodePostprocessor).get(path)
        case _:
            raise _not_rebuilt("the dict does not describe it")
    if kind is None:
        raise _not_rebuilt(f"{path} is not a postprocessor that this program has imported")
    if left_out:
        raise _not_rebuilt(f"the dict leaves out its {', '.join(map(str, left_out))}")
    if "trust_remote_code" in {*options, *inspect.signature(kind).parameters}:
        options = options | {"trust_remote_code": False}
    try:
        return kind.from_dict(options)
    except Exception as error:
        raise _not_rebuilt(f"{kind.__name__} raised {error!r}") from error


def _not_rebuilt(reason: str) -> ConfigurationError:
    return ConfigurationError(
        f"RerankAdapter cannot rebuild the wrapped reranker: {reason}. "
        "Give it with from_dict(data, postprocessor=...)"
    )


def _imported_subclasses(base: type[object]) -> dict[str, type[BaseNodePostprocessor]]:
    found: dict[str, type[BaseNodePostprocessor]] = {}
    kinds: list[Any] = base.__subclasses__()
    for kind in kinds:
        found |= {_path(kind): kind, **_imported_subclasses(kind)}
    return found


def _path(kind: type) -> str:
    return f"{kind.__module__}.{kind.__qualname__}"


def _copies(run: Run) -> tuple[list[NodeWithScore], QueryBundle]:
    """Stock rerankers write scores into their hits, and some write into the metadata."""
    nodes = [
        hit.node.model_copy(update={"metadata": copy.deepcopy(hit.node.metadata)})
        for hit in run.hits
    ]
    for node in filter(embeds_nothing, nodes):
        node.set_content(BLANK_STAND_IN)
    hits = [NodeWithScore(node=n, score=hit.score) for n, hit in zip(nodes, run.hits, strict=True)]
    return hits, copy.copy(run.query_bundle)


def _has_media(node: BaseNode) -> bool:
    """The wrapped reranker may read more than text."""
    if isinstance(node, Node):
        return any((node.image_resource, node.audio_resource, node.video_resource))
    return isinstance(node, ImageNode)


def _scores_explain_order(returned: list[float | None]) -> bool:
    """False for a reranker that only reorders, passing on no scores or the first stage's."""
    scores = [score for score in returned if score is not None]
    return len(scores) == len(returned) and not any(a < b for a, b in pairwise(scores))
