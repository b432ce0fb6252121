"""What Python may hand to plait, and what it gets back."""

import gc
import subprocess
import sys

import ml_dtypes
import numpy as np
import pytest
from numpy.testing import assert_array_equal

import plait

NUMPY_TYPES = """bool int8 int16 int32 int64 uint8 uint16 uint32 uint64
    float16 float32 float64 complex64 complex128""".split()  # noqa: SIM905
ML_TYPES = """bfloat16 float8_e4m3fn float8_e4m3fnuz float8_e5m2 float8_e5m2fnuz float8_e8m0fnu
    float4_e2m1fn int4 uint4 int2 uint2""".split()  # noqa: SIM905
MATRIX = np.arange(12, dtype=np.float32).reshape(3, 4)


def echo(dtype, shape=None):
    """A function that sends a value through a Session."""
    b = plait.Builder()
    b.output("y", b.identity(b.input("x", dtype, shape)))
    session = plait.Session(b.build())
    return lambda x, **options: session.run({"x": x}, **options)["y"]


class OnlyDLPack:
    """Another library's tensor."""

    def __init__(self, array):
        self.__dlpack__ = array.__dlpack__
        self.__dlpack_device__ = array.__dlpack_device__


@pytest.mark.parametrize("name", NUMPY_TYPES + ML_TYPES)
def test_every_element_type_comes_back(name):
    dtype = np.dtype(getattr(ml_dtypes, name, name))
    x = np.array([[1, 0, 1], [1, 1, 0]]).astype(dtype)
    for spelling in (name, dtype, dtype.type):
        y = echo(spelling, [2, 3])(x)
        assert (y.dtype, y.shape, y.tobytes()) == (dtype, x.shape, x.tobytes())


@pytest.mark.parametrize("dtype", [ml_dtypes.int4, ml_dtypes.int2])
def test_negative_narrow_integers_keep_their_values(dtype):
    b = plait.Builder()
    wide = b.cast(b.input("x", dtype, [3]), "int32")
    b.output("wide", wide)
    b.output("narrow", b.cast(wide, dtype))
    results = plait.Session(b.build()).run({"x": np.array([-2, -1, 1], dtype)})
    assert results["wide"].tolist() == results["narrow"].tolist() == [-2, -1, 1]


def read_only(array):
    array = array.copy()
    array.flags.writeable = False
    return array


@pytest.mark.parametrize(
    "x",
    [
        MATRIX[::-1, ::2],
        np.asfortranarray(MATRIX),
        np.broadcast_to(MATRIX[0], (5, 4)),
        read_only(MATRIX),
        MATRIX.astype(">f4"),
        np.frombuffer(b"\0" + MATRIX.tobytes(), np.float32, offset=1),
        np.zeros((0, 3), np.float32),
        np.float32(3),
    ],
    ids="strided fortran broadcast read-only big-endian unaligned empty scalar".split(),  # noqa: SIM905
)
def test_any_layout_is_read(x):
    assert_array_equal(echo("float32")(x), np.array(x, np.float32), strict=True)


@pytest.mark.parametrize("x", [MATRIX, MATRIX.T, MATRIX[1:, ::2]])
def test_dlpack_is_read(x):
    assert_array_equal(echo("float32")(OnlyDLPack(x)), x, strict=True)


@pytest.mark.parametrize("wrap", [np.asarray, OnlyDLPack])
def test_inputs_and_buffers_are_used_where_they_lie(wrap):
    # Only a session that sees the caller's own memory can notice that the two overlap.
    x = MATRIX.copy()
    with pytest.raises(plait.Error, match="overlaps"):
        echo("float32")(wrap(x), out={"y": wrap(x)})


@pytest.mark.parametrize(
    ("dtype", "x"),
    [("float32", [[1, 2.5]]), ("float16", 3), ("int64", 2**62 + 1), ("uint8", (1, 255))]
    + [("bool", True), ("int32", []), ("uint64", [2**64 - 1]), ("int16", range(3))]
    + [("float32", [10**20, 0.5])],
)
def test_python_numbers_take_the_input_type(dtype, x):
    assert_array_equal(echo(dtype)(x), np.array(x, dtype), strict=True)


