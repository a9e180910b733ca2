"""Prints Rust code that compiles only while a release's documented API is still there.

Usage: record_rust.py FOLDER, where FOLDER holds rustdoc's JSON for that release.

Each line uses one item as a caller would, by its public path. CI only compiles those lines, so a
change to rustdoc's unstable JSON format matters only when the next release is recorded.
"""

import itertools
import json
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

Json = Any

# capi/abi guards the C interface, and the other two promise nothing.
SKIPPED_CRATES = {"gpushuffle_capi", "gpushuffle_nccl_sys", "gpushuffle_testing"}
UNSTABLE_TRAITS = {"Freeze", "StructuralPartialEq", "TrivialClone", "UnsafeUnpin"}
PRELUDE = {
    *("AsRef", "Box", "Clone", "Copy", "Default", "Drop", "Eq", "Fn", "FnMut", "FnOnce", "From"),
    *("Into", "IntoIterator", "Iterator", "Option", "Ord", "PartialEq", "PartialOrd", "Send"),
    *("Sized", "String", "Sync", "TryFrom", "Unpin", "Vec"),
}
# The tests reach these crates through `gpushuffle`, which exports each of them whole.
HEADER = """\
// Written by record_rust.py from a release. If a line stops compiling, a released item is missing
// or has changed: mend the item, and leave this file as it is.
#![allow(warnings, unsafe_op_in_unsafe_fn, clippy::all, clippy::undocumented_unsafe_blocks)]
use gpushuffle::{comm as gpushuffle_comm, memory as gpushuffle_memory, partition as gpushuffle_partition};
use std::{fmt::{Debug, Display}, hash::Hash, panic::{RefUnwindSafe, UnwindSafe}};"""
IMPORTED = {"Debug", "Display", "Hash", "RefUnwindSafe", "UnwindSafe"}

NUMBERS = itertools.count()


class NotPublicError(Exception):
    """Callers cannot name this type or trait."""


def variant_of(value: Json) -> tuple[str, Json]:
    """Splits one of rustdoc's enums into its tag and its content."""
    return (value, None) if isinstance(value, str) else next(iter(value.items()))


def angled(words: list[str]) -> str:
    return f"<{', '.join(words)}>" if words else ""


