"""Describe what programs can use of the package, as JSON.

To record a release, run `python -m tests.released.surface > tests/released/surface-X.Y.json` on it.
"""

import dataclasses
import inspect
import json
from importlib import import_module

import typer

PACKAGE = "llama_index_hybrid_rerank"
EXPORTING = ["", ".analysis", ".errors", ".evaluation", ".pipeline", ".tracing"]
DOCUMENTED = [
    ".chunking.model_limits:warn_if_truncated",
    ".chunking.strategies:make_chunker",
    ".postprocessors.base:BaseRerank",
    ".stores.base:LexicalStore",
    ".cli.main:main",
]


def resolve(path):
    module, name = path.split(":")
    return getattr(import_module(module), name)


def public_paths():
    for suffix in EXPORTING:
        module = import_module(PACKAGE + suffix)
        errors = [name for name in vars(module) if name.endswith("Error") and is_ours(module, name)]
        yield from (f"{module.__name__}:{name}" for name in getattr(module, "__all__", errors))
    yield from (PACKAGE + path for path in DOCUMENTED)


def is_ours(module, name):
    return getattr(module, name).__module__.startswith(PACKAGE)


def parameters(function):
    """As `name`, `name=default`, `*` before those that are keyword-only, and `**`."""
    described = []
    for one in inspect.signature(function).parameters.values():
        if one.kind is one.KEYWORD_ONLY and "*" not in described:
            described.append("*")
        if one.kind in (one.VAR_KEYWORD, one.VAR_POSITIONAL):
            described.append("**" if one.kind is one.VAR_KEYWORD else "*")
        elif one.name not in ("self", "cls"):
            described.append(one.name + default(one.default, missing=one.empty))
    return described


def default(value, *, missing):
    if value is missing:
        return ""
    return f"={value!r}" if isinstance(value, str | int | float | None) else "=..."


def describe(value):
    """Pickles and editors' imports name the module that defines a thing, so that counts too."""
    described = {"home": f"{value.__module__}:{value.__name__}"}
    if not inspect.isclass(value):
        return {**described, "call": parameters(value)}
    ours = [base for base in value.__mro__ if base.__module__.startswith(PACKAGE)]
    described["bases"] = [
        base.__name__
        for base in value.__mro__[1:]
        if base not in ours or issubclass(base, Exception)
    ]
    if any("__init__" in vars(base) for base in ours):
        described["call"] = parameters(value.__init__)
    described["fields"] = list(getattr(value, "model_fields", getattr(value, "_fields", ())))
    if dataclasses.is_dataclass(value):
        described["fields"] = [field.name for field in dataclasses.fields(value)]
    names = {name for base in ours for name in vars(base) if not name.startswith("_")}
    members = {name: getattr(value, name, None) for name in sorted(names - {"model_post_init"})}
    described["methods"] = {
        name: parameters(member) for name, member in members.items() if inspect.isroutine(member)
    }
    described["fields"] += [name for name in members if name not in described["methods"]]
    return described


def commands():
    """For each command, its arguments in order and every spelling of its flags."""
    root = typer.main.get_command(resolve(f"{PACKAGE}.cli.main:app"))
    return {
        name: {
            "arguments": [one.required for one in command.params if is_argument(one)],
            "flags": {
                flag: {"switch": one.is_flag, "required": one.required}
                for one in command.params
                if not is_argument(one)
                for flag in (*one.opts, *one.secondary_opts)
            },
        }
        for name, command in {"": root, **root.commands}.items()
    }


def is_argument(parameter):
    return parameter.param_type_name == "argument"


if __name__ == "__main__":
    names = {path: describe(resolve(path)) for path in public_paths()}
    lines = ",\n".join(f"{json.dumps(path)}: {json.dumps(one)}" for path, one in names.items())
    print(f'{{"names": {{\n{lines}\n}},\n"commands": {json.dumps(commands())}}}')
