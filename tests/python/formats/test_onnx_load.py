"""Files as exporters and people really save them, and files that are damaged."""

import contextlib
import os
import subprocess
import sys

import ml_dtypes
import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper

import plait
from onnx_files import assert_gives, floats, on_onnxruntime, parse

X = floats(2, 3)
WEIGHT = floats(40, 50)


def holding(*tensors, sparse=()):
    """A model whose outputs are its initializers."""
    names = [tensor.name for tensor in tensors] + [tensor.values.name for tensor in sparse]
    outputs = [helper.make_empty_tensor_value_info(name) for name in names]
    return helper.make_model(
        helper.make_graph([], "g", [], outputs, tensors, sparse_initializer=sparse)
    )


def with_side_file(folder, location="weights.bin", **notes):
    tensor = TensorProto(name="w", data_type=TensorProto.FLOAT, dims=WEIGHT.shape)
    tensor.data_location = TensorProto.EXTERNAL
    for key, value in {"location": location, **notes}.items():
        tensor.external_data.add(key=key, value=str(value))
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "model.onnx").write_bytes(holding(tensor).SerializeToString())
    return folder / "model.onnx"


def refusal(source):
    with pytest.raises(plait.Error) as caught:
        plait.load(source)
    return (
        str(caught.value).replace(str(source), "")
        if os.path.isabs(str(source))
        else str(caught.value)
    )


# Tensors


@pytest.mark.parametrize("count", [0, 5, 20001])
@pytest.mark.parametrize("raw", [True, False])
@pytest.mark.parametrize("element_type", sorted(helper.get_all_tensor_dtypes()))
def test_every_element_type_in_both_encodings(element_type, raw, count):
    dtype = helper.tensor_dtype_to_np_dtype(element_type)
    numbers = np.resize([1, -2, 2, -1, 4], count)
    if dtype == ml_dtypes.float8_e8m0fnu:
        numbers = abs(numbers)
    array = (numbers.astype(str) if dtype.kind == "O" else numbers).astype(dtype)
    tensor = (
        numpy_helper.from_array(array, "w")
        if raw
        else helper.make_tensor("w", element_type, [count], array)
    )
    model = plait.load(holding(tensor))
    for got in (model.weights()["w"], plait.load(model.to_bytes()).weights()["w"]):
        assert got.dtype == dtype
        assert got.tolist() == array.tolist()


@pytest.mark.parametrize("indices", [[1, 5], [[0, 1], [1, 2]]])
def test_sparse_initializer(indices):
    values = numpy_helper.from_array(np.float32([7, 8]), "w")
    sparse = helper.make_sparse_tensor(values, numpy_helper.from_array(np.array(indices)), [2, 3])
    assert_gives(holding(sparse=[sparse]), {}, [np.float32([[0, 7, 0], [0, 0, 8]])])
    sparse.dims[:] = [2, 2]
    assert "outside" in refusal(holding(sparse=[sparse]))
    sparse.dims[:] = [1 << 20, 1 << 20]
    assert "limit" in refusal(holding(sparse=[sparse]))


@pytest.mark.parametrize("dims", [[41, 50], [39, 50], [-40, -50], [1 << 40, 1 << 40], [1 << 40]])
def test_a_shape_that_does_not_fit_the_data(dims):
    tensor = numpy_helper.from_array(WEIGHT, "weight")
    tensor.dims[:] = dims
    assert "tensor 'weight'" in refusal(holding(tensor))


def test_loading_holds_one_copy_of_the_weights(tmp_path):
    size = 96 << 20
    onnx.save(holding(numpy_helper.from_array(np.ones(size, np.uint8), "w")), tmp_path / "m.onnx")
    script = """
import sys, plait
def peak():
    line = next(line for line in open("/proc/self/status") if line.startswith("VmHWM"))
    return int(line.split()[1]) * 1024
before = peak()
model = plait.load(sys.argv[1])
print(peak() - before)
"""
    growth = int(subprocess.check_output([sys.executable, "-c", script, tmp_path / "m.onnx"]))
    assert 0.9 * size < growth < 1.2 * size


