"""plait's own code names ops and attributes by handles, so a misspelling does not compile."""

import re
import subprocess

import pytest

from checkout import BUILD, ROOT

PATTERN = """
#include "op_handles.h"
#include "plait/op/node.h"
using namespace plait;
bool is_last_axis_softmax(const NodeRef& node) {
  const int64_t axis = node.attrs()[attr::axis];
  return node.is(op::Softmax) && axis == -1;
}
"""


def compiler_errors(source):
    folders = [f"-I{folder}" for folder in (ROOT, ROOT / "include", BUILD / "generated")]
    command = ["c++", "-std=c++20", "-fsyntax-only", *folders, "-x", "c++", "-"]
    result = subprocess.run(command, input=source, capture_output=True, text=True)
    return result.stderr if result.returncode else ""


def test_the_right_names_compile():
    assert compiler_errors(PATTERN) == ""


@pytest.mark.parametrize(
    ("right", "wrong", "culprit"),
    [
        ("op::Softmax", "op::SoftMax", "SoftMax"),
        ("attr::axis", "attr::axsi", "axsi"),
        ("attr::axis", "attr::axes", "vector"),  # which is a list
    ],
)
def test_a_wrong_name_or_type_does_not_compile(right, wrong, culprit):
    assert culprit in compiler_errors(PATTERN.replace(right, wrong))


# The public API also takes strings, for users' ops. These are the ways to give it one.
STRING_NAMES = {
    "an op": r'(?:[.>]is|[.>]op|\bdefine|\bOp|registry\(\)\s*\.\w+)\(\s*"[A-Za-z]',
    "a producer": r'producer\((?:[^;"()]|\([^;"()]*\))*"',
    "a comparison with an op": r'\b(?:op\w*(?:\([^()]*\))?(?:->|\.)name|op_name)\(\)\s*[=!]=\s*"',
    "the ops of a pattern": r'\{"[a-z0-9-]+",\s*\{[^{}]*"[A-Za-z.]*[A-Z]',
    "an attribute": r'attrs_?(?:\(\))?\s*\.\w+\(\s*"|\.set\(\s*"|body_of\([^;"]*"',
    "a list of attributes": r'(?:Attributes[ \w=(]*|\.op\([^;]*)\{\s*\{"',
}


# formats/ reads names that only old opsets have, and extensions/ is written as a user would.
@pytest.mark.parametrize(
    "folder", ["builder", "ops", "autodiff", "patterns", "runtime", "training", "checkers"]
)
def test_no_op_or_attribute_is_named_by_a_string(folder):
    files = [path for path in (ROOT / folder).rglob("*") if path.suffix in (".h", ".cpp")]
    assert files
    offences = [
        f"{path.relative_to(ROOT)} names {what}: {match[0]}"
        for path in files
        for what, form in STRING_NAMES.items()
        for match in re.finditer(form, re.sub(r"//.*", "", path.read_text()))
    ]
    assert offences == []


@pytest.mark.parametrize(
    "code",
    [
        'node.is("Relu")',
        'b.op("Relu", {x})',
        'r.define("Relu")',
        'b.sole_producer(node.input(0), "Relu")',
        'node.op->name() != "Relu"',
        'set.push_back({"fold-pad", {op::Pad, "Conv"}, fold_pad});',
        'c.attrs().has("axis")',
        'b.op(op::Softmax, {x}, {{"axis", 1}});',
    ],
)
def test_each_use_of_a_string_is_found(code):
    assert any(re.search(form, code) for form in STRING_NAMES.values())