@pytest.mark.parametrize(
    ("dtype", "x", "cause"),
    [
        ("float32", np.zeros(2), "float64"),
        ("int64", np.zeros(2, np.int32), "int32"),
        ("int64", [1.5], "float64"),
        ("uint8", [256], "256"),
        ("float32", ["one"], "string"),
        ("float32", [[1], [2, 3]], "shape"),
        ("float32", {"a": 1}, "dict"),
        ("float32", None, "missing"),
        ("float32", np.zeros(2, "datetime64[s]"), "datetime"),
        ("string", [1], "int"),
        ("int64", 10**20, "out of its range"),
        ("float32", np.array([1.5], object), "array of objects.*float"),
    ],
)
def test_a_wrong_value_names_the_input(dtype, x, cause):
    with pytest.raises(plait.Error, match=f"input 'x'.*{cause}"):
        echo(dtype)(x)


@pytest.mark.parametrize("kind", [object, str, np.dtypes.StringDType()])
def test_strings_come_back_as_objects(kind):
    words = [["naïve", ""], ["日本語", "a\0b"]]
    y = echo("string", [2, 2])(np.array(words, kind))
    assert (y.dtype, y.tolist()) == (object, words)


def test_bytes_that_are_not_utf8_survive():
    run = echo("string")
    (text,) = run(run([b"\xff\xfe"]))
    assert text.encode(errors="surrogateescape") == b"\xff\xfe"


def test_a_sequence_is_a_list():
    run = echo(plait.Type("float32", kind="sequence"))
    assert run([]) == []
    first, second = run([MATRIX.T, [1, 2]])
    assert_array_equal(first, MATRIX.T)
    assert_array_equal(second, np.float32([1, 2]), strict=True)
    with pytest.raises(plait.Error, match="input 'x'.*list"):
        run(MATRIX)


def test_a_map_is_a_dict():
    assert echo(plait.Type("float32", kind="map", key="string"))({"a": 1.5}) == {"a": 1.5}
    maps = [{1: 2.0, 3: 4.0}, {}]
    assert echo(plait.Type("float64", kind="sequence", key="int64"))(maps) == maps


def test_an_empty_optional_is_none():
    run = echo(plait.Type("float32", [3, 4], optional=True))
    assert run(None) is None
    assert_array_equal(run(MATRIX), MATRIX)


def test_an_output_belongs_to_the_caller():
    b = plait.Builder()
    x = b.input("x", "float32", [3, 4])
    b.output("weight", b.identity(b.weight("w", MATRIX)))
    b.output("input", b.identity(x))
    b.output("sum", x + 1)
    b.output("view", b.reshape(x + 1, [12]))
    session = plait.Session(b.build())
    fed = MATRIX.copy()
    first, second = session.run({"x": fed}), session.run({"x": fed})
    for array in first.values():
        array += 100
    assert_array_equal(fed, MATRIX)
    assert_array_equal(session.run({"x": fed})["weight"], MATRIX)
    del session
    gc.collect()
    for name, array in first.items():
        assert_array_equal(array, second[name] + 100)


def run_script(script):
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")


def test_importing_starts_no_threads():
    run_script("import os, plait; assert len(os.listdir('/proc/self/task')) == 1")


@pytest.mark.parametrize(
    "modules", ["plait, onnx, onnxruntime, torch", "torch, onnxruntime, onnx, plait"]
)
def test_other_runtimes_share_the_process(modules):
    run_script(f"""
import {modules}
b = plait.Builder()
x = b.input("x", "bfloat16", [256, 256])
b.output("y", b.cast(x, "float32") @ b.cast(x, "float32"))
model = onnx.load_from_string(b.build().to_bytes())
onnx.checker.check_model(model)
onnxruntime.InferenceSession(model.SerializeToString())
tensor = torch.arange(256 * 256).reshape(256, 256).remainder(7).bfloat16().T
y = torch.empty(256, 256)
plait.Session(model).run({{"x": tensor}}, out={{"y": y}})
assert torch.equal(y, tensor.float() @ tensor.float())
""")
