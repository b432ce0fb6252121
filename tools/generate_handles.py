"""Write a header of op and attribute handles for each table of signatures (see ir/handles.h).

Usage: generate_handles.py SOURCE_ROOT OUTPUT_FOLDER TABLE..., with ops/signatures.txt first.
Each further table gets a header of its own, so a change to it recompiles only its folder.
"""

import sys
from pathlib import Path

from signature_table import BARE_DOMAINS, Op, read_table, write_if_changed

NOTICE = "// Generated from the tables of signatures. Do not edit."
VALUE_TYPES = {
    "int": "int64_t",
    "bool": "bool",
    "float": "double",
    "string": "std::string",
    "dtype": "DType",
    "ints": "Ints",
    "floats": "Floats",
    "strings": "Strings",
    "tensor": "Tensor",
    "dims": "Dims",
    "type": "Type",
    "graph": "Graph",
}


def op_handle(op: Op) -> str:
    if op.private:
        line = f'constexpr PrivateOp {op.name}{{OpHandle("{op.full_name}"), "{op.signature}"}};'
    else:
        line = f'constexpr OpHandle {op.name}{{"{op.full_name}"}};'
    if op.domain in BARE_DOMAINS:
        return line
    return f"namespace {op.domain.rpartition('.')[2]} {{ {line} }}"


def attribute_handles(ops: list[Op], first_kinds: dict[str, str]) -> dict[str, str]:
    """Declarations by identifier. A name's first kind has it plain; others add theirs to it."""
    handles: dict[str, str] = {}
    for attribute in (attribute for op in ops for attribute in op.attributes):
        name, kind = attribute.name, str(attribute.kind)
        identifier = name if first_kinds.setdefault(name, kind) == kind else f"{name}_{kind}"
        line = f'constexpr AttributeHandle<{VALUE_TYPES[kind]}> {identifier}{{"{name}"}};'
        assert handles.setdefault(identifier, line) == line, f"two attributes are {identifier}"
    return handles


def guarded(identifier: str, declaration: str) -> str:
    """Two folders' tables may both bring an attribute, and a file may include both headers."""
    macro = f"PLAIT_ATTR_{identifier}"
    return f"#ifndef {macro}\n#define {macro}\n{declaration}\n#endif"


def header(include: str, ops: list[Op], attributes: list[str]) -> list[str]:
    lines = [NOTICE, "#pragma once", f'#include "{include}"']
    lines += ["namespace plait::op {", *map(op_handle, ops), "}"]
    return [*lines, "namespace plait::attr {", *attributes, "}"]


def main(root: Path, out: Path, main_table: Path, *other_tables: Path) -> None:
    groups: dict[str, str] = {}
    first_kinds: dict[str, str] = {}
    ops = read_table(main_table, groups)
    common = attribute_handles(ops, first_kinds)
    write_if_changed(out / "op_handles.h", header("ir/handles.h", ops, [*common.values()]))
    rows = [f'{{"{op.domain}", "{op.signature}"}},' for op in ops if not op.private]
    write_if_changed(out / "op_signatures.inc", [NOTICE, *rows])
    for table in other_tables:
        ops = read_table(table, groups)
        assert all(op.private for op in ops), f"only {main_table} may have registered ops"
        handles = attribute_handles(ops, first_kinds)
        added = [guarded(name, line) for name, line in handles.items() if name not in common]
        path = out / table.parent.relative_to(root) / "op_handles.h"
        write_if_changed(path, header("ir/op_definition.h", ops, added))


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
