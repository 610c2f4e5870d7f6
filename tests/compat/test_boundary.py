"""Only `compat` uses the private parts of other libraries.

The check goes by name. A private name is ours if a module outside `compat` defines it. Where
`compat` reads the same name from other libraries' objects, it is ours only on `self`.
"""

import ast
from importlib import import_module

import pytest

from tests.helpers import ROOT

PACKAGE = "llama_index_hybrid_rerank"
MODULES = {
    ".".join(path.relative_to(ROOT / PACKAGE).with_suffix("").parts): ast.parse(path.read_bytes())
    for path in sorted((ROOT / PACKAGE).rglob("*.py"))
}
COMPAT = {name: tree for name, tree in MODULES.items() if name.startswith("compat.")}
OUTSIDE = {name: tree for name, tree in MODULES.items() if name not in COMPAT}

# What LlamaIndex offers to subclasses.
HOOKS = {
    *("_retrieve", "_aretrieve", "_verbose", "_query", "_aquery"),
    *("_postprocess_nodes", "_apostprocess_nodes", "_parse_nodes", "_aparse_nodes"),
    *("_get_prompts", "_get_prompt_modules", "_update_prompts"),
    *("_get_query_embedding", "_aget_query_embedding", "_get_text_embedding"),
    *("_get_text_embeddings", "_aget_text_embeddings"),
}
NAMED_TUPLE_METHODS = {"_asdict", "_replace"}
# Where a subclass of ours goes past the hooks. Each has a test in this folder.
EXCEPTIONS = {
    "chunking.base": {"_postprocess_parsed_nodes"},
    "pipeline.engine": {"_node_postprocessors", "_response_synthesizer"},
}
# Ways into a function that its library has not offered.
INTROSPECTION = {"__wrapped__", "unwrap", "dis"}


def is_private(name):
    return name.startswith("_") and not name.endswith("__")


def is_self(owner):
    return owner is not None and ast.unparse(owner) in ("self", "cls", "super()")


def uses(tree):
    """Each attribute and each import from another library, with the expression that owns it."""
    for part in ast.walk(tree):
        match part:
            case ast.Attribute(value=owner, attr=name):
                yield owner, name
            case ast.Call(
                func=ast.Name(id="getattr" | "setattr" | "hasattr" | "delattr"),
                args=[owner, ast.Constant(value=name), *_],
            ):
                yield owner, name
            case ast.Import(names=aliases) | ast.ImportFrom(names=aliases, level=0):
                for alias in aliases:
                    path = f"{getattr(part, 'module', '')}.{alias.name}".strip(".").split(".")
                    if path[0] != PACKAGE:
                        yield from ((None, name) for name in path)


def definitions(tree):
    for part in ast.walk(tree):
        match part:
            case ast.FunctionDef(name=name) | ast.AsyncFunctionDef(name=name):
                yield name
            case ast.Name(id=name, ctx=ast.Store()):
                yield name
            case ast.Attribute(value=owner, attr=name, ctx=ast.Store()) if is_self(owner):
                yield name


OURS = {name for tree in OUTSIDE.values() for name in definitions(tree)}
THEIRS = {name for tree in COMPAT.values() for owner, name in uses(tree) if not is_self(owner)}


def violations(tree):
    on_self = OURS.union(definitions(tree)) | HOOKS | NAMED_TUPLE_METHODS
    on_others = on_self - THEIRS
    found = set()
    for owner, name in uses(tree):
        allowed = () if owner is None else on_self if is_self(owner) else on_others
        if name in INTROSPECTION or (is_private(name) and name not in allowed):
            found.add(name)
    return found


def overridden(module):
    """The private names that a module's classes take over from LlamaIndex's."""
    for kind in vars(module).values():
        if isinstance(kind, type) and kind.__module__ == module.__name__:
            for base in kind.__mro__:
                if base.__module__.startswith(("llama_index.", "llama_index_instrumentation")):
                    yield from filter(is_private, vars(kind).keys() & vars(base).keys())


def unexcused(found):
    left = {module: names - EXCEPTIONS.get(module, set()) for module, names in found.items()}
    return {module: names for module, names in left.items() if names}


def test_no_module_outside_compat_uses_another_librarys_private_names():
    assert unexcused({name: violations(tree) for name, tree in OUTSIDE.items()}) == {}


def test_no_class_outside_compat_overrides_a_private_method_that_is_not_a_hook():
    found = {
        name: set(overridden(import_module(f"{PACKAGE}.{name}"))) & set(definitions(tree)) - HOOKS
        for name, tree in OUTSIDE.items()
        if any(isinstance(part, ast.ClassDef) and part.bases for part in tree.body)
    }
    assert unexcused(found) == {}


@pytest.mark.parametrize(
    ("code", "found"),
    [
        ("index._index_struct", {"_index_struct"}),
        ("index._index_struct = None", {"_index_struct"}),
        ("self._index_struct", {"_index_struct"}),
        ("getattr(index, '_index_struct', None)", {"_index_struct"}),
        ("setattr(index, '_index_struct', None)", {"_index_struct"}),
        ("self._index = retriever._index", {"_index"}),
        ("from llama_index.core.settings import _Settings", {"_Settings"}),
        ("from pydantic._internal import fields", {"_internal"}),
        ("import pydantic._internal", {"_internal"}),
        ("engine.query.__wrapped__", {"__wrapped__"}),
        ("inspect.unwrap(engine.query)", {"unwrap"}),
        ("import dis", {"dis"}),
        ("from dis import get_instructions", {"dis"}),
        ("self._own = self._verbose; view._own; row['_id']; type(self).__name__", set()),
    ],
)
def test_the_check_sees_each_kind_of_use(code, found):
    assert violations(ast.parse(code)) == found
