"""The CUDA back end against the reference kernels: op cases, element types and random graphs."""

import numpy as np
import pytest

import plait
from op_cases import ALL_CASES
from op_harness import assert_same, build
from ops.test_element_types import SWEEPS, encode, with_inputs
from ops.test_ops import (
    GRADIENT_SLACK,
    REGISTRY,
    for_cases,
    gradients,
    has_gradient_check,
    reference,
    with_gradients,
)
from plait import _core
from random_graphs.check import TOLERANCES, assert_close, run_reference
from random_graphs.generate import generate

pytestmark = pytest.mark.cuda

# Ops on strings, sequences, optionals and maps, and those whose work is a search or a parser.
HOST_OPS = {
    "CTCBeamSearch",
    "ConcatFromSequence",
    "ImageDecoder",
    "NonMaxSuppression",
    "Optional",
    "OptionalGetElement",
    "OptionalHasElement",
    "RegexFullMatch",
    "SequenceAt",
    "SequenceConstruct",
    "SequenceEmpty",
    "SequenceErase",
    "SequenceInsert",
    "SequenceLength",
    "SequenceMap",
    "SplitToSequence",
    "StringConcat",
    "StringNormalizer",
    "StringSplit",
    "TfIdfVectorizer",
    "ai.graphcore.Abort",
    "ai.onnx.ml.CastMap",
    "ai.onnx.ml.DictVectorizer",
    "ai.onnx.ml.ZipMap",
    "ai.plait.bpe.Decode",
    "ai.plait.bpe.Lookup",
    "ai.plait.transducer.PlanPieces",
    "com.microsoft.Inverse",
    "com.microsoft.MurmurHash3",
    "com.microsoft.Tokenizer",
}
# What the classical models of ai.onnx.ml decompose into. They are not registered.
HOST_PARTS = {"CouplePairs", "FindKeys", "WalkTrees"}


def test_only_host_ops_lack_a_kernel_or_a_decomposition():
    # Other tests register ops of their own.
    assert {op for op in _core.host_ops() if op in REGISTRY} == HOST_OPS


def holds_numbers(values):
    return all(isinstance(x, np.ndarray) and x.dtype.kind not in "OUc" for x in values)


@pytest.mark.parametrize("form", ["static", "symbolic", "fed", "unranked"])
@for_cases()
def test_case_gives_the_reference_result(name, form):
    case = ALL_CASES[name]
    built = build(case, form)
    model = built.builder.build()
    session = plait.Session(model, device="cuda", optimize=form != "fed")
    assert_same(list(session.run(built.feeds).values()), reference(name), case.tolerance)
    if form == "symbolic" and holds_numbers([*built.feeds.values(), *reference(name)]):
        assert set(_core.host_nodes(model)) <= HOST_OPS | HOST_PARTS


@for_cases(has_gradient_check)
def test_case_gives_the_reference_gradient(name):
    model, feeds, _ = with_gradients(name)
    expected = gradients(name, model, feeds, optimize=False)
    actual = gradients(name, model, feeds, device="cuda")
    assert_same(actual, expected, GRADIENT_SLACK * ALL_CASES[name].tolerance)
    if holds_numbers([*feeds.values(), *reference(name)]):
        assert set(_core.host_nodes(model)) <= HOST_OPS | HOST_PARTS


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("op", sorted({op for op, _, _ in SWEEPS}))
def test_each_element_type_gives_the_reference_result(op):
    for (swept, _, dtype), cases in SWEEPS.items():
        is_refused = op in ("Col2Im", "GridSample") and dtype.kind == "b"
        if swept != op or dtype.kind in "Oc" or is_refused:
            continue
        case, numbers = cases[0]
        built = build(with_inputs(case, {i: encode(x, dtype) for i, x in numbers.items()}))
        assert_same(built.run(device="cuda"), built.run(optimize=False), case.tolerance)


@pytest.mark.parametrize("seed", range(100))
def test_random_graph(seed):
    g, _ = generate(seed)
    model = g.b.build()
    expected = run_reference(g, model)
    session = plait.Session(model, device="cuda")
    # The second run on a set of shapes records it, and the third replays that.
    for run in [0, 1, 0, 1, 0]:
        for name, result in session.run(g.feeds[run]).items():
            assert_close(result, expected[run][name], TOLERANCES[g.dtype], f"{name} in run {run}")
