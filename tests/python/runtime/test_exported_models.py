"""Small models from both of PyTorch's exporters give PyTorch's results, and are recognised."""

import numpy as np
import pytest
import torch
import transformers
from torch import nn

import plait
from pattern_checks import ops_of
from plait import _core

pytestmark = pytest.mark.filterwarnings("ignore")

EXPORTERS = [pytest.param(False, id="traced"), pytest.param(True, id="dynamo")]
SIZES = {"vocab_size": 50, "hidden_size": 32, "num_hidden_layers": 1, "num_attention_heads": 4}
LANGUAGE_MODELS = {
    "bert": ({"intermediate_size": 64}, {"LayerNormalization": 3, "Gelu": 1}),
    "gpt2": ({"bos_token_id": 0, "eos_token_id": 0}, {"LayerNormalization": 3, "Gelu": 1}),
    "llama": (
        {"intermediate_size": 64, "num_key_value_heads": 2},
        {"RMSNormalization": 3, "Swish": 1},
    ),
}


class Encoder(nn.Module):
    def __init__(self, config, attention):
        super().__init__()
        self.model = transformers.AutoModel.from_config(config, attn_implementation=attention)

    def forward(self, ids, mask):
        return self.model(input_ids=ids, attention_mask=mask, use_cache=False).last_hidden_state


class Recurrent(nn.Module):
    def __init__(self):
        super().__init__()
        self.lstm = nn.LSTM(4, 8, bidirectional=True, batch_first=True)

    def forward(self, x):
        return self.lstm(x)[0].log_softmax(-1)


def export_and_compare(module, calls, dynamic_axes, dynamo, path):
    """Export on the first call's inputs, run every call, and return the ops after simplifying."""
    module.eval().requires_grad_(False)
    for vector in (x for x in module.state_dict().values() if x.dim() == 1):
        vector += 0.2 * torch.rand_like(vector)
    names = [f"x{i}" for i in range(len(calls[0]))]
    if dynamo:
        axes = dict.fromkeys(dynamic_axes, torch.export.Dim.DYNAMIC)
        options = {"dynamic_shapes": [axes] * len(names)}
    else:
        # Before opset 17 even layer norms are spelled out.
        options = {"dynamic_axes": dict.fromkeys(names, dynamic_axes), "opset_version": 14}
    torch.onnx.export(module, calls[0], path, input_names=names, dynamo=dynamo, **options)

    session = plait.Session(path)
    for call in calls:
        [got] = session.run({name: x.numpy() for name, x in zip(names, call, strict=True)}).values()
        np.testing.assert_allclose(got, module(*call).numpy(), rtol=1e-4, atol=1e-5)
    return ops_of(_core.simplify(path))


def padded_tokens(batch, length):
    mask = torch.ones(batch, length, dtype=torch.int64)
    mask[-1, length // 2 + 1 :] = 0
    return torch.randint(SIZES["vocab_size"], (batch, length)), mask


@pytest.mark.parametrize(
    ("attention", "dynamo"), [("eager", False), ("sdpa", False), ("sdpa", True)]
)
@pytest.mark.parametrize("name", LANGUAGE_MODELS)
def test_language_model(name, attention, dynamo, tmp_path):
    torch.manual_seed(0)
    settings, composites = LANGUAGE_MODELS[name]
    module = Encoder(transformers.AutoConfig.for_model(name, **SIZES, **settings), attention)
    calls = [padded_tokens(2, 7), padded_tokens(3, 12), padded_tokens(1, 1)]
    ops = export_and_compare(module, calls, [0, 1], dynamo, tmp_path / "model.onnx")
    assert ops.items() >= {**composites, "ScaledDotProductAttention": 1}.items()
    assert not ops.keys() & {"Softmax", "ReduceMean", "Erf", "Tanh", "Sigmoid", "Shape"}


@pytest.mark.parametrize("dynamo", EXPORTERS)
def test_convolutional_model(dynamo, tmp_path):
    torch.manual_seed(0)
    module = nn.Sequential(
        nn.ZeroPad2d((0, 1, 0, 1)),
        nn.Conv2d(3, 8, 3, stride=2),
        nn.BatchNorm2d(8),
        nn.SiLU(),
        nn.MaxPool2d(2),
        nn.ConvTranspose2d(8, 4, 2, stride=2, groups=2),
        nn.BatchNorm2d(4),
        nn.Upsample(scale_factor=2, mode="bilinear"),
        nn.AdaptiveAvgPool2d(1),
        nn.Flatten(),
        nn.Linear(4, 5),
    )
    calls = [(torch.randn(2, 3, 16, 20),), (torch.randn(1, 3, 23, 12),)]
    ops = export_and_compare(module, calls, [0, 2, 3], dynamo, tmp_path / "model.onnx")
    assert not ops.keys() & {"Pad", "BatchNormalization", "Sigmoid"}


@pytest.mark.parametrize("dynamo", EXPORTERS)
def test_recurrent_model(dynamo, tmp_path):
    torch.manual_seed(0)
    calls = [(torch.randn(2, 5, 4),), (torch.randn(3, 5, 4),)]
    assert export_and_compare(Recurrent(), calls, [0], dynamo, tmp_path / "model.onnx")["LSTM"] == 1
