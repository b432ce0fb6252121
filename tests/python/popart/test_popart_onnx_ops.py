"""Every ONNX op of popart's Builder, in each of its versions, for inference and for training."""

import numpy as np
import pytest
import torch

import popart
from popart._onnx_opset import schemas_of_opset
from popart_onnx_cases import CASES
from popart_onnx_cases.common import Const

OPSETS = range(6, 12)


def versions_of(case):
    """For each version of the op, the newest of the case's opsets that has it."""
    schemas = {opset: schemas_of_opset(opset).get(case.method) for opset in case.opsets}
    return {schema.since_version: opset for opset, schema in schemas.items() if schema}


RUNS = [
    pytest.param(case, opset, id=f"{case.method}-{opset}")
    for case in CASES
    for opset in versions_of(case).values()
]


def as_list(outputs):
    return list(outputs) if isinstance(outputs, list | tuple) else [outputs]


def build(b, case):
    """The ids of the inputs, and of the outputs."""
    ids = [
        b.aiOnnx.constant(given.array) if isinstance(given, Const) else b.addInputTensor(given)
        for given in case.inputs
    ]
    if case.build:
        return ids, as_list(case.build(b, ids))
    return ids, as_list(getattr(b.aiOnnx, case.method)(*([ids] if ids else []), **case.attributes))


def torch_inputs(case):
    return [
        torch.tensor(given.array)
        if isinstance(given, Const)
        else torch.tensor(given, requires_grad=given.dtype == np.float32)
        for given in case.inputs
    ]


def test_the_table_has_every_version_of_every_op():
    covered = {(case.method, version) for case in CASES for version in versions_of(case)}
    for opset in OPSETS:
        ops = getattr(popart.Builder(), f"aiOnnxOpset{opset}")
        for method in (name for name in dir(ops) if name.islower() and name[0] != "_"):
            if method != "version":
                assert (method, schemas_of_opset(opset)[method].since_version) in covered


@pytest.mark.parametrize(("case", "opset"), RUNS)
def test_inference(op_tester, case, opset):
    def init_builder(b):
        _, outputs = build(b, case)
        for output in outputs:
            b.addOutputTensor(output)
        return outputs

    op_tester.atol = case.atol
    # onnx.checker refuses the ops that the standard has deprecated.
    op_tester.check_model = not schemas_of_opset(opset)[case.method].deprecated
    wanted = as_list(case.reference(*torch_inputs(case)))
    op_tester.run(init_builder, lambda _: wanted, opsets={"ai.onnx": opset})


@pytest.mark.parametrize(("case", "opset"), RUNS)
def test_training(op_tester, case, opset):
    inputs = torch_inputs(case)
    wanted = as_list(case.reference(*inputs))
    # Each element of the first output counts differently towards the loss.
    emphasis = np.random.uniform(0.5, 1, wanted[0].shape).astype(np.float32)
    if wanted[0].requires_grad:
        (wanted[0].float() * torch.tensor(emphasis)).mean().backward()
    reached = [i for i, tensor in enumerate(inputs) if tensor.grad is not None]

    def init_builder(b):
        ids, outputs = build(b, case)
        weighted = b.aiOnnx.mul([b.aiOnnx.cast(outputs[:1], "FLOAT"), b.aiOnnx.constant(emphasis)])
        return [weighted, *outputs, *(popart.reservedGradientPrefix() + ids[i] for i in reached)]

    op_tester.atol = case.atol
    expected = [None, *wanted, *(inputs[i].grad for i in reached)]
    op_tester.run(init_builder, lambda _: expected, "train", {"ai.onnx": opset})