# External data


def test_side_file_at_an_odd_offset_in_a_subfolder(tmp_path):
    path = with_side_file(tmp_path, "data/../data/w.bin", offset=3)
    (tmp_path / "data").mkdir()
    (tmp_path / "data/w.bin").write_bytes(b"abc" + WEIGHT.tobytes() + b"rest")
    assert_gives(path, {}, [WEIGHT])
    assert_gives(plait.load(path.read_bytes(), tmp_path), {}, [WEIGHT])
    assert "by its path" in refusal(path.read_bytes())


def test_a_download_cache_links_model_and_data_into_one_store(tmp_path):
    blobs, snapshot = tmp_path / "blobs", tmp_path / "snapshots/1/onnx"
    with_side_file(blobs).rename(blobs / "a1")
    (blobs / "b2").write_bytes(WEIGHT.tobytes())
    snapshot.mkdir(parents=True)
    (snapshot / "model.onnx").symlink_to("../../../blobs/a1")
    (snapshot / "weights.bin").symlink_to("../../../blobs/b2")
    assert_gives(snapshot / "model.onnx", {}, [WEIGHT])


@pytest.mark.parametrize(
    "location", ["../secret", "a/../../secret", "{}/secret", "link", "up/secret"]
)
def test_side_files_stay_inside_the_folder(tmp_path, location):
    (tmp_path / "secret").write_bytes(WEIGHT.tobytes())
    path = with_side_file(tmp_path / "model", location.format(tmp_path))
    (tmp_path / "model/link").symlink_to("../secret")
    (tmp_path / "model/up").symlink_to("..")
    assert "outside the model's folder" in refusal(path)


@pytest.mark.parametrize(
    ("content", "notes", "cause"),
    [
        (None, {}, "missing"),
        (b"", {}, "truncated"),
        (WEIGHT.tobytes()[:-1], {}, "truncated"),
        (WEIGHT.tobytes(), {"offset": 2**64 - 1}, "truncated"),
        (b"version https://git-lfs.github.com/spec/v1\n", {}, "LFS"),
    ],
    ids=["missing", "empty", "short", "offset", "pointer"],
)
def test_a_bad_side_file_is_named(tmp_path, content, notes, cause):
    if content is not None:
        (tmp_path / "weights.bin").write_bytes(content)
    error = refusal(with_side_file(tmp_path, **notes))
    assert "weights.bin" in error and cause in error


def test_a_loaded_model_no_longer_needs_its_files(tmp_path):
    (tmp_path / "weights.bin").write_bytes(WEIGHT.tobytes())
    model = plait.load(with_side_file(tmp_path))
    (tmp_path / "weights.bin").write_bytes(b"")
    assert_gives(model, {}, [WEIGHT])


# Files that are no models


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "empty"),
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:0\nsize 9\n", "LFS"),
        (b"\n<!DOCTYPE html><html>", "HTML"),
        (b"PK\3\4" + bytes(40), "zip"),
        (b'\x50\0\0\0\0\0\0\0{"w":', "safetensors"),
        (b'{"error": "not found"}', "JSON"),
        (b"Entry not found", "text"),
        (bytes(100), "not an ONNX model"),
    ],
)
def test_other_content_is_named(content, cause):
    assert cause in refusal(content)


