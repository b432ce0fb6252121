"""What plait saves passes ONNX's checker, runs in ONNX Runtime, and loads back as it was."""

import os
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import numpy_helper

import plait
from checkout import TEST_DATA
from onnx_files import assert_gives, assert_same, floats, on_onnxruntime, on_plait, parse
from plait import _core

X = floats(2, 4, 3)


def saved(model):
    proto = onnx.load_from_string(model.to_bytes())
    onnx.checker.check_model(proto, full_check=True)
    return proto


def round_trip(model, feeds):
    proto = saved(model)
    want = on_plait(model, feeds, optimize=False)
    assert_same(on_onnxruntime(proto, feeds), want)
    assert_gives(proto, feeds, want)
    return proto


def model_of(formula, dtype="float32"):
    b = plait.Builder()
    b.output("y", formula(b, b.input("x", dtype, ["batch", 4, 3])))
    return b.build()


@pytest.mark.parametrize(
    ("formula", "opset"),
    [
        (lambda b, x: b.relu(x), 18),
        (lambda b, x: b.cast(x, "float16"), 18),
        (lambda b, x: b.pad(x, [0, 0, 1, 0, 0, 1], mode="edge"), 18),
        (lambda b, x: b.pad(x, [0, 0, 1, 0, 0, 1], mode="wrap"), 19),
        (lambda b, x: b.average_pool(x, [2], dilations=[2]), 19),
        (lambda b, x: b.cast(b.cast(x, "float8_e5m2"), "float32"), 19),
        (lambda b, x: b.causal_conv_with_state(x, floats(4, 1, 2))[0], 18),
        (lambda b, x: b.range(np.float16(0), np.float16(3), np.float16(1)), 18),
        (lambda b, x: b.gelu(x), 20),
        (lambda b, x: b.reduce_max(b.less(x, 0), [1]), 20),
        (lambda b, x: b.group_normalization(x, floats(4), floats(4), 2), 21),
        (lambda b, x: b.rms_normalization(x, floats(3)), 23),
    ],
)
def test_the_lowest_opset_that_can_say_it(formula, opset):
    assert round_trip(model_of(formula), {"x": X}).opset_import[0].version == opset