class Crate:
    """One crate's JSON, and how to write its types as Rust."""

    def __init__(self, file: Path, public_paths: dict[str, str]) -> None:
        self.json = json.loads(file.read_text())
        self.public_paths = public_paths
        """The public path of every crate's items, by the path where they are defined."""
        self.self_type = "Self"
        self.elided = "'_"

    def item(self, id: int) -> Json:
        return self.json["index"].get(str(id))

    def defined_at(self, id: int) -> str:
        if str(id) not in self.json["paths"]:
            raise NotPublicError
        return "::".join(self.json["paths"][str(id)]["path"])

    def exports(self, module: Json = None, prefix: str = "") -> Iterator[tuple[str, int]]:
        """Every public path, with the id of its item."""
        module = module or self.item(self.json["root"])
        prefix = prefix or module["name"]
        for child in map(self.item, module["inner"]["module"]["items"]):
            use = child["inner"].get("use")
            assert not (use and use["is_glob"]), "glob exports are not handled"
            name, id = (use["name"], use["id"]) if use else (child["name"], child["id"])
            yield f"{prefix}::{name}", id
            if self.item(id) and "module" in self.item(id)["inner"]:
                yield from self.exports(self.item(id), f"{prefix}::{name}")

    def name(self, id: int) -> str:
        defined_at = self.defined_at(id)
        crate, *modules, name = defined_at.split("::")
        if crate.startswith("gpushuffle"):
            if defined_at not in self.public_paths:
                raise NotPublicError(defined_at)
            return self.public_paths[defined_at]
        if crate in ("core", "alloc", "std"):
            return name if name in PRELUDE | IMPORTED else f"std::{modules[0]}::{name}"
        if name.startswith("FFI_"):
            return f"arrow_array::{'ffi_stream' if name.endswith('Stream') else 'ffi'}::{name}"
        return f"{crate.removesuffix('_core')}::{name}"

    def path(self, path: Json, constraints: tuple[str, ...] = ()) -> str:
        name = self.name(path["id"])
        kind, arguments = variant_of(path["args"] or "none")
        if kind == "parenthesized":
            # Elided lifetimes in `Fn(&A) -> &B` belong to the closure.
            outer, self.elided = self.elided, "'_"
            inputs = ", ".join(map(self.type, arguments["inputs"]))
            text = f"{name}({inputs}){self.output(arguments)}"
            self.elided = outer
            return text
        words = []
        if arguments:
            for kind, argument in map(variant_of, arguments["args"]):
                words.append(self.lifetime(argument) if kind == "lifetime" else self.type(argument))
            for constraint in arguments["constraints"]:
                kind, to = variant_of(constraint["binding"])
                to = f" = {self.type(to['type'])}" if kind == "equality" else f": {self.bounds(to)}"
                words.append(constraint["name"] + to)
        return name + angled([*words, *constraints])

    def lifetime(self, name: str | None) -> str:
        return self.elided if name in (None, "'_") else str(name)

    def output(self, signature: Json) -> str:
        return f" -> {self.type(signature['output'])}" if signature["output"] else ""

    def type(self, type: Json) -> str:
        match variant_of(type):
            case "resolved_path", path:
                return self.path(path)
            case "generic", "Self":
                return self.self_type
            case (("generic" | "primitive"), name):
                return "!" if name == "never" else str(name)
            case "tuple", types:
                return f"({', '.join(map(self.type, types))}{',' * (len(types) == 1)})"
            case "slice", element:
                return f"[{self.type(element)}]"
            case "array", array:
                return f"[{self.type(array['type'])}; {array['len']}]"
            case "impl_trait", bounds:
                return f"impl {self.bounds(bounds)}"
            case "dyn_trait", dyn:
                words = [self.path(each["trait"]) for each in dyn["traits"]]
                words += [self.lifetime(dyn["lifetime"])] if dyn["lifetime"] else []
                return f"dyn {' + '.join(words)}"
            case "raw_pointer", to:
                return f"*{'mut' if to['is_mutable'] else 'const'} {self.type(to['type'])}"
            case "borrowed_ref", to:
                lifetime = f"{self.lifetime(to['lifetime'])} ".removeprefix("'_ ")
                target = self.type(to["type"])
                target = f"({target})" if " + " in target else target
                return f"&{lifetime}{'mut ' * to['is_mutable']}{target}"
            case "qualified_path", path:
                return f"{self.type(path['self_type'])}::{path['name']}"
            case "function_pointer", pointer:
                header, signature = pointer["header"], pointer["sig"]
                inputs = ", ".join(self.type(type) for _, type in signature["inputs"])
                abi = "" if header["abi"] == "Rust" else 'extern "C" '
                return f"{'unsafe ' * header['is_unsafe']}{abi}fn({inputs}){self.output(signature)}"
        raise NotImplementedError(type)

    def bounds(self, bounds: Json) -> str:
        words = []
        for kind, bound in map(variant_of, bounds):
            if kind == "trait_bound":
                words.append("?" * (bound["modifier"] == "maybe") + self.path(bound["trait"]))
            elif kind == "outlives":
                words.append(self.lifetime(bound))
            else:
                words.append(f"use<{', '.join(self.lifetime(variant_of(b)[1]) for b in bound)}>")
        return " + ".join(words)

    def generics(self, generics: Json) -> tuple[list[str], list[str]]:
        """The names of the parameters, and all their bounds as `where` clauses."""
        names, clauses = [], []
        for parameter in generics["params"]:
            kind, detail = variant_of(parameter["kind"])
            if kind == "type" and detail["is_synthetic"]:
                continue
            names.append(parameter["name"])
            if kind == "type" and detail["bounds"]:
                clauses.append(f"{parameter['name']}: {self.bounds(detail['bounds'])}")
        for predicate in generics["where_predicates"]:
            bound = predicate["bound_predicate"]
            clauses.append(f"{self.type(bound['type'])}: {self.bounds(bound['bounds'])}")
        return names, clauses


def header(name: str, names: list[str], signature: str, clauses: list[str]) -> str:
    lifetimes_first = sorted(names, key=lambda name: not name.startswith("'"))
    where = f" where {', '.join(clauses)}" if clauses else ""
    return f"{name}{angled(lifetimes_first)}{signature}{where}"


def check(signature: str, body: str, generics: tuple[list[str], list[str]] = ([], [])) -> str:
    """A function that is never called, and is there to be type-checked."""
    return f"{header(f'fn _{next(NUMBERS)}', generics[0], signature, generics[1])} {{ {body} }}"


def types_among(names: list[str]) -> list[str]:
    return [name for name in names if not name.startswith("'")]


