"""Turns an op case into models, runs them, and compares results."""

import dataclasses

import ml_dtypes
import numpy as np
import onnx
from onnx import helper, numpy_helper
from onnx.reference import ReferenceEvaluator

import plait
from onnx_files import quiet_onnxruntime
from op_cases import ONNX_REFERENCE, ONNX_RUNTIME, Case, Const

# How much a model says of its inputs: every size; a symbol for each size; every size, but with the
# constants fed too; or not even the ranks.
FORMS = ["static", "symbolic", "fed", "unranked"]
# The newest opset that ONNX Runtime accepts.
ONNX_RUNTIME_OPSET = 25


def is_float(dtype):
    return "float" in np.dtype(dtype).name


def array_of(operand):
    if isinstance(operand, Const):
        return operand.array
    return None if operand is None else np.asarray(operand)


@dataclasses.dataclass
class Built:
    """A case as a graph with the inputs x0, x1, ... and the outputs y0, y1, ..."""

    builder: plait.Builder
    outputs: list[plait.Value]
    feeds: dict[str, np.ndarray]
    #: What each symbol stands for, given these feeds.
    sizes: dict[str, int]

    def run(self, **options):
        return run(self.builder.build(), self.feeds, **options)


def build(case, form="static"):
    built = Built(plait.Builder(), [], {}, {})
    b = built.builder
    values = []
    for i, operand in enumerate(case.inputs):
        name, array = f"x{i}", array_of(operand)
        if array is None or (isinstance(operand, Const) and form != "fed"):
            values.append(None if array is None else b.op("Constant", value=array))
            continue
        shape = None if form == "unranked" else array.shape
        if form == "symbolic":
            shape = [f"{name}_{axis}" for axis in range(array.ndim)]
            built.sizes.update(zip(shape, array.shape, strict=True))
        dtype = "string" if array.dtype.kind in "OU" else array.dtype
        values.append(b.input(name, dtype, shape))
        built.feeds[name] = array
    if case.build:
        outputs = case.build(b, *values)
    else:
        outputs = b.op(case.op, values, outputs=case.outputs, **case.attributes)
    built.outputs = list(outputs) if isinstance(outputs, list | tuple) else [outputs]
    for i, value in enumerate(built.outputs):
        b.output(f"y{i}", value)
    return built


def run(model, feeds, **options):
    return list(plait.Session(model, **options).run(feeds).values())


def apply(op, *inputs, optimize=True, **attributes):
    """The first result of one op."""
    return build(Case(op, inputs, attributes)).run(optimize=optimize)[0]


def result_and_gradients(op, *inputs, **attributes):
    """The first result of one op, then the gradient of its sum by each float that is fed."""
    case = Case(op, inputs, attributes)
    built, wrt = build(case), differentiated_inputs(case)
    built.builder.output("loss", built.builder.reduce_sum(built.outputs[0], keepdims=False))
    model = plait.grad(built.builder.build(), of="loss", wrt=wrt)
    return run(model, built.feeds, outputs=["y0", *(f"Gradient___{x}" for x in wrt)])


def run_onnxruntime(data, feeds):
    onnxruntime = quiet_onnxruntime()
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    options.log_severity_level = 4
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    session = onnxruntime.InferenceSession(data, options)
    return session.run(None, {port.name: feeds[port.name] for port in session.get_inputs()})


def onnx_schema(op):
    """The newest schema of a standard op, or None."""
    domain, _, name = op.rpartition(".")
    return onnx.defs.get_schema(name, domain) if onnx.defs.has(name, domain) else None


def _onnx_attribute(value):
    if isinstance(value, np.ndarray):
        return numpy_helper.from_array(value)
    if isinstance(value, type | np.dtype):
        return helper.np_dtype_to_tensor_dtype(np.dtype(value))
    return value