def test_paths_that_are_not_files(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    assert "directory" in refusal(tmp_path)
    assert "No such file" in refusal(tmp_path / "absent.onnx")
    assert "not a regular file" in refusal(tmp_path / "pipe")


def small_network():
    model = parse("""g (float[n, 40] x, bool c) => (float[n, 50] y) {
        h = MatMul(x, w)
        y = If(c) <then_branch = a () => (float[n, 50] t) { t = Softmax <axis = 1> (h) },
                   else_branch = b () => (float[n, 50] e) { e = Relu(h) }>
    }""")
    del model.opset_import[1:]
    model.graph.initializer.append(numpy_helper.from_array(WEIGHT, "w"))
    return model.SerializeToString()


def test_a_file_cut_anywhere_is_called_truncated():
    whole = small_network()
    for length in [*range(1, 400), *range(len(whole) - 200, len(whole))]:
        assert "truncated" in refusal(whole[:length]), length


def test_damaged_bytes_give_a_model_or_an_error():
    whole = small_network()
    structure = [*range(300), *range(len(whole) - 120, len(whole))]
    rng = np.random.default_rng(0)
    loaded = 0
    for _ in range(1500):
        damaged = bytearray(whole)
        damaged[rng.choice(structure)] = rng.integers(256)
        with contextlib.suppress(plait.Error):
            plait.load(bytes(damaged))
            loaded += 1
    assert 0 < loaded < 1000


# Graphs


@pytest.mark.parametrize(
    ("nodes", "cause"),
    [
        ("y = Add(x, ghost)", "'ghost' is not defined"),
        ("z = Relu(x)", "output 'y'"),
        ("a = Add(x, y) y = Relu(a)", "cycle"),
        ("y = Relu(x) y = Neg(x)", "'y', which is defined twice"),
        ("x = Constant <value_int = 1> () y = Neg(x)", "'x' is defined twice"),
        ("y = Relu <slope = 2> (x)", "slope"),
        ("y = MatMul(x, x)", "MatMul"),
        ("y, z = Relu(x)", "outputs"),
        ("y = Add(x)", "Add"),
    ],
)
def test_a_malformed_graph(nodes, cause):
    assert cause in refusal(parse(f"g (float[2, 3] x) => (float[2, 3] y) {{ {nodes} }}"))


def test_unsupported_ops_are_listed_at_once():
    error = refusal(
        parse("""g (float[2] x, bool c) => (float[2] y) {
            a = Warp(x)
            b = local.Wrapper(a)
            y = If(c) <then_branch = t () => (float[2] r) { r = acme.Fold(b) },
                       else_branch = e () => (float[2] s) { s = StopGradient(b) }>
        }
        <domain: "local", opset_import: ["": 18]> Wrapper (x) => (y) { y = Twist(x) }""")
    )
    assert "StopGradient, Twist, Warp, acme.Fold" in error


def test_a_long_chain_in_reverse_order():
    count = 50_000
    model = parse(f"g (float[2, 3] v0) => (float[2, 3] v{count}) {{}}")
    for i in reversed(range(count)):
        model.graph.node.add(op_type="Neg", input=[f"v{i}"], output=[f"v{i + 1}"])
    assert_gives(model, {"v0": X}, [X])


def test_a_branch_reads_a_value_that_comes_later():
    model = parse("""g (float[2, 3] x, bool c) => (float[2, 3] y) {
        y = If(c) <then_branch = t () => (float[2, 3] late) {},
                   else_branch = e () => (float[2, 3] r) <float k = {2}> { r = Mul(late, k) }>
        late = Neg(x)
    }""")
    assert_gives(model, {"x": X, "c": np.array(True)}, [-X])
    assert_gives(model, {"x": X, "c": np.array(False)}, [-2 * X])


def test_a_fault_in_a_branch_waits_until_it_is_taken():
    session = plait.Session(
        parse("""g (float[2, 3] x, bool c) => (float[2, 3] y) {
            y = If(c) <then_branch = t () => (float[2, 3] r) { r = MatMul(x, x) },
                       else_branch = e () => (float[2, 3] s) { s = Neg(x) }>
        }""")
    )
    np.testing.assert_array_equal(session.run({"x": X, "c": np.array(False)})["y"], -X)
    with pytest.raises(plait.Error, match="MatMul"):
        session.run({"x": X, "c": np.array(True)})


def test_a_loop_may_outgrow_its_declared_shapes():
    model = parse("""g (int64 n, int64[1] start) => (int64[m] end) {
        end = Loop(n, "", start) <body = b (int64[1] i, bool go, int64[1] old)
                                           => (bool on, int64[1] grown) {
            on = Identity(go)
            grown = Concat <axis = 0> (old, i)
        }>
    }""")
    assert_gives(model, {"n": np.array(3), "start": np.array([7])}, [[7, 0, 1, 2]])


def test_dimensions_of_one_name_may_differ():
    model = parse("""g (float[n] past, float[n] mask) => (float[n] y) <float[1] one = {1}> {
        longer = Concat <axis = 0> (past, one)
        a = Unsqueeze <axes = [0]> (longer)
        y = MatMul(a, mask)
    }""", opset=11)  # fmt: skip
    assert_gives(model, {"past": np.float32([2]), "mask": np.float32([3, 4])}, [np.float32([10])])


def test_an_initializer_that_is_an_input_is_a_default_from_ir_4_on():
    text = "g (float[1] x, float[1] w) => (float[1] y) { y = Add(x, w) }"
    old, new = parse(text, 9, ir_version=3), parse(text, 9, ir_version=4)
    one = np.float32([1])
    for model in (old, new):
        model.graph.initializer.append(numpy_helper.from_array(one, "w"))
        assert_gives(model, {"x": one}, [2 * one])
    assert_gives(new, {"x": one, "w": 5 * one}, [6 * one])
    assert [port.name for port in plait.load(old).inputs] == ["x"]
    assert list(plait.load(old).weights()) == ["w"]


def test_notes_on_shapes_are_not_believed():
    model = parse("""g (float[?, 3] x) => (int64[2] size, float[1, 3] h) <float[1, 3] h> {
        h = Relu(x)
        size = Shape(h)
    }""")
    model.graph.input[0].type.tensor_type.shape.dim[0].dim_value = -1
    assert_gives(model, {"x": X}, [[2, 3], np.maximum(X, 0)])


def test_intermediates_keep_their_names():
    model = parse("g (float[2, 3] x) => (float[2, 3] y) { h = Neg(x) y = Relu(h) }")
    model.graph.node[0].output[0] = model.graph.node[1].input[0] = "/層 1/out:0"
    got = plait.Session(model, outputs=["/層 1/out:0"]).run({"x": X})
    np.testing.assert_array_equal(got["/層 1/out:0"], -X)


# Functions


def test_functions_with_attributes_defaults_and_opsets_of_their_own():
    model = parse("""g (float[2, 3] x, bool c) => (float[2, 3] y, float[2, 3] z) {
            y = local.Outer <slope = 0.5> (x, c)
            z = local.Outer(y, c)
        }
        <domain: "local", opset_import: ["": 18, "local": 1]>
        Outer <slope: float = 0.25> (x, c) => (y) {
            y = If(c) <then_branch = t () => (float[2, 3] r) { r = local.Inner <a: float = @slope> (x) },
                       else_branch = e () => (float[2, 3] s) { s = Identity(x) }>
        }
        <domain: "local", opset_import: ["": 10]>
        Inner <a> (x, unused) => (y) {
            h = LeakyRelu <alpha: float = @a> (x)
            y = Clip <max = 0.5> (h)
        }""")  # noqa: E501
    y = np.minimum(np.where(X > 0, X, X / 2), 0.5)
    assert_gives(model, {"x": X, "c": np.array(True)}, [y, np.where(y > 0, y, y / 4)])


def function_chain(depth, body):
    functions = "".join(
        f'<domain: "local", opset_import: ["": 18, "local": 1]> F{i} (x) => (y) {{ {text} }}'
        for i, text in enumerate([body.format(i + 1) for i in range(depth)] + ["y = Neg(x)"])
    )
    return parse("g (float[2, 3] x) => (float[2, 3] y) { y = local.F0(x) }" + functions)


def test_the_expansion_of_functions_is_bounded():
    doubling = "h = local.F{0}(x) y = local.F{0}(h)"
    small = function_chain(3, doubling)
    assert_gives(small, {"x": X}, on_onnxruntime(small, {"x": X}))
    assert "limit" in refusal(function_chain(40, doubling))
    assert "deep" in refusal(function_chain(500, "y = local.F{}(x)"))
    assert "recursive" in refusal(function_chain(1, "y = local.F0(x)"))
