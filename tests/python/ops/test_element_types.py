"""Each op in every element type that ONNX's schema allows.

A case's inputs are changed to numbers that both the new type and the case's own can hold. The new
type must then give the case's own result, rounded once.
"""

import dataclasses
from collections import defaultdict

import ml_dtypes
import numpy as np
import pytest
from onnx import TensorProto, helper

import plait
from op_cases import ALL_CASES, RANDOM, Const
from op_harness import array_of, assert_same, build, is_float, onnx_schema

CASES_FOR_EACH_TYPE = 3
# Here the type itself decides the result, by its range, precision or meaning. Only the results'
# shapes and types are compared.
DECISIVE_TYPES = {
    ("Attention", "U"),
    ("BitShift", "T"),
    ("CastLike", "T2"),
    ("DequantizeLinear", "T2"),
    ("QLinearConv", "T3"),
    ("QLinearMatMul", "T3"),
    ("QuantizeLinear", "T2"),
    ("QuantizeLinear", "T3"),
}
# The schemas of these allow strings, booleans or complex numbers, which plait moves but does not
# compute with. This is how it refuses them.
COMPUTING_OPS = {"Col2Im": "must be of type numeric", "GridSample": "only mode 'nearest'"}


def allowed_types(constraint):
    names = [text[7:-1] for text in constraint.allowed_type_strs if text.startswith("tensor(")]
    numbers = [TensorProto.DataType.Value(name.upper()) for name in names]
    return [helper.tensor_dtype_to_np_dtype(number) for number in numbers]


def positions(parameters, constraint, count):
    """Which of a node's inputs or outputs have the constraint's type. The last may be variadic."""
    names = [parameters[min(i, len(parameters) - 1)].type_str for i in range(count)]
    return [i for i, name in enumerate(names) if name == constraint]


def encode(numbers, dtype):
    """The numbers in another type. Zero, which ops fill with, stays that type's zero."""
    if numbers.dtype == dtype:
        return numbers
    if dtype.kind == "O":
        return np.vectorize(lambda x: f"{x:g}" if x else "", otypes=[object])(numbers)
    if dtype.kind == "c":
        return np.asarray(numbers * (1 + 2j), dtype)
    if is_float(dtype) or dtype.kind == "b":
        return numbers.astype(dtype)
    return numbers.astype(np.int64).astype(dtype)


def holdable(x, dtype):
    """Numbers like x that the type can hold, or None if x must not change, as indices must not."""
    if x.dtype.kind not in "fiu" or not (np.abs(x.astype(np.float64)) < 1000).all():
        return None
    if dtype.kind in "Oc":
        return x
    if x.dtype.kind != "f":
        return x if (encode(x, dtype).astype(np.float64) == x).all() else None
    if is_float(dtype):
        kept = encode(x, dtype).astype(x.dtype)
        return kept if np.isfinite(kept).all() else None
    largest = 1 if dtype.kind == "b" else min(ml_dtypes.iinfo(dtype).max, 4)
    lowest = 0 if largest == 1 else 1
    return np.asarray(np.clip(np.round(2 * np.abs(x)), lowest, largest), x.dtype)


def with_inputs(case, arrays):
    inputs = list(case.inputs)
    for i, array in arrays.items():
        inputs[i] = Const(array) if isinstance(inputs[i], Const) else array
    return dataclasses.replace(case, inputs=inputs)


def collect():
    """For each op, constraint and type: some cases, with numbers for that constraint's inputs."""
    sweeps = defaultdict(list)
    for case in ALL_CASES.values():
        schema = onnx_schema(case.op)
        if not schema or case.build or case.fixed_types or case.expected == RANDOM:
            continue
        for constraint in schema.type_constraints:
            name = constraint.type_param_str
            inputs = positions(schema.inputs, name, len(case.inputs))
            arrays = {i: array_of(case.inputs[i]) for i in inputs if case.inputs[i] is not None}
            for dtype in allowed_types(constraint) if arrays else []:
                chosen = sweeps[case.op, name, dtype]
                if len(chosen) < CASES_FOR_EACH_TYPE:
                    numbers = {i: holdable(x, dtype) for i, x in arrays.items()}
                    if all(x is not None for x in numbers.values()):
                        chosen.append((case, numbers))
    return {key: chosen for key, chosen in sweeps.items() if chosen}


with np.errstate(all="ignore"):
    SWEEPS = collect()


def assert_type_works(case, constraint, numbers, dtype, optimize):
    expected = build(with_inputs(case, numbers)).run(optimize=False)
    encoded = {i: encode(x, dtype) for i, x in numbers.items()}
    results = build(with_inputs(case, encoded)).run(optimize=optimize)
    bound = positions(onnx_schema(case.op).outputs, constraint, len(expected))
    for i, (result, own) in enumerate(zip(results, expected, strict=True)):
        if not isinstance(own, np.ndarray):
            continue
        assert result.shape == own.shape
        assert result.dtype == dtype or i not in bound
        if (case.op, constraint) not in DECISIVE_TYPES:
            # An output that is not bound to the constraint may still take its type by default.
            assert_same(
                result, encode(own, dtype) if result.dtype == dtype else own, case.tolerance
            )


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize(("op", "constraint", "dtype"), SWEEPS, ids=str)
def test_type_gives_the_result_of_the_cases_own(op, constraint, dtype):
    for case, numbers in SWEEPS[op, constraint, dtype]:
        if op in COMPUTING_OPS and dtype.kind in "Obc":
            with pytest.raises(plait.Error, match=COMPUTING_OPS[op]):
                assert_type_works(case, constraint, numbers, dtype, optimize=False)
            continue
        for optimize in (False, True):
            assert_type_works(case, constraint, numbers, dtype, optimize)