def call(crate: Crate, path: str, function: Json, outer: tuple[list[str], list[str]]) -> str:
    """Calls a function from one that has its released signature."""
    names, clauses = crate.generics(function["generics"])
    explicit = f"::{angled(types_among(names))}" if types_among(names) else ""
    inputs = function["sig"]["inputs"]
    types = [crate.type(type) for _, type in inputs]
    # Outside an `impl`, a result that borrows from `self` has to say so.
    if inputs and inputs[0][0] == "self" and types[0].startswith("&") and types[0][1] != "'":
        crate.elided = "'s"
    output = crate.output(function["sig"])
    if "'s" in output.replace("'static", "") or (crate.elided == "'s" and "use<" in output):
        names, types[0] = ["'s", *names], f"&'s {types[0][1:]}"
    crate.elided = "'_"
    arguments = "abcdefghijklmnop"[: len(types)]
    signature = ", ".join(f"{name}: {type}" for name, type in zip(arguments, types, strict=True))
    qualifiers = [word for word in ("const", "unsafe") if function["header"][f"is_{word}"]]
    body = f"{path}{explicit}({', '.join(arguments)})"
    generics = outer[0] + names, outer[1] + clauses
    return " ".join([*qualifiers, check(f"({signature}){output}", body, generics)])


def implements(type: str, bounds: str, generics: tuple[list[str], list[str]]) -> str:
    names, clauses = generics
    inner = header("fn is", [*names, "X"], "()", [*clauses, f"X: ?Sized + {bounds}"])
    return check("()", f"{inner} {{}} is::{angled([*types_among(names), type])}()", generics)


def fields_of(crate: Crate, kind: Json) -> tuple[list[tuple[str, str]], bool]:
    """The public fields of a struct or a variant with their types, and whether that is all."""
    match variant_of(kind):
        case "tuple", ids:
            is_all = None not in ids
        case _, None:
            ids, is_all = [], True
        case _, named:
            ids, is_all = named["fields"], not named["has_stripped_fields"]
    fields = [crate.item(id) for id in ids if id is not None]
    return [(own["name"], crate.type(own["inner"]["struct_field"])) for own in fields], is_all


def fields(crate: Crate, path: str, item: Json, generics: Json) -> Iterator[str]:
    """Reads each field of a struct or a variant, and builds it if callers can."""
    kind, inner = variant_of(item["inner"])
    type = crate.self_type
    public, is_all = fields_of(crate, inner["kind"])
    if is_all and "non_exhaustive" not in item["attrs"]:
        values = [f"f{name}" if name.isdigit() else name for name, _ in public]
        signature = ", ".join(f"{v}: {own}" for v, (_, own) in zip(values, public, strict=True))
        match variant_of(inner["kind"]):
            case "tuple", _:
                value = f"{path}({', '.join(values)})"
            case _, None:
                value = path
            case _:
                value = f"{path} {{ {', '.join(values)} }}"
        yield check(f"({signature}) -> {type}", value, generics)
    else:
        for name, field in public:
            body = f"if let {path} {{ {name}: b, .. }} = a {{ let _: *const {field} = b; }}"
            yield check(f"(a: &{type})", body, generics)
        if kind == "variant" and not public:
            yield check(f"(a: &{type})", f"if let {path} {{ .. }} = a {{}}", generics)


def enum(crate: Crate, path: str, item: Json, generics: Json) -> Iterator[str]:
    inner = item["inner"]["enum"]
    variants = [crate.item(id) for id in inner["variants"]]
    for variant in variants:
        yield from fields(crate, f"{path}::{variant['name']}", variant, generics)
    if "non_exhaustive" not in item["attrs"] and not inner["has_stripped_variants"]:
        arms = " | ".join(f"{path}::{variant['name']} {{ .. }}" for variant in variants)
        yield check(f"(a: {crate.self_type})", f"match a {{ {arms} => {{}} }}", generics)


def trait(crate: Crate, path: str, inner: Json) -> Iterator[str]:
    """Calls a trait's methods, and implements it: with only the required ones, and with all."""
    assert not inner["generics"]["params"], "generic traits are not handled"
    methods = [crate.item(id) for id in inner["items"]]
    crate.self_type = "S"
    for method in methods:
        outer = ["S"], [f"S: {'?Sized + ' * inner['is_dyn_compatible']}{path}"]
        yield call(crate, f"<S as {path}>::{method['name']}", method["inner"]["function"], outer)
    try:
        supertraits = crate.bounds(inner["bounds"])
    except NotPublicError:
        return  # The trait is sealed.
    if inner["is_dyn_compatible"]:
        yield check(f"(a: &dyn {path})", "")
    if supertraits:
        yield implements("S", supertraits, (["S"], [f"S: {path}"]))
    crate.self_type = "Self"
    required = [method for method in methods if not method["inner"]["function"]["has_body"]]
    for chosen in [required] if required == methods else [required, methods]:
        bodies = []
        for method in chosen:
            function = method["inner"]["function"]
            names, clauses = crate.generics(function["generics"])
            inputs = ", ".join(f"{n}: {crate.type(type)}" for n, type in function["sig"]["inputs"])
            name = f"{'unsafe ' * function['header']['is_unsafe']}fn {method['name']}"
            signature = f"({inputs}){crate.output(function['sig'])}"
            bodies.append(f"\n    {header(name, names, signature, clauses)} {{ todo!() }}")
        start = f"{'unsafe ' * inner['is_unsafe']}impl<T> {path} for S<T> where Self: {supertraits}"
        yield check("()", f"struct S<T>(T); {start} {{{''.join(bodies)}\n}}")


