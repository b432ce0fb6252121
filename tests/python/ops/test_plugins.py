"""Builds the op of docs/custom-ops.md as an outside CMake project, and loads it."""

import os
import re
import subprocess
import sys

import numpy as np
import onnx
import pytest

import plait
from checkout import BUILD, ROOT, output_of
from project.test_docs import BLOCK

# A second plug-in, which leaves a trace as soon as any of its code runs.
TRACED = """
#include <plait/plugin.h>
#include <cstdio>
#include <cstdlib>
static const int trace = std::puts("initialised");
PLAIT_PLUGIN(r) {
  using namespace plait;
  r.define("com.example.Copy(x) -> y").shape(same_shape).kernel(copy_kernel);
  if (std::getenv("INCOMPLETE")) r.define("com.example.Incomplete(x) -> y");
  r.add({"drop-copy", {"com.example.Copy"}, [](Rewriter&, const NodeRef& node) -> Replacement {
           return node.input(0);
         }});
}
"""


def first_block(language):
    blocks = BLOCK.findall((ROOT / "docs/custom-ops.md").read_text())
    return next(code for _, kind, code in blocks if kind == language)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("plugins")
    project = folder / "snake"
    project.mkdir()
    (project / "snake.cpp").write_text(first_block("cpp"))
    (project / "traced.cpp").write_text(TRACED)
    more = "add_library(traced MODULE traced.cpp)\ntarget_link_libraries(traced plait::plait)\n"
    (project / "CMakeLists.txt").write_text(first_block("cmake") + more)
    commands = (
        first_block("sh").replace("./dev exec ", "").replace("$PWD/build/release", str(BUILD))
    )
    output_of("bash", "-ec", f"cd '{folder}'\n{commands}")
    output_of(sys.executable, "-c", f"import os; os.chdir(r'{folder}')\n{first_block('python')}")
    return folder


@pytest.fixture
def snake(folder):
    return folder / "snake/build/libsnake.so"


@pytest.fixture
def traced(folder):
    return folder / "snake/build/libtraced.so"


def execute(*command, **options):
    return subprocess.run(list(map(str, command)), capture_output=True, text=True, **options)


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
def test_the_op_passes_its_check(snake, dtype):
    plait.load_plugin(snake)  # again and again
    x, a = np.linspace(-2, 2, 24, dtype=dtype).reshape(2, 4, 3), np.array([0.5, 1, 2], dtype)
    checks = plait.check_op(
        "com.example.Snake", [x, a], {}, lambda x, a: x + np.sin(a * x) ** 2 / a
    )
    assert checks == ["shape", "reference", "optimized", "gradient"]
    with pytest.raises(plait.Error, match="one element for each channel"):
        plait.check_op("com.example.Snake", [x, a[:2]])


def test_the_op_is_trained_saved_and_loaded(folder, snake):
    plait.load_plugin(snake)
    x, wanted = np.linspace(-1, 1, 60).reshape(20, 3), np.array([0.7, 1.2, 1.8])
    trainer = plait.Trainer(folder / "snake.onnx", plait.MeanSquaredError("y"), plait.SGD(3.0))
    for _ in range(400):
        trainer.step({"x": x, "targets": x + np.sin(wanted * x) ** 2 / wanted})
    trained = plait.load(trainer.model().to_bytes())
    assert trained.outputs[0].shape == ("n", 3)
    np.testing.assert_allclose(trained.weights()["a"], wanted, 1e-3)


def test_the_command_takes_plugins(folder, snake, traced):
    model = folder / "snake.onnx"
    assert execute("plait", "run", "--plugin", traced, "--plugin", snake, model).returncode == 0
    assert (
        execute("plait", "--plugin", snake.name, "inspect", model, cwd=snake.parent).returncode == 0
    )
    missing = execute("plait", "run", model, "--plugin", "nowhere.so")
    assert missing.returncode == 1 and "'nowhere.so': there is no such file" in missing.stderr


def test_a_plugins_pattern(traced):
    code = f"""
import plait
from plait import _core
plait.load_plugin(r"{traced}")
b = plait.Builder()
b.output("y", b.sin(b.op("com.example.Copy", [b.input("x", "float32", [2])])))
assert _core.op_counts(_core.simplify(b.build())) == {{"Sin": 1}}
assert "com.example.Copy" in _core.op_counts(_core.lower(b.build(), disabled=["drop-copy"]))
"""
    assert output_of(sys.executable, "-c", code) == "initialised\n"


def test_another_release_is_refused_before_any_of_its_code_runs(folder, traced, tmp_path):
    release = ".".join(plait.__version__.split(".")[:2])
    other = re.sub(r"\d", "9", release)
    stamp = b"built for plait "
    old = tmp_path / "old.so"
    old.write_bytes(traced.read_bytes().replace(stamp + release.encode(), stamp + other.encode()))
    done = execute("plait", "run", folder / "snake.onnx", "--plugin", old)
    assert (done.returncode, done.stdout) == (1, "")
    assert re.search(f"built for plait {other} .* this is plait {release} ", done.stderr)


def test_other_files_are_refused(snake, tmp_path):
    plait.load_plugin(snake)
    library = snake.read_bytes()
    for number, (content, message) in enumerate(
        [
            (b"", "not a shared library"),
            (b"text" * 100, "not a shared library"),
            (library[: len(library) // 2], "truncated"),
            (library.replace(b"This plug-in", b"That library"), "not a plug-in"),
            (library, "already an op named 'com.example.Snake'"),
        ]
    ):
        path = tmp_path / f"{number}.so"
        path.write_bytes(content)
        with pytest.raises(plait.Error, match=f"{number}.so.*{message}"):
            plait.load_plugin(path)


def test_a_faulty_plugin_registers_nothing(traced):
    code = f"""
import plait
try:
    plait.load_plugin(r"{traced}")
except plait.Error as error:
    print(error, "com.example.Copy" in plait._core.registry())
"""
    printed = execute(sys.executable, "-c", code, env={**os.environ, "INCOMPLETE": "1"}).stdout
    assert "Incomplete needs a shape rule and a kernel, or a decomposition False" in printed


def test_a_model_never_loads_code(folder, traced):
    model = onnx.load(folder / "snake.onnx")
    onnx.helper.set_model_props(model, {"plugin": str(traced)})
    model.graph.node[0].domain = model.opset_import[-1].domain = str(traced)
    onnx.save(model, traced.parent / "model.onnx")
    done = execute("plait", "run", "model.onnx", cwd=traced.parent)
    assert (done.returncode, done.stdout) == (1, "") and "does not have" in done.stderr
