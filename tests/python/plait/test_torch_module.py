"""plait.torch."""

import copy
import io
import subprocess
import sys

import ml_dtypes
import numpy as np
import pytest
import torch

import plait
import plait.torch
from plait._torch_tensors import to_torch


def layer(dtype=np.float64):
    b = plait.Builder()
    x = b.input("x", dtype, ["n", 3])
    weight = b.weight("fc.weight", np.linspace(-1, 1, 6).reshape(3, 2).astype(dtype))
    y = b.tanh(x @ weight + b.weight("forward", np.ones(2, dtype)))
    b.output("y", y)
    b.output("best", b.argmax(y, axis=1))
    b.output("scaled", y * b.input("scale", dtype, []))
    return b.build()


def test_importing_plait_does_not_import_pytorch():
    code = "import plait, sys; assert 'torch' not in sys.modules; plait.torch.Module"
    subprocess.run([sys.executable, "-c", code], check=True)


def test_lazily_conjugated_and_negated_tensors_keep_their_values():
    conjugated = torch.tensor([1 + 2j, 3 - 4j]).conj()
    negated = conjugated.imag
    b = plait.Builder()
    b.output("z", b.constant(conjugated))
    b.output("y", b.identity(b.input("x", "float32", [None])))
    session = plait.Session(b.build())
    results = session.run({"x": negated})
    assert (results["z"].tolist(), results["y"].tolist()) == ([1 - 2j, 3 + 4j], [-2, 4])
    with pytest.raises(plait.Error, match="output 'y'.*negated view"):
        session.run({"x": [1]}, out={"y": negated[:1]})


def test_first_and_second_derivatives():
    module = plait.torch.Module(layer())
    assert sorted(module.state_dict()) == ["fc.weight", "forward_"]

    def function(x, scale, weight):
        y, _, scaled = torch.func.functional_call(
            module, {"fc.weight": weight}, x, {"scale": scale}
        )
        return y, scaled

    torch.manual_seed(0)
    inputs = [torch.randn(s, dtype=torch.float64, requires_grad=True) for s in [(2, 3), (), (3, 2)]]
    assert torch.autograd.gradcheck(function, inputs)
    assert torch.autograd.gradgradcheck(function, inputs)


@pytest.mark.filterwarnings("ignore")
def test_it_trains_as_the_module_that_it_was_exported_from():
    torch.manual_seed(0)
    nn = torch.nn
    original = nn.Sequential(nn.Linear(4, 5), nn.Tanh(), nn.BatchNorm1d(5), nn.Linear(5, 2))
    for tensor in original[2].state_dict().values():
        tensor.copy_(torch.rand(tensor.shape) + 0.5)  # the exporter merges equal tensors
    file = io.BytesIO()
    torch.onnx.export(
        original,
        torch.randn(8, 4),
        file,
        dynamo=False,
        training=torch.onnx.TrainingMode.TRAINING,
        do_constant_folding=False,
    )
    module, batches = plait.torch.Module(file.getvalue()), torch.randn(3, 8, 4)
    original.load_state_dict(module.state_dict(), strict=False)  # exporting moves the statistics
    for each in (original, module):
        optimizer = torch.optim.SGD(each.parameters(), lr=0.1)
        for x in batches:
            optimizer.zero_grad()
            each(x).sin().mean().backward()
            optimizer.step()
    trained = module.to_model().weights()
    for name in [*dict(original.named_parameters()), "2.running_mean"]:
        torch.testing.assert_close(module.state_dict()[name], original.state_dict()[name])
        np.testing.assert_array_equal(trained[name], module.state_dict()[name])
    original.load_state_dict(module.state_dict(), strict=False)  # ONNX's running variance is biased
    torch.testing.assert_close(module.eval()(batches[0]), original.eval()(batches[0]))


def test_the_backward_pass_sees_the_same_random_numbers():
    b = plait.Builder()
    b.output("y", b.dropout(b.input("x", "float32", [200]), 0.5, True))
    module, x = plait.torch.Module(b.build()), torch.ones(200, requires_grad=True)
    torch.manual_seed(0)
    y, other = module(x), module(x)
    y.sum().backward()
    assert torch.equal(x.grad, y) and not torch.equal(y, other)
    torch.manual_seed(0)
    assert torch.equal(module(x), y) and torch.equal(module.eval()(x), x)


def test_a_deep_copy_has_parameters_of_its_own():
    module, inputs = (
        plait.torch.Module(layer()),
        [torch.ones(1, 3).double(), torch.ones(()).double()],
    )
    before = module(*inputs)[0]
    twin = copy.deepcopy(module)
    module.fc.weight.data.zero_()
    assert torch.equal(twin(*inputs)[0], before) and not torch.equal(module(*inputs)[0], before)


def test_a_python_op_inside():
    sine = plait.op("test.TorchSine<float>(x) -> y")(np.sin)
    sine.gradient(lambda b, node, dy: dy * b.cos(node.inputs[0]))
    b = plait.Builder()
    b.output("y", sine(b, b.input("x", "float32", [3])))
    x = torch.tensor([0.0, 1, 2], requires_grad=True)
    plait.torch.Module(b.build())(x).sum().backward()
    torch.testing.assert_close(x.grad, x.cos())


def test_bfloat16():
    module = plait.torch.Module(layer(ml_dtypes.bfloat16))
    x = torch.ones(4, 3, dtype=torch.bfloat16, requires_grad=True)
    y = module(x, torch.tensor(2, dtype=torch.bfloat16))[0]
    y.sum().backward()
    assert y.dtype == x.grad.dtype == torch.bfloat16
    expected = torch.tanh(x.float() @ module.fc.weight + 1)
    torch.testing.assert_close(y.float(), expected, atol=1e-2, rtol=1e-2)


@pytest.mark.parametrize("dtype", [np.float32, np.int64, np.bool_, ml_dtypes.bfloat16])
def test_results_are_not_copied(dtype):
    array = np.ones(3, dtype)
    assert to_torch(array).data_ptr() == array.ctypes.data


def test_inputs_and_parameters_are_not_copied():
    """A kernel changes PyTorch's tensors in the middle of a run, and later nodes see it."""

    @plait.op("test.Meddle<float>(x) -> y")
    def meddle(x):
        given.fill_(2)
        module.w.data.fill_(3)
        return np.ones_like(x)

    b = plait.Builder()
    x = b.input("x", "float32", [2])
    b.output("y", meddle(b, x) * x * b.weight("w", np.zeros(2, np.float32)))
    module, given = plait.torch.Module(b.build()), torch.zeros(2)
    assert module(given).tolist() == [6, 6]


def test_mistakes_are_refused():
    module, x = plait.torch.Module(layer()), torch.ones(1, 3, dtype=torch.float64)
    for call, message in [
        (lambda: module(x), "scale"),
        (lambda: module(x, x=x), "each of the inputs"),
        (lambda: module(x, 2.0), "'scale' needs a tensor"),
        (lambda: module(x.float(), x[0, 0]), "float64"),
    ]:
        with pytest.raises(plait.Error, match=message):
            call()
