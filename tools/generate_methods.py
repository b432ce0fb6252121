"""Write the Builder's typed methods, for C++ and Python, from ops/signatures.txt."""

import sys
from pathlib import Path

from signature_table import Op, Parameter, read_table, write_if_changed

NOTICE = "Generated from ops/signatures.txt. Do not edit."

# An attribute's kind -> its C++ type and its Python type.
ATTRIBUTE_TYPES = {
    "int": ("int64_t", "int"),
    "bool": ("bool", "bool"),
    "float": ("double", "float"),
    "string": ("std::string", "str"),
    "dtype": ("DType", "DTypeLike"),
    "ints": ("Ints", "Sequence[int]"),
    "floats": ("Floats", "Sequence[float]"),
    "strings": ("Strings", "Sequence[str]"),
    "tensor": ("Tensor", "ArrayLike"),
    "type": ("Type", "Type"),
    "graph": ("Builder", "Builder"),
}
LIST_KINDS = ("ints", "floats", "strings")


def cpp_type(attribute: Parameter) -> str:
    assert attribute.kind
    base = ATTRIBUTE_TYPES[attribute.kind][0]
    # An empty list stands for an unset one, so that {.axes = {0}} keeps its plain meaning.
    if attribute.optional and attribute.kind not in LIST_KINDS:
        return f"std::optional<{base}>"
    return base


def cpp_default(attribute: Parameter) -> str:
    if attribute.default is None:
        return "{}"
    if attribute.kind == "string":
        return f'"{attribute.default}"'
    if attribute.kind == "dtype":
        return f"DType::{attribute.default.capitalize()}"
    if attribute.kind in LIST_KINDS:
        return "{" + attribute.default.strip("[]") + "}"
    return attribute.default.replace("inf", "std::numeric_limits<double>::infinity()")


def cpp_options(op: Op) -> str:
    fields = [f"  {cpp_type(p)} {p.identifier} = {cpp_default(p)};" for p in op.options]
    return "\n".join([f"struct {op.name}Options {{", *fields, "};"])


def cpp_signature(op: Op, scope: str = "") -> str:
    """The declaration, or with a scope the head of the definition."""
    parameters: list[str] = []
    may_default = not scope
    for p in reversed(op.positional):
        may_default &= p.optional or p.default is not None or (p.variadic and op.has_optional)
        kind = cpp_type(p) if p.kind else "Operands" if p.variadic else "Operand"
        default = f" = {cpp_default(p)}" if may_default else ""
        parameters.insert(0, f"const {kind}& {p.identifier}{default}")
    if op.options:
        parameters.append(f"const {op.name}Options& options{'' if scope else ' = {}'}")
    results = {None: "Results", 1: "Value"}
    result = results.get(op.result_count, f"std::array<Value, {op.result_count}>")
    return f"{result} {scope}{op.method}({', '.join(parameters)})"


def cpp_definition(op: Op) -> str:
    fixed = ", ".join(p.identifier for p in op.inputs if not p.variadic)
    lines = [f"{cpp_signature(op, 'Builder::')} {{", f'  OpRequest request("{op.name}");']
    lines += [f"  request.inputs({{{fixed}}});"] if fixed else []
    lines += [f"  request.inputs({p.identifier});" for p in op.inputs if p.variadic]
    for p in op.attributes:
        value = f"options.{p.identifier}" if p in op.options else p.identifier
        setter = "set_unless_empty" if p.optional and p.kind in LIST_KINDS else "set"
        lines.append(f'  request.{setter}("{p.name}", {value});')
    if op.result_count in (None, 1):
        lines.append("  return request.submit(*this);")
    else:
        items = ", ".join(f"results[{i}]" for i in range(op.result_count or 0))
        lines += ["  const Results results = request.submit(*this);", f"  return {{{items}}};"]
    return "\n".join([*lines, "}"])


def python_default(p: Parameter) -> str:
    if p.default is None:
        return "None"
    if p.kind in ("string", "dtype"):
        return f'"{p.default}"'
    if p.kind in LIST_KINDS:
        return f"({p.default.strip('[]')},)"
    return p.default.capitalize() if p.kind == "bool" else p.default


def python_parameter(p: Parameter, after_optional: bool = False) -> str:
    if p.variadic:
        return f"{p.identifier}: Sequence[Operand]{' = ()' if after_optional else ''}"
    kind = ATTRIBUTE_TYPES[p.kind][1] if p.kind else "Operand"
    if p.optional:
        return f"{p.identifier}: {kind} | None = None"
    return f"{p.identifier}: {kind}" + (f" = {python_default(p)}" if p.default else "")


def python_method(op: Op) -> str:
    parameters = ["self", *(python_parameter(p, op.has_optional) for p in op.positional)]
    parameters += ["*", *map(python_parameter, op.options)] if op.options else []
    inputs = ", ".join(("*" if p.variadic else "") + p.identifier for p in op.inputs)
    attributes = ", ".join(f'"{p.name}": {p.identifier}' for p in op.attributes)
    call = f'self._add("{op.name}", [{inputs}], {{{attributes}}})'
    if op.result_count is None:
        result, body = "list[Value]", [f"return {call}"]
    elif op.result_count == 1:
        result, body = "Value", [f"return {call}[0]"]
    else:
        names = ", ".join(output.identifier for output in op.outputs)
        result = f"tuple[{', '.join(['Value'] * op.result_count)}]"
        body = [f"{names} = {call}", f"return {names}"]
    doc = "\n        ".join(op.doc)
    head = f"    def {op.method}({', '.join(parameters)}) -> {result}:"
    return "\n        ".join([head, f'"""{doc} """', *body])


PYTHON_HEAD = f'''"""{NOTICE}"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from math import inf
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from numpy.typing import ArrayLike, DTypeLike

    from plait._builder import Builder, Operand, Type, Value


class OpMethods(ABC):
    """A typed method for each op."""

    @abstractmethod
    def _add(
        self, op: str, inputs: Sequence[Operand | None], attributes: Mapping[str, Any]
    ) -> list[Value]:
        """Add a node. An input or attribute that is None is left out."""
'''


def main(table: Path, out: Path) -> None:
    ops = [op for op in read_table(table, {}) if op.doc]
    notice = f"// {NOTICE}"
    options = [cpp_options(op) for op in ops if op.options]
    includes = ["#include <limits>", '#include "plait/attributes.h"']
    write_if_changed(
        out / "plait/op_options.h",
        [notice, "#pragma once", *includes, "namespace plait {", *options, "}"],
    )
    declarations = ["".join(f"/// {d}\n" for d in op.doc) + f"{cpp_signature(op)};" for op in ops]
    write_if_changed(out / "plait/op_methods.inc", [notice, *declarations])
    write_if_changed(
        out / "op_methods.cpp",
        [notice, '#include "builder/op_request.h"', "namespace plait {"]
        + [*map(cpp_definition, ops), "}"],
    )
    write_if_changed(out / "_op_methods.py", [PYTHON_HEAD, "\n\n".join(map(python_method, ops))])


if __name__ == "__main__":
    main(Path(sys.argv[1]), Path(sys.argv[2]))
