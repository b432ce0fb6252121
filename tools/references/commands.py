"""The page of the commands, from what their --help prints."""

import os
import re
import subprocess

PROGRAMS = ["plait", "plait-bpe", "plait-chat"]
INTRODUCTION = """\
# The commands' options

This page is generated from each `--help`. The guides are [the `plait` command](../command.md),
[the tokenizer](../tokenizer.md) and [language models](../language-models.md).
"""


def help_of(command: str) -> str:
    environment = {**os.environ, "COLUMNS": "100"}
    printed = subprocess.check_output([*command.split(), "--help"], text=True, env=environment)
    text = "\n".join(line.rstrip() for line in printed.splitlines())
    return re.sub(r"\n{3,}", "\n\n", text).strip()


def helps() -> dict[str, str]:
    """For each program, and each of its subcommands."""
    found = {}
    for program in PROGRAMS:
        found[program] = help_of(program)
        for name in re.findall(r"^ {2,4}([a-z]+)(?:  +[A-Za-z]|$)", found[program], re.MULTILINE):
            found[f"{program} {name}"] = help_of(f"{program} {name}")
    return found


def page() -> str:
    sections = [f"## {command}\n\n```text\n{text}\n```\n" for command, text in helps().items()]
    return "\n".join([INTRODUCTION, *sections])