@pytest.mark.parametrize(
    "formula",
    [
        lambda b, x: b.reshape(x, np.int32([-1, 6])),
        lambda b, x: b.slice(x, np.int32([1]), np.int64([3]), np.int8([1])),
        lambda b, x: b.gather(x, np.uint8([1, 0])),
        lambda b, x: b.top_k(x, 2)[0],
        lambda b, x: b.unsqueeze(x, 1),
        lambda b, x: b.reduce_sum(x, 1),
        lambda b, x: b.clip(x, np.float32([0])),
        lambda b, x: b.cumsum(b.cast(x * 9, "int8"), 1),
        lambda b, x: b.sum([b.cast(x * 9, "int32"), 1]),
        lambda b, x: b.neg(b.cast(b.abs(x) * 9, "uint8")),
        lambda b, x: b.reshape(x, [x.shape[0] * 2, 6]),
        lambda b, x: b.constant_of_shape([(x.shape[0] + 3) // 2]),
    ],
)
def test_what_plait_allows_beyond_the_standard(formula):
    round_trip(model_of(formula), {"x": X})


@pytest.mark.parametrize(
    ("op", "formula"),
    [
        ("Scale", lambda b, x: b.scale(x, 0.1)),
        ("Init", lambda b, x: b.init([2, 3], "int32")),
        ("StopGradient", lambda b, x: b.stop_gradient(x)),
        ("ZerosLike", lambda b, x: b.zeros_like(x)),
        ("Expm1", lambda b, x: b.expm1(x)),
        ("Log1p", lambda b, x: b.log1p(b.abs(x))),
        (
            "DynamicSlice",
            lambda b, x: b.dynamic_slice(x, [1], axes=[1], sizes=[2], no_overlap=True),
        ),
        ("DynamicUpdate", lambda b, x: b.dynamic_update(x, [1], X[:1], no_overlap=True)),
        ("DynamicAdd", lambda b, x: b.dynamic_add(x, [1], X[:1])),
        ("DynamicZero", lambda b, x: b.dynamic_zero(x, [1, 1], axes=[1, 2], sizes=[2, 1])),
        (
            "ScaledDotProductAttention",
            lambda b, x: b.scaled_dot_product_attention(x, x, x, keep=np.tri(4, dtype=bool)),
        ),
    ],
)
def test_own_ops_are_functions_and_come_back_as_themselves(op, formula):
    model = model_of(formula)
    proto = round_trip(model, {"x": X})
    assert any(function.name.startswith(op) for function in proto.functions)

    def settings(of):
        line = next(line for line in of.to_text().splitlines() if f"= {op}" in line)
        return [word for word in line.replace(")", " ").split() if "=" in word[1:]]

    assert settings(plait.load(proto)) == settings(model)


def test_a_factor_keeps_all_of_its_digits():
    reloaded = model_of(lambda b, x: b.scale(x, 0.1), "float64").to_bytes()
    x = X.astype(np.float64)
    np.testing.assert_array_equal(on_plait(reloaded, {"x": x})[0], x * 0.1)


def test_calls_share_one_function_and_may_capture():
    b = plait.Builder()
    x = b.input("x", "float32", [2, 4, 3])
    w = b.weight("w", floats(3))
    layer = b.subgraph("layer")
    given = layer.input("x", "float32", [2, 4, 3])
    layer.output("y", layer.scale(given * w, 2.0))
    layer.output("same", given)
    b.output("y", b.call(layer, [b.call(layer, [x])[0]])[0])
    proto = round_trip(b.build(), {"x": X})
    assert sum(function.name.startswith("Call") for function in proto.functions) == 1
    assert _core.op_counts(plait.load(proto))["Call"] == 2


def test_bodies_that_reuse_names_and_return_outer_values():
    b = plait.Builder()
    x = b.input("x", "float32", [2, 4, 3])
    body = b.subgraph()
    i, go = body.input("i", "int64", []), body.input("go", "bool", [])
    carried = body.input("x", "float32", [2, 4, 3])
    first, later = body.subgraph(), body.subgraph()
    first.output("x", x)
    later.output("x", later.dynamic_zero(carried, [1], sizes=[1]))
    chosen = body.if_(body.equal(i, 0), first, later)[0]
    for name, value in [("go", go), ("next", chosen), ("seen", chosen)]:
        body.output(name, value)
    for name, value in zip("yz", b.loop(body, 3, None, [x]), strict=True):
        b.output(name, value)
    round_trip(plait.load(round_trip(b.build(), {"x": X})), {"x": X})


def test_names_dimensions_defaults_and_metadata_survive():
    original = parse("""net (float[batch, 3] x, float[3] bias) => (float[batch, 3] y,
                             float[batch, 3] x, int64[2, found] where, float[batch, 3] twin) {
        [adder] hidden = Add(x, bias)
        y = Relu(hidden)
        twin = Identity(y)
        where = NonZero(y)
        unread = Neg(hidden)
    }""")
    original.graph.initializer.append(numpy_helper.from_array(floats(3), "bias"))
    original.producer_name, original.doc_string, original.model_version = "me", "about", 7
    onnx.helper.set_model_props(original, {"labels": "a,b"})
    proto = round_trip(plait.load(original), {"x": X[0]})
    for field in ("input", "output", "initializer", "name"):
        assert getattr(proto.graph, field) == getattr(original.graph, field)
    for field in ("producer_name", "doc_string", "model_version", "metadata_props"):
        assert getattr(proto, field) == getattr(original, field)
    assert [node.output for node in proto.graph.node] == [n.output for n in original.graph.node]
    assert proto.graph.node[0].name == "adder"


def test_saving_is_atomic_and_repeatable(tmp_path):
    model = model_of(lambda b, x: x * b.weight("w", floats(300, 1, 1, 3)))
    path = tmp_path / "model.onnx"
    path.write_bytes(b"old")
    path.chmod(0o600)
    with open(path, "rb") as reader:
        model.save(path)
        assert reader.read() == b"old"
    assert path.read_bytes() == model.to_bytes()
    assert path.stat().st_mode & 0o777 == 0o600
    for unwritable in (tmp_path / "absent/model.onnx", tmp_path):
        with pytest.raises(plait.Error, match="cannot write"):
            model.save(unwritable)
    assert os.listdir(tmp_path) == ["model.onnx"]


def test_a_file_of_version_1_of_plaits_domain_still_loads():
    model = plait.load(TEST_DATA / "own_ops_v1.onnx")
    want = np.zeros((5, 7), np.float32)
    want[3] = 2
    assert_gives(model, {"row": np.ones((1, 7), np.float32), "at": np.array([3])}, [want])
    assert _core.op_counts(model).keys() >= {"Call", "DynamicUpdate", "Init", "Scale"}


BACKEND_DATA = Path(onnx.__file__).parent / "backend/test/data"
BACKEND_CASES = sorted(
    path.parent for path in BACKEND_DATA.glob("*/*/model.onnx") if "expanded" not in str(path)
)


@pytest.mark.parametrize("case", BACKEND_CASES, ids=lambda case: case.name)
def test_a_backend_case_saves_as_a_valid_file_that_is_stable(case):
    once = saved(plait.load(case / "model.onnx"))
    twice = saved(plait.load(once))
    assert [node.op_type for node in twice.graph.node] == [node.op_type for node in once.graph.node]
    assert [node.attribute for node in twice.graph.node if node.op_type not in WITH_BODIES] == [
        node.attribute for node in once.graph.node if node.op_type not in WITH_BODIES
    ]


WITH_BODIES = {"If", "Loop", "Scan", "SequenceMap"}
