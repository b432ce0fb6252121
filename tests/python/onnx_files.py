"""Making small ONNX models, and running them on plait and on ONNX Runtime."""

import numpy as np
import onnx
from onnx import helper

import plait


def quiet_onnxruntime():
    """Imported late, since the CUDA tests run on hosts without it."""
    import onnxruntime

    onnxruntime.set_default_logger_severity(4)
    return onnxruntime


def parse(text, opset=18, ir_version=10):
    """A model from ONNX's text form. It may have functions of the domain `local`."""
    imports = f'"": {opset}, "local": 1, "ai.onnx.preview.training": 1'
    return onnx.parser.parse_model(f"<ir_version: {ir_version}, opset_import: [{imports}]> {text}")


def one_node(op, inputs, *, opset=18, domain="", outputs=1, known="sizes", **attributes):
    """A model of one node, and its feeds. An input is an array, or None if it is left out.

    `known` is what the model says of its inputs' shapes: "sizes", "ranks" or "nothing".
    """
    names = [f"in{i}" if array is not None else "" for i, array in enumerate(inputs)]
    feeds = {name: np.asarray(array) for name, array in zip(names, inputs, strict=True) if name}
    results = outputs if isinstance(outputs, list) else [f"out{i}" for i in range(outputs)]
    graph = helper.make_graph(
        [helper.make_node(op, names, results, domain=domain, **attributes)],
        op,
        [
            helper.make_tensor_value_info(
                name,
                helper.np_dtype_to_tensor_dtype(array.dtype),
                {"sizes": array.shape, "ranks": [None] * array.ndim, "nothing": None}[known],
            )
            for name, array in feeds.items()
        ],
        [helper.make_empty_tensor_value_info(name) for name in results if name],
    )
    imports = {"": opset, domain: 1} if domain else {"": opset}
    opsets = [helper.make_opsetid(*entry) for entry in imports.items()]
    return helper.make_model(graph, opset_imports=opsets, ir_version=10), feeds


def floats(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).standard_normal(shape).astype(np.float32)


def on_plait(model, feeds, optimize=True):
    return list(plait.Session(model, threads=1, optimize=optimize).run(feeds).values())


def on_onnxruntime(model, feeds):
    onnxruntime = quiet_onnxruntime()
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    source = model.SerializeToString() if isinstance(model, onnx.ModelProto) else model
    return onnxruntime.InferenceSession(source, options).run(None, feeds)


def assert_same(got, want, atol=1e-5):
    assert len(got) == len(want)
    for result, expected in zip(got, map(np.asarray, want), strict=True):
        assert (result.dtype, result.shape) == (expected.dtype, expected.shape)
        if expected.dtype.kind == "f":
            np.testing.assert_allclose(result, expected, rtol=1e-4, atol=atol)
        else:
            np.testing.assert_array_equal(result, expected)


def assert_gives(model, feeds, want, atol=1e-5):
    for optimize in (False, True):
        assert_same(on_plait(model, feeds, optimize), want, atol)
