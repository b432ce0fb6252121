"""Small modules that between them meet all that PyTorch's exporter does to parameters."""

import torch
import torchvision
import transformers
from torch import nn


def as_if_trained(module):
    for name, tensor in module.state_dict().items():
        if tensor.is_floating_point():
            tensor += 0.1 * (torch.rand_like if "running" in name else torch.randn_like)(tensor)
    return module


class Logits(nn.Module):
    def __init__(self, model, **options):
        super().__init__()
        self.model, self.options = model, options

    def forward(self, x):
        return self.model(x, attention_mask=x >= 0, **self.options).logits


class Images(nn.Module):
    """Buffers, a folded BatchNorm and one that is not, other norms, and a zero bias."""

    def __init__(self):
        super().__init__()
        self.register_buffer("center", torch.tensor([0.5, 0.45, 0.4]).view(3, 1, 1))
        self.register_buffer("std", torch.tensor([0.23, 0.22, 0.21]).view(3, 1, 1))
        self.layers = nn.Sequential(
            *(nn.Conv2d(3, 6, 3, bias=False), nn.BatchNorm2d(6, eps=1e-3), nn.PReLU(6)),
            *(nn.ConvTranspose2d(6, 6, 2), nn.GroupNorm(2, 6), nn.PReLU(6), nn.BatchNorm2d(6)),
            *(nn.Conv2d(6, 6, 1), nn.Tanh(), nn.AdaptiveAvgPool2d(1), nn.Flatten()),
        )
        self.head = nn.Linear(6, 4)
        nn.init.zeros_(self.layers[7].bias)
        nn.init.zeros_(self.head.bias)

    def forward(self, x):
        return self.head(self.layers((x - self.center) / self.std))


class Recurrent(nn.Module):
    def __init__(self):
        super().__init__()
        self.lstm = nn.LSTM(5, 6, num_layers=2, bidirectional=True, batch_first=True)
        self.gru = nn.GRU(12, 4, batch_first=True)

    def forward(self, x):
        return self.gru(self.lstm(x)[0])[0]


class Block(nn.Module):
    """Two equal norms of one input, and a scale that is reshaped."""

    def __init__(self):
        super().__init__()
        self.left, self.right = nn.LayerNorm(8), nn.LayerNorm(8)
        self.gamma = nn.Parameter(torch.full((8,), 0.5))

    def forward(self, x):
        return x + (self.left(x).sin() + self.right(x).cos()) * self.gamma.view(1, 1, -1)


class Tokens(nn.Module):
    """A padding row, a tied head, a class token, scalars, functions of parameters and detach."""

    def __init__(self):
        super().__init__()
        self.table, self.head = nn.Embedding(7, 8, padding_idx=2), nn.Linear(8, 7, bias=False)
        self.head.weight = self.table.weight
        self.token = nn.Parameter(torch.zeros(1, 1, 8))
        self.mixer = nn.Parameter(torch.randn(8, 8) / 4)
        self.log_rate = nn.Parameter(torch.randn(8) / 4)
        self.log_scale = nn.Parameter(torch.tensor(-0.5))
        self.blocks = nn.Sequential(Block(), Block())
        self.register_buffer("positions", torch.sin(torch.arange(6)[:, None] * torch.arange(8)))

    def forward(self, ids):
        x = torch.cat([self.token.expand(len(ids), -1, -1), self.table(ids)], 1) + self.positions
        x = self.blocks(x) @ self.mixer.T * -self.log_rate.exp()
        return self.head(x * x.tanh().detach()) * self.log_scale.exp()


class Decoder(nn.Module):
    """Its layers start as copies of one another, and split their packed projections."""

    def __init__(self):
        super().__init__()
        layer = nn.TransformerDecoderLayer(8, 2, 12, batch_first=True)
        self.layers = nn.TransformerDecoder(layer, 2)

    def forward(self, x):
        return self.layers(x, x.cos())


def llama():
    sizes = {"hidden_size": 16, "intermediate_size": 24, "num_hidden_layers": 1, "vocab_size": 20}
    config = transformers.LlamaConfig(**sizes, num_attention_heads=4, num_key_value_heads=2)
    return Logits(transformers.LlamaForCausalLM(config), use_cache=False), torch.randint(20, (3, 6))


def gemma():
    sizes = {"hidden_size": 16, "intermediate_size": 24, "num_hidden_layers": 1, "vocab_size": 20}
    config = transformers.GemmaConfig(
        **sizes, num_attention_heads=2, num_key_value_heads=2, head_dim=8
    )
    return Logits(transformers.GemmaForCausalLM(config), use_cache=False), torch.randint(20, (3, 6))


def masked_bert():
    sizes = {"hidden_size": 8, "intermediate_size": 12, "num_hidden_layers": 1, "vocab_size": 20}
    config = transformers.BertConfig(**sizes, num_attention_heads=2, max_position_embeddings=6)
    return Logits(as_if_trained(transformers.BertForMaskedLM(config))), torch.randint(20, (3, 6))


def gpt2(positions=6):
    sizes = {"vocab_size": 20, "n_embd": 16, "n_layer": 1, "n_head": 2, "n_positions": positions}
    model = transformers.GPT2LMHeadModel(transformers.GPT2Config(**sizes))
    return Logits(as_if_trained(model), use_cache=False), torch.randint(20, (3, 6))


def vit():
    model = torchvision.models.VisionTransformer(16, 8, 1, 2, 8, 12, num_classes=4)
    return model, torch.rand(3, 3, 16, 16)


def swin():
    model = torchvision.models.SwinTransformer([2, 2], 8, [2], [2], [2, 2], num_classes=4)
    return model, torch.rand(3, 3, 8, 8)


MODULES = {
    "images": lambda: (Images(), torch.rand(6, 3, 7, 7)),
    "recurrent": lambda: (Recurrent(), torch.rand(4, 3, 5)),
    "tokens": lambda: (Tokens(), torch.randint(7, (4, 5))),
    "decoder": lambda: (Decoder(), torch.rand(4, 5, 8)),
    "llama": llama,
    "gemma": gemma,
    "masked bert": masked_bert,
    "gpt2": gpt2,
    "vit": vit,
    "trained images": lambda: (as_if_trained(Images()), torch.rand(6, 3, 7, 7)),
    "swin": swin,
}
