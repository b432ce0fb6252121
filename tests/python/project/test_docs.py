"""Runs every example in README.md and docs/, and checks the links and the generated pages.

A page's python, sh and cpp blocks run in order in one scratch folder, which starts with the files
that prepare() writes. Its Python blocks share a namespace. A cpp block without main() is wrapped in
one. An `output` block must equal what the block before it printed. A comment of the form
<!-- not run: reason --> on the line before a block skips it.
"""

import contextlib
import io
import re
import sys
from pathlib import Path

import numpy as np
import pytest

import plait
from checkout import BUILD, ROOT, output_of
from language_models import Llama, as_genai_builds_it, write_folder
from plait import _core

PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md")])
BLOCK = re.compile(r"^(<!-- not run: .+? -->\n)?```(\w*)\n((?s:.*?))^```$", re.MULTILINE)
# These would fetch the checkout that is under test, or start this very test again.
OUTSIDE_A_TEST = re.compile(r"^(\./dev (test|lint)|git clone)\b.*$", re.MULTILINE)


def prepare(folder):
    rng = np.random.default_rng(0)
    b = plait.Builder()

    def layer(x, number, outputs):
        weights = rng.normal(0, x.shape[1] ** -0.5, (x.shape[1], outputs)).astype(np.float32)
        bias = np.zeros(outputs, np.float32)
        return x @ b.weight(f"w{number}", weights) + b.weight(f"b{number}", bias)

    hidden = b.name("hidden", b.relu(layer(b.input("x", "float32", ["batch", 784]), 1, 32)))
    b.output("logits", layer(hidden, 2, 10))
    b.build().save(folder / "model.onnx")
    x = rng.random((64, 784), np.float32)
    np.save(folder / "x.npy", x[:4])
    np.savez(folder / "inputs.npz", x=x[:4])
    np.savez(folder / "data.npz", x=x, labels=rng.integers(0, 10, 64))
    (folder / "dev").symlink_to(ROOT / "dev")


def run_python(code, namespace):
    with contextlib.redirect_stdout(io.StringIO()) as printed:
        exec(code, namespace)
    return printed.getvalue()


def run_shell(code):
    return output_of("bash", "-euo", "pipefail", "-c", OUTSIDE_A_TEST.sub("", code))


def run_cpp(code):
    if "int main(" not in code:
        directive = re.compile(r"^#include.*\n", re.MULTILINE)
        includes = ["#include <plait/plait.h>\n#include <iostream>\n", *directive.findall(code)]
        code = f"{''.join(includes)}int main() {{\n{directive.sub('', code)}}}\n"
    Path("example.cpp").write_text(code)
    headers = [f"-I{ROOT / 'include'}", f"-I{BUILD / 'generated'}"]
    library = [f"-L{BUILD / 'lib'}", f"-Wl,-rpath,{BUILD / 'lib'}", "-lplait"]
    output_of("g++", "-std=c++20", *headers, "example.cpp", *library, "-o", "example")
    return output_of("./example")


def run_page(text):
    namespace = {"__name__": "__main__"}
    runners = {"python": lambda code: run_python(code, namespace), "sh": run_shell, "cpp": run_cpp}
    printed = None
    for skipped, language, code in BLOCK.findall(text):
        if language == "output":
            assert printed == code
        elif language in runners and not skipped:
            printed = runners[language](code)
        else:
            assert language not in ("bash", "shell", "py", "c++"), "this block would not be run"


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    prepare(tmp_path)
    if page.name == "language-models.md":
        write_folder(tmp_path / "model", as_genai_builds_it(Llama()))
    run_page(page.read_text())


@pytest.mark.parametrize(
    "page",
    [
        "```python\nassert False\n```\n",
        "```sh\nfalse\ntrue\n```\n",
        "```python\nprint(1)\n```\n\n```output\n2\n```\n",
    ],
)
def test_a_broken_example_is_caught(page):
    with pytest.raises(AssertionError):
        run_page(page)


def anchors_of(page):
    headings = re.findall(r"^#+ (.*)", BLOCK.sub("", page.read_text()), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    prose = re.sub(r"`[^`]*`", "", BLOCK.sub("", page.read_text()))
    for path, anchor in re.findall(r"\]\((?!\w+:)([^)#]*)#?([^)]*)\)", prose):
        target = page.parent / path if path else page
        assert target.exists(), path
        assert not anchor or anchor in anchors_of(target), f"{path}#{anchor}"


def test_every_pattern_is_described():
    page = (ROOT / "docs" / "patterns.md").read_text()
    assert [name for name in _core.pattern_names() if f"`{name}`" not in page] == []


def test_the_picture_is_current(tmp_path):
    prepare(tmp_path)
    assert (ROOT / "docs" / "model.svg").read_text() == plait.load(tmp_path / "model.onnx").to_svg()


def test_the_generated_pages_are_current():
    stale = output_of(sys.executable, ROOT / "tools" / "references" / "generate.py", "--check")
    assert not stale, "run ./dev exec python tools/references/generate.py"
