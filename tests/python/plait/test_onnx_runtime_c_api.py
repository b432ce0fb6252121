"""libplait_onnxruntime.so answers as ONNX Runtime's library does."""

import ctypes
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import numpy_helper

from checkout import BUILD, output_of

CLIENT = BUILD / "bin/onnxruntime_client"
pytestmark = pytest.mark.skipif(not CLIENT.exists(), reason="ONNX Runtime's header is missing")

HEADER = '<ir_version: 10, opset_import: ["": 18, "ai.onnx.ml": 1]>'
TENSORS = """tensors (float[batch, 3] x, float[3] bias)
                     => (float[batch, 3] y, float[batch, 3] same, float[2] constant) {
    y = Add(x, bias)
    same = Identity(x)
    constant = Constant <value = float[2] {8, 9}> ()
}"""
SCALAR = "scalar (float x) => (float[2] y) <float[2] w = {3, 4}> { y = Mul(x, w) }"
CONTAINERS = """containers (string[count] words, seq(float[2]) items, map(string, float[]) counts,
                            optional(float[2]) maybe)
    => (string[count] upper, seq(float[2]) longer, seq(map(int64, float[])) maps, int64 has,
        optional(float[2]) passed) {
    upper = Identity(words)
    row = ai.onnx.ml.DictVectorizer <string_vocabulary = ["c", "b"]> (counts)
    maps = ai.onnx.ml.ZipMap <classlabels_int64s = [5, 6]> (row)
    item = Constant <value = float[2] {8, 9}> ()
    longer = SequenceInsert(items, item)
    is_there = OptionalHasElement(maybe)
    has = Cast <to = 7> (is_there)
    passed = Identity(maybe)
}"""


@pytest.fixture(scope="module")
def library():
    return Path(output_of(sys.executable, "-m", "plait", "--onnxruntime-library").strip())


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    folder = tmp_path_factory.mktemp("models")
    model = onnx.parser.parse_model(HEADER + TENSORS)
    model.graph.initializer.append(numpy_helper.from_array(np.float32([0.5, 1, 2]), "bias"))
    model.producer_name, model.doc_string, model.model_version, model.domain = "me", "hi", 3, "org"
    onnx.helper.set_model_props(model, {"labels": "a,b"})
    onnx.save(model, folder / "tensors.onnx")
    model = onnx.parser.parse_model(HEADER + CONTAINERS)
    model.model_version = 1
    onnx.save(model, folder / "containers.onnx")
    onnx.save(onnx.parser.parse_model(HEADER + SCALAR), folder / "scalar.onnx")
    return folder


def client(models, **variables):
    done = subprocess.run(
        [CLIENT, models], capture_output=True, text=True, env=os.environ | variables
    )
    assert done.returncode == 0 and not done.stderr, done.stderr
    return done.stdout


@pytest.mark.parametrize("replace", [os.symlink, shutil.copy])
def test_a_compiled_client_prints_the_same_with_the_library_replaced(
    models, library, tmp_path, replace
):
    """It asks for a versioned symbol, and runs under AddressSanitizer, which also finds leaks."""
    replace(library, tmp_path / "libonnxruntime.so.1")
    loading = {"LD_DEBUG": "libs", "LD_DEBUG_OUTPUT": str(tmp_path / "loaded")}
    printed = client(models, LD_LIBRARY_PATH=str(tmp_path), **loading)
    assert "libplait_c_api.so" in next(tmp_path.glob("loaded*")).read_text()
    assert printed == client(models, ASAN_OPTIONS="detect_leaks=0")


class Table:
    """The API's table, as a binding for another language sees it."""

    def __init__(self, library, version):
        get_base = ctypes.CDLL(library).OrtGetApiBase
        get_base.restype = ctypes.POINTER(ctypes.c_void_p)
        get_api = ctypes.CFUNCTYPE(ctypes.POINTER(ctypes.c_void_p), ctypes.c_uint32)(get_base()[0])
        self.entries = get_api(version)
        listed = (BUILD / "c_api/entry_names.h").read_text()
        self.names = re.findall(r"X\((\w+)\)", re.search(r"_OrtApi\(X\)(.*)", listed)[1])

    def call(self, entry, *arguments, result=ctypes.c_void_p):
        index = entry if isinstance(entry, int) else self.names.index(entry)
        signature = ctypes.CFUNCTYPE(result, *[ctypes.c_void_p] * len(arguments))
        return signature(self.entries[index])(*arguments)

    def failure(self, entry, *arguments):
        status = self.call(entry, *arguments)
        code = self.call("GetErrorCode", status, result=ctypes.c_int)
        text = self.call("GetErrorMessage", status, result=ctypes.c_char_p).decode()
        self.call("ReleaseStatus", status)
        return code, text


INVALID_ARGUMENT, NOT_IMPLEMENTED = 2, 9


def test_a_missing_entry_names_itself(library):
    table = Table(library, 24)
    for name in ("CreateCustomOpDomain", "FillSparseTensorCoo", "KernelContext_GetInput"):
        assert table.failure(name) == (NOT_IMPLEMENTED, f"{name} is not implemented in plait")
    editor = ctypes.cast(table.call("GetModelEditorApi"), ctypes.POINTER(ctypes.c_void_p))
    status = ctypes.CFUNCTYPE(ctypes.c_void_p)(editor[0])()
    assert table.call("GetErrorCode", status, result=ctypes.c_int) == NOT_IMPLEMENTED


def test_a_compiled_package_finds_the_library_inside_the_python_one():
    script = """
import ctypes, importlib.util, pathlib, plait.onnxruntime
plait.onnxruntime.install()
folder = importlib.util.find_spec("onnxruntime").submodule_search_locations[0]
[library] = pathlib.Path(folder, "capi").glob("libonnxruntime.so*")
ctypes.CDLL(library).OrtGetApiBase()
print(pathlib.Path("/proc/self/maps").read_text())
"""
    assert "libplait_c_api.so" in output_of(sys.executable, "-c", script)


def test_a_client_of_a_newer_version_gets_statuses_for_what_is_new(library):
    table = Table(library, 99)
    assert table.failure("CreateEnv", 0, b"", ctypes.byref(ctypes.c_void_p())) == (0, "")
    code, text = table.failure(len(table.names) + 300)
    assert code == NOT_IMPLEMENTED and "entry 301 of those added after" in text


def test_every_entry_survives_null_arguments(library):
    table = Table(library, 24)
    for name in table.names:
        table.call(name, *[None] * 12)
    assert table.failure("Run", *[None] * 8) == (INVALID_ARGUMENT, "Run: argument 1 is null")


def test_a_providers_option_that_has_no_effect_is_reported(library, capfd):
    table, options = Table(library, 24), ctypes.c_void_p()
    table.call("CreateSessionOptions", ctypes.byref(options))
    key, value = (ctypes.byref(ctypes.c_char_p(text)) for text in (b"use_arena", b"1"))
    append = "SessionOptionsAppendExecutionProvider"
    assert table.failure(append, options, b"XNNPACK", key, value, 1)[0] == NOT_IMPLEMENTED
    assert table.failure(append, options, b"CPU", key, value, 1) == (0, "")
    assert "use_arena" in capfd.readouterr().err
