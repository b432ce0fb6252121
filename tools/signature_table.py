"""Read a table of op signatures. ops/signatures.txt describes the format."""

import re
from dataclasses import dataclass
from pathlib import Path

SIGNATURE = re.compile(r"(\w+)(?:<.*>)?\((.*?)(?:; ?(.*))?\) -> (.*?)(?: as (\w+))?")
PARAMETER = re.compile(r"(\w+)(?:\[.*\])?(?:: (\w+))?(\?)?(\.\.\.)?(?: = (.*))?")
# The names of their ops have no prefix.
BARE_DOMAINS = ("ai.onnx", "plait")


@dataclass
class Parameter:
    """An input, output or attribute. Only an attribute has a kind."""

    text: str
    name: str
    kind: str | None
    optional: bool
    variadic: bool
    default: str | None

    @property
    def identifier(self) -> str:
        return snake_case(self.name)


@dataclass
class Op:
    domain: str
    private: bool
    name: str
    #: As the library parses it, with the domain's prefix.
    signature: str
    method: str
    doc: list[str]
    positional: list[Parameter]
    options: list[Parameter]
    outputs: list[Parameter]

    @property
    def full_name(self) -> str:
        return prefix_of(self.domain) + self.name

    @property
    def inputs(self) -> list[Parameter]:
        return [p for p in self.positional if not p.kind]

    @property
    def attributes(self) -> list[Parameter]:
        return [p for p in self.positional + self.options if p.kind]

    @property
    def has_optional(self) -> bool:
        return any(p.optional for p in self.positional)

    @property
    def result_count(self) -> int | None:
        """How many values the method returns, if that is fixed."""
        if self.outputs[-1].variadic:
            return None
        return sum(not output.optional for output in self.outputs)


def snake_case(name: str) -> str:
    return re.sub(r"(?<=[a-z0-9])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])", "_", name).lower()


def prefix_of(domain: str) -> str:
    return "" if domain in BARE_DOMAINS else f"{domain}."


def parse_parameters(text: str | None) -> list[Parameter]:
    parameters = []
    for item in re.split(r", (?![^\[]*\])", text) if text else []:
        match = PARAMETER.fullmatch(item)
        assert match, f"bad parameter: {item}"
        name, kind, optional, variadic, default = match.groups()
        parameters.append(Parameter(item, name, kind, bool(optional), bool(variadic), default))
    return parameters


def parse_op(line: str, domain: str, private: bool, doc: list[str]) -> Op:
    match = SIGNATURE.fullmatch(line)
    assert match, f"bad signature: {line}"
    name, positional, options, outputs, method = match.groups()
    signature = prefix_of(domain) + line.split(" as ")[0]
    groups = map(parse_parameters, (positional, options, outputs))
    return Op(domain, private, name, signature, method or snake_case(name), doc, *groups)


def read_table(path: Path, groups: dict[str, str]) -> list[Op]:
    """`groups` has what each `*name` stands for, and gains those of this table."""
    ops: list[Op] = []
    doc: list[str] = []
    domain, private = "", False
    for text in path.read_text().replace("\n    ", " ").splitlines():
        if text.startswith("## "):
            doc.append(text.removeprefix("## "))
        elif text.startswith("domain "):
            domain, private = text.split()[1], text.endswith(" private")
        elif text and not text.startswith("#"):
            line = re.sub(r"\*([\w.]+)", lambda name: groups[name[1]], text)
            if group := re.fullmatch(r"(\w+) = (.*)", line):
                groups[group[1]] = group[2]
            else:
                ops.append(parse_op(line, domain, private, doc))
                groups[ops[-1].full_name] = ", ".join(p.text for p in ops[-1].attributes)
                doc = []
    return ops


def write_if_changed(path: Path, parts: list[str]) -> None:
    """An untouched file spares the build everything that includes it."""
    text = "\n".join(parts) + "\n"
    if not path.exists() or path.read_text() != text:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