def export(crate: Crate, path: str, id: int) -> Iterator[str]:
    """Checks one public path, apart from the `impl` blocks of its item."""
    item = crate.item(id)
    if item is None or crate.public_paths[crate.defined_at(id)] != path:
        summary = crate.json["paths"][str(id)]
        if summary["kind"] in ("struct", "enum"):
            yield check(f"(a: {path}) -> {crate.name(id)}", "a")
        else:
            yield f"use {path} as _;"
        return
    kind, inner = variant_of(item["inner"])
    if kind in ("struct", "enum", "type_alias"):
        generics = crate.generics(inner["generics"])
        crate.self_type = path + angled(generics[0])
    if kind == "struct":
        yield from fields(crate, path, item, generics)
    elif kind == "enum":
        yield from enum(crate, path, item, generics)
    elif kind == "type_alias":
        yield check(f"(a: {crate.self_type}) -> {crate.type(inner['type'])}", "a", generics)
    elif kind == "trait":
        yield from trait(crate, path, inner)
    elif kind == "function":
        yield call(crate, path, inner, ([], []))
    elif kind == "constant":
        yield f"const _: {crate.type(inner['type'])} = {path};"
    elif kind != "module":
        raise NotImplementedError(kind)


def impls(crate: Crate) -> Iterator[str]:
    """Calls every inherent method, and checks every trait that a type has, auto traits too."""
    traits: dict[tuple[str, tuple[str, ...], tuple[str, ...]], list[str]] = {}
    for _, item in sorted(crate.json["index"].items(), key=lambda pair: int(pair[0])):
        block = item["inner"].get("impl")
        if not block or item["crate_id"] != 0 or block["blanket_impl"] or block["is_negative"]:
            continue
        members = [crate.item(id) for id in block["items"]]
        try:
            crate.elided = "'static"
            type = crate.self_type = crate.type(block["for"])
            names, clauses = crate.generics(block["generics"])
            if block["is_synthetic"]:
                # An auto trait's `impl` leaves out the bounds that the type itself needs.
                _, definition = variant_of(crate.item(block["for"]["resolved_path"]["id"])["inner"])
                clauses += crate.generics(definition["generics"])[1]
            if block["trait"]:
                if crate.defined_at(block["trait"]["id"]).split("::")[-1] not in UNSTABLE_TRAITS:
                    associated = tuple(
                        f"{own['name']} = {crate.type(own['inner']['assoc_type']['type'])}"
                        for own in members
                        if "assoc_type" in own["inner"]
                    )
                    bound = crate.path(block["trait"], associated)
                    if bound != "Drop":
                        traits.setdefault((type, tuple(names), tuple(clauses)), []).append(bound)
                continue
        except NotPublicError:
            continue
        if "'static" in type:
            type = crate.self_type = type.replace("'static", "'t")
            names = ["'t", *names]
        owner = f"<{type}>" if "<" in type else type
        for member in members:
            crate.elided = "'_"
            kind, inner = variant_of(member["inner"])
            if kind == "function":
                yield call(crate, f"{owner}::{member['name']}", inner, (names, clauses))
            else:
                yield f"const _: {crate.type(inner['type'])} = {owner}::{member['name']};"
    crate.elided = "'_"
    for (type, parameters, where), bounds in sorted(traits.items()):
        yield implements(type, " + ".join(bounds), (list(parameters), list(where)))


def main() -> None:
    files = sorted(Path(sys.argv[1]).glob("gpushuffle*.json"))
    public_paths: dict[str, str] = {}
    crates = [Crate(file, public_paths) for file in files if file.stem not in SKIPPED_CRATES]
    for crate in crates:
        for path, id in crate.exports():
            if crate.item(id):
                public_paths.setdefault(crate.defined_at(id), path)
    print(HEADER)
    for crate in crates:
        for path, id in crate.exports():
            for line in export(crate, path, id):
                print(line)
        for line in impls(crate):
            print(line)


if __name__ == "__main__":
    main()
