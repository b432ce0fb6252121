"""The page of the C++ API: the public headers, without their bodies and private parts.

The headers are laid out by clang-format, so a declaration starts and ends with a line.
"""

import re
from collections.abc import Iterator
from pathlib import Path

INCLUDE = Path(__file__).resolve().parents[2] / "include"
INTRODUCTION = """\
# The C++ API

This page is generated from `include/plait/`. It leaves out `plait::detail`, which may change.
A program includes [`<plait/plait.h>`](#plaitplaith), and a plug-in
[`<plait/plugin.h>`](#plaitpluginh). Both link to the CMake target `plait::plait`.
Names are in the namespace `plait`. The Builder also has [a method for each op](op-methods.md).
"""
OPENS_CLASS = re.compile(r"\A( *template .*\n)? *(class|struct) [^;]*\{\Z")


def statements(lines: Iterator[str]) -> Iterator[str]:
    """Each comment line, blank line, directive, label, declaration, and start or end of a class."""
    for line in lines:
        text = line
        is_whole = not line or line.lstrip().startswith(("//", "#", "namespace", "}"))
        while text.endswith("\\") or not (is_whole or is_complete(text)):
            text += "\n" + next(lines)
        yield text


def is_complete(text: str) -> bool:
    code = re.sub(r"//.*", "", text).rstrip()
    is_balanced = code.count("{") == code.count("}") and code.count("(") == code.count(")")
    is_label = code.strip() in ("public:", "protected:", "private:")
    return is_label or bool(OPENS_CLASS.search(code)) or (is_balanced and code[-1] in ";}")


def without_body(declaration: str) -> str:
    if not declaration.endswith("}"):
        return declaration
    depth = 0
    for token in re.finditer(r"[()]|\s+: |\s+\{", declaration):
        depth += {"(": 1, ")": -1}.get(token[0], 0)
        if depth == 0 and token[0] not in "()":
            return declaration[: token.start()] + ";"
    raise ValueError(f"no body in {declaration}")


def skip_class(source: Iterator[str]) -> None:
    """Up to and including the end of the class that is open."""
    for statement in source:
        if OPENS_CLASS.search(statement):
            skip_class(source)
        elif statement.strip() == "};":
            return


def public_part(header: str) -> str:
    header = re.sub(r"namespace detail \{.*?\}  // namespace detail\n", "", header, flags=re.DOTALL)
    header = re.sub(r"( *PLAIT_DESTROYED_OUT_OF_LINE|(//.*\n)?extern template).*\n", "", header)
    source = statements(iter(header.partition("#pragma once\n")[2].splitlines()))
    kept: list[str] = []
    comment: list[str] = []
    for statement in source:
        text = statement.strip()
        is_forward = re.fullmatch(r"(template .*\n)?(class|struct) \w+;", text)
        if text in ("private:", "protected:"):
            skip_class(source)
            kept.append("};")
        elif text.startswith("//"):
            comment.append(statement)
            continue
        elif text.startswith("#define") and comment and comment[0].startswith("///"):
            kept += [*comment, statement.partition("\\")[0].rstrip()]
        elif not (is_forward or text.startswith(("#", "namespace", "}  // namespace"))):
            kept += [*comment, without_body(statement)]
        comment = []
    code = re.sub(r"\n+(\n\};)", r"\1", "\n".join(kept))
    return re.sub(r"\n{3,}", "\n\n", code).strip()


def summary(header: str) -> str:
    lines = header.partition("#pragma once\n")[0].splitlines()
    return "\n".join(line.removeprefix("//").strip() for line in lines)


def page() -> str:
    paths = [*sorted(INCLUDE.glob("plait/*.h")), *sorted(INCLUDE.glob("plait/op/*.h"))]
    paths.remove(INCLUDE / "plait/detail.h")
    headers = {str(path.relative_to(INCLUDE)): path.read_text() for path in paths}
    links = {name: f"[{name}](#{re.sub('[/.]', '', name)})" for name in headers}
    rows, sections = [], []
    for name, header in headers.items():
        code = public_part(header)
        if not code:
            parts = re.findall(r'#include "(.*)"', header)
            sections += [f"## {name}", f"It includes {', '.join(links[part] for part in parts)}."]
        else:
            namespace = re.findall(r"^namespace (plait::\w+)", header, re.MULTILINE)
            remark = f"It is in the namespace `{namespace[0]}`." if namespace else ""
            block = f"<!-- not run: declarations -->\n```cpp\n{code}\n```"
            sections += [f"## {name}", f"{summary(header)}\n{remark}", block]
        declared = ", ".join(f"`{n}`" for n in names_in(code)) or "Other headers, gathered"
        rows.append(f"| {links[name]} | {declared} |")
    table = "\n".join(["| Header | Declares |", "|---|---|", *rows])
    return (
        "\n\n".join(part.strip() for part in [INTRODUCTION, table, *sections] if part.strip())
        + "\n"
    )


def names_in(code: str) -> list[str]:
    """The classes, and the functions outside them."""
    pattern = r"^(?:(?:class|struct|enum class) (\w+)|(?!using|template)[\w#\[][^(\n]* (\w+)\()"
    found = ["".join(groups) for groups in re.findall(pattern, code, re.MULTILINE)]
    return [name for name in dict.fromkeys(found) if name != "to_string"]
