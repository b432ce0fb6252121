"""Every comparison, on every case of op_cases."""

import functools

import numpy as np
import onnx
import pytest

import plait
from op_cases import ALL_CASES, RANDOM
from op_harness import (
    FORMS,
    add_loss,
    assert_same,
    build,
    differentiated_inputs,
    evaluate_size,
    independent_answer,
    run,
    run_onnxruntime,
)
from plait import _core

REGISTRY = _core.registry()
# Gradients are longer computations than results, and cancel more.
GRADIENT_SLACK = 10


def for_cases(wanted=lambda case: True):
    return pytest.mark.parametrize("name", [n for n, case in ALL_CASES.items() if wanted(case)])


def is_deterministic(case):
    return case.expected != RANDOM


@functools.cache
def reference(name):
    return build(ALL_CASES[name]).run(optimize=False)


def assert_saves(case, model, feeds, expected, tolerance):
    """The file is valid ONNX, and gives the same results here and, unless the case says why not,
    in ONNX Runtime."""
    data = model.to_bytes()
    # The checker wants every output's rank, which a file cannot give if only a run tells it.
    if all(port.type.shape is not None or port.type.kind != "tensor" for port in model.outputs):
        onnx.checker.check_model(data, full_check=True)
    assert_same(run(data, feeds), expected, tolerance)
    if is_deterministic(case) and not case.onnxruntime_differs:
        assert_same(run_onnxruntime(data, feeds), expected, tolerance)


@for_cases(is_deterministic)
def test_reference_kernels_give_the_independent_answer(name):
    case, results = ALL_CASES[name], reference(name)
    assert_same(results, independent_answer(case, len(results)), case.tolerance)


@pytest.mark.parametrize("form", FORMS)
@for_cases()
def test_each_form_gives_the_same_results_of_the_inferred_types(name, form):
    case = ALL_CASES[name]
    built = build(case, form)
    for optimize in (False, True):
        assert_same(built.run(optimize=optimize), reference(name), case.tolerance)
    for value, result in zip(built.outputs, reference(name), strict=True):
        if not isinstance(result, np.ndarray):
            continue
        assert value.dtype == result.dtype
        if value.type.shape is not None:
            assert len(value.type.shape) == result.ndim
            for inferred, real in zip(value.type.shape, result.shape, strict=True):
                assert evaluate_size(inferred, built.sizes) in (None, real), value.type


@pytest.mark.parametrize("form", ["static", "symbolic"])
@for_cases()
def test_saved_model(name, form):
    case = ALL_CASES[name]
    built = build(case, form)
    assert_saves(case, built.builder.build(), built.feeds, reference(name), case.tolerance)


@for_cases(lambda case: REGISTRY[case.op]["kernel"] and REGISTRY[case.op]["decomposition"])
def test_decomposition_agrees_with_kernel(name):
    case = ALL_CASES[name]
    built = build(case)
    model = _core.decompose(built.builder.build())
    assert case.op not in _core.op_counts(model)
    assert_same(run(model, built.feeds, optimize=False), reference(name), case.tolerance)


# Gradients


def has_gradient_check(case):
    is_constant = bool(REGISTRY[case.op]["no_gradient"])
    return is_deterministic(case) and not is_constant and bool(differentiated_inputs(case))


@functools.cache
def with_gradients(name, form="static"):
    """The model with a loss and its gradients, its feeds, and the inputs that weight the loss."""
    case = ALL_CASES[name]
    built = build(case, form)
    weights = add_loss(built, reference(name))
    if not weights:
        pytest.skip("no output is a float")
    model = plait.grad(built.builder.build(), of="loss", wrt=differentiated_inputs(case))
    return model, built.feeds, weights


def gradients(name, model, feeds, **options):
    names = [f"Gradient___{x}" for x in differentiated_inputs(ALL_CASES[name])]
    return run(model, feeds, outputs=names, **options)


@for_cases(has_gradient_check)
def test_gradient_agrees_with_finite_differences(name):
    model, feeds, _ = with_gradients(name)
    plait.check_gradients(model, feeds, of="loss", wrt=differentiated_inputs(ALL_CASES[name]))


@for_cases(has_gradient_check)
def test_second_derivative_agrees_with_finite_differences(name):
    model, feeds, weights = with_gradients(name)
    inputs = differentiated_inputs(ALL_CASES[name])
    for x in inputs:
        plait.check_gradients(model, feeds, of=f"Gradient___{x}", wrt=inputs + weights)


@pytest.mark.parametrize("form", FORMS)
@for_cases(has_gradient_check)
def test_each_form_gives_the_same_gradients(name, form):
    expected = gradients(name, *with_gradients(name)[:2], optimize=False)
    model, feeds, _ = with_gradients(name, form)
    for optimize in (False, True):
        actual = gradients(name, model, feeds, optimize=optimize)
        assert_same(actual, expected, GRADIENT_SLACK * ALL_CASES[name].tolerance)


@pytest.mark.parametrize("form", ["static", "symbolic"])
@for_cases(has_gradient_check)
def test_saved_gradient_model(name, form):
    case = ALL_CASES[name]
    model, feeds, _ = with_gradients(name, form)
    expected = run(model, feeds, optimize=False)
    assert_saves(case, model, feeds, expected, GRADIENT_SLACK * case.tolerance)


# The registry

# Composites whose gradient follows from their parts, and why no case can check it.
UNCHECKABLE_GRADIENTS = {
    "DynamicQuantizeLinear": "its result is quantised",
    "QLinearMatMul": "its result is quantised",
    "QuantizeLinear": "its result is quantised",
    "VectorJacobianProduct": "it is how the gradients of the unranked form are computed",
    "com.microsoft.DynamicQuantizeLSTM": "ONNX Runtime's answer has rounding that plait leaves out",
}


def test_every_declared_op_is_defined():
    assert _core.undefined_ops() == []


def handles_floats(record, parameters):
    """Whether one of the inputs or outputs may hold floats."""
    groups = "|".join(parameter["types"] or record["types"] for parameter in record[parameters])
    return any(word in groups for word in ("float", "numeric", "any", "value", "sequence"))


def test_every_float_op_has_a_checked_gradient_or_a_reason():
    checked = set()
    for name, case in ALL_CASES.items():
        if has_gradient_check(case) and add_loss(build(case), reference(name)):
            checked |= set(_core.op_counts(build(case).builder.build()))
            # The check of second derivatives covers the ops that a gradient is made of.
            checked |= set(_core.op_counts(with_gradients(name)[0]))
    unchecked = [
        op
        for op, record in REGISTRY.items()
        if handles_floats(record, "inputs") and handles_floats(record, "outputs")
        if record["domain"] != "ai.plait.transducer"  # test_transducer.py checks these
        if op not in checked and op not in UNCHECKABLE_GRADIENTS and not record["no_gradient"]
    ]
    assert not unchecked, " ".join(unchecked)
