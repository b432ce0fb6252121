"""Real architectures, as PyTorch exports them, against PyTorch's gradients and updates."""

import functools
import io
import warnings

import numpy as np
import pytest
import torch
import torchvision
import transformers
from numpy.testing import assert_allclose
from torch import nn

import plait
from op_harness import run_onnxruntime


class WithLoss(nn.Module):
    def __init__(self, model, logits):
        super().__init__()
        self.model, self.logits = model, logits

    def forward(self, labels, *inputs):
        logits = self.logits(self.model, *inputs)
        return nn.functional.cross_entropy(logits.flatten(0, -2), labels.flatten())


class NarrowResNet18(torchvision.models.ResNet):
    def __init__(self):
        super().__init__(torchvision.models.resnet.BasicBlock, [2, 2, 2, 2])
        self.fc = nn.Linear(64, 5)

    def _make_layer(self, block, planes, *arguments, **options):
        return super()._make_layer(block, planes // 8, *arguments, **options)


def resnet():
    feeds = {"labels": torch.randint(5, (4,)), "image": torch.randn(4, 3, 48, 48)}
    return WithLoss(NarrowResNet18(), lambda model, image: model(image)), feeds


def bert():
    sizes = {"hidden_size": 16, "num_attention_heads": 2, "intermediate_size": 32}
    config = transformers.BertConfig(
        vocab_size=30, num_hidden_layers=2, initializer_range=0.2, pad_token_id=None, **sizes
    )
    mask = torch.tensor([[1] * 7, [1] * 4 + [0] * 3, [1] * 7])
    feeds = {"labels": torch.randint(2, (3,)), "ids": torch.randint(30, (3, 7)), "mask": mask}
    model = transformers.BertForSequenceClassification(config)
    return WithLoss(model, lambda model, ids, mask: model(ids, mask).logits), feeds


def gpt2():
    sizes = {"n_positions": 16, "n_embd": 16, "n_layer": 2, "n_head": 2}
    config = transformers.GPT2Config(vocab_size=30, initializer_range=0.2, use_cache=False, **sizes)
    feeds = {"labels": torch.randint(30, (3, 7)), "ids": torch.randint(30, (3, 7))}
    model = transformers.GPT2LMHeadModel(config)
    return WithLoss(model, lambda model, ids: model(ids, attention_mask=ids >= 0).logits), feeds


def lstm():
    layers = nn.ModuleList([nn.LSTM(6, 8, num_layers=2, bidirectional=True), nn.Linear(16, 5)])
    feeds = {"labels": torch.randint(5, (9, 3)), "x": torch.randn(9, 3, 6)}
    return WithLoss(layers, lambda layers, x: layers[1](layers[0](x)[0])), feeds


# Each with its mode, and the axes of its inputs that may vary.
MODELS = {
    "resnet18": (resnet, False, {0: "batch"}),
    "resnet18-training": (resnet, True, {0: "batch"}),
    "bert": (bert, False, {0: "batch", 1: "length"}),
    "gpt2": (gpt2, False, {0: "batch", 1: "length"}),
    "lstm": (lstm, False, {0: "length"}),
}


@functools.cache
def exported(name):
    """The ONNX file, its feeds, and PyTorch's gradient of each parameter."""
    make, training, axes = MODELS[name]
    torch.manual_seed(0)
    module, feeds = make()
    module.train(training)
    for parameter in module.parameters():  # or the exporter would merge the equal ones
        parameter.data += 0.05 * torch.randn_like(parameter)
    file = io.BytesIO()
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(
            module,
            tuple(feeds.values()),
            file,
            input_names=list(feeds),
            output_names=["loss"],
            dynamic_axes={
                key: {a: axes[a] for a in axes if a < x.dim()} for key, x in feeds.items()
            },
            training=torch.onnx.TrainingMode.PRESERVE,
            do_constant_folding=False,
            dynamo=False,
        )
    module.double()(
        *(x.double() if x.is_floating_point() else x for x in feeds.values())
    ).backward()
    gradients = {key: parameter.grad.numpy() for key, parameter in module.named_parameters()}
    return file.getvalue(), {key: x.numpy() for key, x in feeds.items()}, gradients


@pytest.mark.parametrize("name", MODELS)
def test_every_gradient_agrees_with_pytorch(name):
    file, feeds, gradients = exported(name)
    report = plait.check_gradients(file, feeds, reference=gradients)
    assert report.errors.keys() == gradients.keys()


@pytest.mark.parametrize("name", MODELS)
def test_onnx_runtime_runs_the_gradient_model(name):
    file, feeds, gradients = exported(name)
    saved = plait.grad(file, wrt=list(gradients)).to_bytes()
    for result, (key, gradient) in zip(
        run_onnxruntime(saved, feeds)[1:], gradients.items(), strict=True
    ):
        assert np.linalg.norm(result - gradient) < 1e-3 * np.linalg.norm(gradient) + 1e-6, key


@pytest.mark.parametrize("name", MODELS)
def test_a_step_moves_every_parameter_down_its_gradient(name, device):
    file, feeds, gradients = exported(name)
    trainer = plait.Trainer(file, optimizer=plait.SGD(1), device=device)
    assert set(trainer.trainable) == gradients.keys()
    before = trainer.weights()
    trainer.step(feeds)
    after = trainer.weights()
    for key, gradient in gradients.items():
        slack = 1e-3 * np.abs(gradient).max() + 1e-6
        assert_allclose(before[key] - after[key], gradient, atol=slack, rtol=0, err_msg=key)
