"""Earlier paths of modules that define public classes, which pickles and editors' imports name."""

import sys
from functools import partial
from importlib import import_module
from importlib.machinery import ModuleSpec
from types import ModuleType

_MOVED = {
    "chunking.late_embedding": "chunking.late",
    "evaluation.side_by_side": "evaluation.compare",
    "expansion": "rewriting",
    "expansion.base": "rewriting.base",
    "expansion.cache": "rewriting.base",
    "expansion.rewriters": "rewriting.rewriters",
    "retrievers.fusion": "retrievers.hybrid",
    "stores.hybrid": "index.hybrid_store",
    "stores.opensearch": "stores.remote.opensearch",
    "stores.opensearch.errors": "stores.remote.opensearch.index",
    "stores.opensearch.store": "stores.remote.opensearch.store",
    "stores.qdrant": "stores.remote.qdrant",
    "stores.qdrant.retriever": "stores.remote.qdrant.server_rrf",
    "stores.qdrant.store": "stores.remote.qdrant.store",
}
_PREFIX = f"{__package__}."


class _MovedModules:
    """Python's last resort for an import: an empty module that hands out the new one's names."""

    def find_spec(self, name: str, path: object, target: object = None) -> ModuleSpec | None:
        if name.startswith(_PREFIX) and name.removeprefix(_PREFIX) in _MOVED:
            return ModuleSpec(name, self, is_package=True)  # type: ignore[arg-type]
        return None

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        new = import_module(_PREFIX + _MOVED[module.__name__.removeprefix(_PREFIX)])
        vars(module)["__getattr__"] = partial(getattr, new)


def keep_importable() -> None:
    sys.meta_path.append(_MovedModules())
