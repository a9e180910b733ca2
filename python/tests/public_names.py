"""Describes the installed package's public names. As a script, prints them for `released/`."""

import ast
import importlib
import inspect
import json
import pkgutil
import textwrap
import typing
from collections.abc import Iterator
from inspect import Parameter
from typing import Any

import gpushuffle
from gpushuffle import _native

Description = dict[str, Any]
NATIVE_CLASSES = set(filter(inspect.isclass, vars(_native).values()))


def public_names() -> dict[str, Description]:
    """What each public module exports, and the members of the classes among that."""
    children = [each.name for each in pkgutil.iter_modules(gpushuffle.__path__)]
    modules = ["gpushuffle", *(f"gpushuffle.{name}" for name in children if name[0] != "_")]
    names: dict[str, Description] = {}
    for module in map(importlib.import_module, modules):
        for name in module.__all__:
            names |= describe(f"{module.__name__}.{name}", getattr(module, name))
    return names


def describe(path: str, value: Any) -> Iterator[tuple[str, Description]]:
    if inspect.isfunction(value):
        yield path, {"kind": "function", **signature(value)}
    elif inspect.isclass(value):
        bases = [base.__name__ for base in value.__mro__[1:] if issubclass(base, Exception)]
        yield path, {"kind": "class", "bases": bases}
        for name, description in sorted(dict(members(value)).items()):
            if not name.startswith("_") or name.endswith("__"):
                yield f"{path}.{name}", description
    else:
        yield path, {"kind": "value"}


def members(cls: type) -> Iterator[tuple[str, Description]]:
    """A subclass's members come after those of its bases, which they replace."""
    for base in reversed(cls.__mro__):
        if not base.__module__.startswith("gpushuffle"):
            continue
        for name in [*inspect.get_annotations(base), *assigned_attributes(base)]:
            yield name, {"kind": "attribute"}
        for name, member in vars(base).items():
            if isinstance(member, staticmethod | classmethod):
                yield name, {"kind": "function", **signature(getattr(cls, name))}
            elif not inspect.isfunction(member):
                if not name.startswith("_"):
                    yield name, {"kind": "attribute"}
            elif name == "__init__":
                # Only the package can construct a class that wraps a native object.
                if not NATIVE_CLASSES & set(member.__annotations__.values()):
                    yield name, {"kind": "method", **signature(member, skip=1)}
            elif not name.startswith("__") or name.startswith(("__arrow", "__dlpack")):
                yield name, {"kind": "method", **signature(member, skip=1)}
            elif name not in ("__setattr__", "__delattr__", "__replace__"):
                yield name, {"kind": "method"}


def assigned_attributes(cls: type) -> Iterator[str]:
    """The attributes that a class's methods set on `self`."""
    for node in ast.walk(ast.parse(textwrap.dedent(inspect.getsource(cls)))):
        match node:
            case ast.Attribute(ast.Name("self"), name, ast.Store()):
                yield name


def signature(function: Any, skip: int = 0) -> Description:
    every = list(inspect.signature(function).parameters.values())[skip:]
    variadic = {Parameter.VAR_POSITIONAL: "*", Parameter.VAR_KEYWORD: "**"}
    named = [each for each in every if each.kind not in variadic]
    return {
        "positional": [each.name for each in named if each.kind != Parameter.KEYWORD_ONLY],
        "keywords": [each.name for each in named if each.kind != Parameter.POSITIONAL_ONLY],
        "variadic": [variadic[each.kind] for each in every if each.kind in variadic],
        "required": [each.name for each in named if each.default is Parameter.empty],
        "defaults": [f"{e.name}={e.default!r}" for e in named if e.default is not Parameter.empty],
        "choices": [f"{e.name}={choice!r}" for e in named for choice in choices(e.annotation)],
    }


def choices(annotation: Any) -> Iterator[object]:
    """The values of every `Literal` in an annotation."""
    for argument in typing.get_args(annotation):
        is_literal = typing.get_origin(annotation) is typing.Literal
        yield from [argument] if is_literal else choices(argument)


if __name__ == "__main__":
    for name, description in public_names().items():
        print(json.dumps({"name": name} | {key: own for key, own in description.items() if own}))