def _single_node_model(case, output_count, opset):
    """The case in ONNX, made without plait."""
    arrays = {f"x{i}": array_of(x) for i, x in enumerate(case.inputs) if x is not None}
    domain, _, op = case.op.rpartition(".")
    node = helper.make_node(
        op,
        ["" if x is None else f"x{i}" for i, x in enumerate(case.inputs)],
        [f"y{i}" for i in range(output_count)],
        domain=domain,
        **{name: _onnx_attribute(value) for name, value in case.attributes.items()},
    )
    inputs = [
        helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)
        for name, x in arrays.items()
    ]
    outputs = [helper.make_empty_tensor_value_info(name) for name in node.output]
    opsets = [helper.make_opsetid("", opset)]
    if domain:
        schema = onnx_schema(case.op)
        while schema and schema.deprecated:
            schema = onnx.defs.get_schema(op, schema.since_version - 1, domain)
        opsets.append(helper.make_opsetid(domain, schema.since_version if schema else 1))
    graph = helper.make_graph([node], "case", inputs, outputs)
    return helper.make_model(graph, opset_imports=opsets, ir_version=11), arrays


def independent_answer(case, output_count):
    if case.expected == ONNX_RUNTIME:
        model, feeds = _single_node_model(case, output_count, ONNX_RUNTIME_OPSET)
        return run_onnxruntime(model.SerializeToString(), feeds)
    with np.errstate(all="ignore"):
        if case.expected == ONNX_REFERENCE:
            model, feeds = _single_node_model(case, output_count, onnx.defs.onnx_opset_version())
            return ReferenceEvaluator(model).run(None, feeds)
        answer = case.expected(*map(array_of, case.inputs))
    return list(answer) if isinstance(answer, tuple) else [answer]


def assert_same(actual, expected, tolerance=1e-5):
    """Floats may be off by `tolerance` (or by a narrow type's last bit), relative to their own size
    or to a typical one. All else must be equal."""
    if isinstance(expected, list):
        assert len(actual) == len(expected)
        for one_actual, one_expected in zip(actual, expected, strict=True):
            assert_same(one_actual, one_expected, tolerance)
        return
    if expected is None or isinstance(expected, dict):
        assert actual == expected
        return
    actual, expected = np.asarray(actual), np.asarray(expected)
    assert actual.shape == expected.shape
    if expected.dtype.kind in "OU":
        assert actual.tolist() == expected.tolist()
        return
    assert actual.dtype == expected.dtype
    if not is_float(expected.dtype):
        np.testing.assert_array_equal(actual, expected)
        return
    tolerance = max(tolerance, float(ml_dtypes.finfo(expected.dtype).eps))
    actual, expected = actual.astype(np.float64), expected.astype(np.float64)
    sizes = np.abs(expected[np.isfinite(expected) & (expected != 0)])
    typical = np.median(sizes) if sizes.size else 1
    np.testing.assert_allclose(actual, expected, rtol=tolerance, atol=tolerance * typical)


def evaluate_size(size, sizes):
    """The number that an inferred size stands for, or None if the inputs' shapes do not say."""
    if size is None or isinstance(size, int):
        return size
    if "?" in size:
        return None

    def broadcast(*operands):
        return np.broadcast_shapes(*[(operand,) for operand in operands])[0]

    return eval(str(size), {"broadcast": broadcast}, sizes)


def differentiated_inputs(case):
    if case.wrt is not None:
        return [f"x{i}" for i in case.wrt]
    fed = {i: x for i, x in enumerate(case.inputs) if x is not None and not isinstance(x, Const)}
    return [f"x{i}" for i, x in fed.items() if is_float(array_of(x).dtype)]


def add_loss(built, results):
    """Adds the output "loss": the sum of y * dy over the float outputs, where each dy is a new
    input. Returns the names of those inputs."""
    b = built.builder
    generator = np.random.default_rng(0)
    terms, names = [], []
    for i, (y, result) in enumerate(zip(built.outputs, results, strict=True)):
        if isinstance(result, np.ndarray) and is_float(result.dtype):
            names.append(f"dy{i}")
            built.feeds[names[-1]] = np.asarray(generator.normal(size=result.shape), result.dtype)
            dy = b.input(names[-1], result.dtype, result.shape)
            terms.append(b.cast(b.reduce_sum(y * dy, keepdims=False), "float32"))
    if terms:
        b.output("loss", b.sum(terms))
    return names
