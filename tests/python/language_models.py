"""A tiny Llama with random weights: in PyTorch, and in folders as its exporters write them."""

import io
import json
import warnings

import numpy as np
import onnx
import tokenizers
import torch
from onnx import TensorProto, helper, numpy_helper

LAYERS, HEADS, GROUPS, HEAD, WIDTH, BLOCK, CONTEXT = 2, 4, 2, 16, 64, 32, 640
SPECIAL = ["<|endoftext|>", "<|im_start|>", "<|im_end|>"]
END = SPECIAL.index("<|im_end|>")
TEMPLATE = (
    "{% for m in messages %}"
    "{{ '<|im_start|>' + m['role'] + '\\n' + m['content'] + eos_token + '\\n' }}"
    "{% endfor %}"
    "{% if add_generation_prompt %}{{ '<|im_start|>assistant\\n' }}{% endif %}"
)
PASTS = [f"past_key_values.{i}.{kind}" for i in range(LAYERS) for kind in ("key", "value")]
PRESENTS = [name.replace("past_key_values", "present") for name in PASTS]
ANGLES = np.outer(np.arange(CONTEXT), 1e4 ** (-np.arange(0, HEAD, 2) / HEAD)).astype(np.float32)


def make_tokenizer():
    tokenizer = tokenizers.Tokenizer(tokenizers.models.BPE())
    byte_level = tokenizers.pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.pre_tokenizer, tokenizer.decoder = byte_level, tokenizers.decoders.ByteLevel()
    trainer = tokenizers.trainers.BpeTrainer(
        vocab_size=400,
        special_tokens=SPECIAL,
        initial_alphabet=byte_level.alphabet(),
        show_progress=False,
    )
    text = "user assistant system\n\nWhat is the capital of France? Hello there, how are you? é東"
    tokenizer.train_from_iterator([text], trainer)
    tokenizer.add_tokens(["<think>", "</think>"])
    return tokenizer


TOKENIZER = make_tokenizer()


class Llama(torch.nn.Module):
    """Its matrices are [outputs, inputs], and hold what 4 bits in blocks can."""

    def __init__(self, classes=None):
        super().__init__()
        self.classes = classes or TOKENIZER.get_vocab_size()
        rng = np.random.default_rng(0)
        shapes = {"lm_head": (self.classes, WIDTH)}
        for i in range(LAYERS):
            shapes[f"{i}.qkv_proj"] = (HEADS + 2 * GROUPS) * HEAD, WIDTH
            shapes[f"{i}.o_proj"] = WIDTH, WIDTH
            shapes[f"{i}.up_proj"] = 96, WIDTH
            shapes[f"{i}.down_proj"] = WIDTH, 96
        self.codes = {name: rng.integers(1, 16, shape, np.uint8) for name, shape in shapes.items()}
        self.scales = {
            name: rng.uniform(0.02, 0.06, (n, k // BLOCK)).astype(np.float32)
            for name, (n, k) in shapes.items()
        }
        self.matrices = {
            name: torch.tensor((codes - np.float32(8)) * self.scales[name].repeat(BLOCK, 1))
            for name, codes in self.codes.items()
        }
        self.embedding = torch.tensor(rng.standard_normal((self.classes, WIDTH), np.float32))

    def forward(self, ids, mask, positions, *pasts):
        def norm(x):
            return x * torch.rsqrt((x * x).mean(-1, keepdim=True) + 1e-5)

        def rotated(x):
            angles = torch.tensor(ANGLES)[positions][:, None]
            low, high, cos, sin = (
                x[..., : HEAD // 2],
                x[..., HEAD // 2 :],
                angles.cos(),
                angles.sin(),
            )
            return torch.cat([low * cos - high * sin, high * cos + low * sin], -1)

        x, presents = self.embedding[ids], []
        seen = torch.arange(mask.shape[1]) <= positions[:, None, :, None]
        seen = seen & (mask[:, None, None] == 1)
        for i in range(LAYERS):
            qkv = norm(x) @ self.matrices[f"{i}.qkv_proj"].T
            heads = qkv.reshape(x.shape[0], x.shape[1], -1, HEAD).transpose(1, 2)
            q, k, v = heads.split([HEADS, GROUPS, GROUPS], 1)
            k, v = torch.cat([pasts[2 * i], rotated(k)], 2), torch.cat([pasts[2 * i + 1], v], 2)
            presents += [k, v]
            group_of = torch.arange(HEADS) // (HEADS // GROUPS)
            scores = rotated(q) @ k[:, group_of].transpose(2, 3) / HEAD**0.5
            attended = scores.masked_fill(~seen, -1e30).softmax(-1) @ v[:, group_of]
            x = x + attended.transpose(1, 2).flatten(2) @ self.matrices[f"{i}.o_proj"].T
            up = norm(x) @ self.matrices[f"{i}.up_proj"].T
            x = x + (up * up.sigmoid()) @ self.matrices[f"{i}.down_proj"].T
        return norm(x) @ self.matrices["lm_head"].T, *presents

    def logits(self, ids):
        ids = torch.as_tensor(ids)
        pasts = [torch.zeros(len(ids), GROUPS, 0, HEAD)] * len(PASTS)
        positions = torch.arange(ids.shape[1]).expand_as(ids)
        return self(ids, torch.ones_like(ids), positions, *pasts)[0]

    def greedy(self, prompt, count):
        ids = list(prompt)
        for _ in range(count):
            ids.append(int(self.logits([ids])[0, -1].argmax()))
            if ids[-1] == END:
                return ids[len(prompt) : -1]
        return ids[len(prompt) :]


def as_genai_builds_it(llama, four_bits=True, last_logits_only=True, accuracy_level=0):
    nodes, weights = [], []

    def weight(name, array):
        weights.append(numpy_helper.from_array(np.asarray(array), name))
        return name

    def add(op, *inputs, outputs=(), **attributes):
        outputs = outputs or [f"value_{len(nodes)}"]
        domain, _, op = op.rpartition(".")
        nodes.append(helper.make_node(op, inputs, outputs, domain=domain, **attributes))
        return outputs[0]

    def product(x, name, **options):
        codes = llama.codes[name]
        n, k = codes.shape
        if not four_bits:
            return add("MatMul", x, weight(f"{name}.weight", llama.matrices[name].T), **options)
        packed = (codes[:, ::2] | codes[:, 1::2] << 4).reshape(n, -1, BLOCK // 2)
        operands = weight(f"{name}.weight", packed), weight(f"{name}.scales", llama.scales[name])
        options |= {"K": k, "N": n, "block_size": BLOCK, "accuracy_level": accuracy_level}
        return add("com.microsoft.MatMulNBits", x, *operands, bits=4, **options)

    def norm(x):
        return add("SimplifiedLayerNormalization", x, "ones", axis=-1, epsilon=1e-5, stash_type=1)

    weight("ones", np.ones(WIDTH, np.float32))
    lengths = add("ReduceSum", "attention_mask", weight("axis", [1]), keepdims=0)
    last = add("Cast", add("Sub", lengths, "axis"), to=TensorProto.INT32)
    total = add("Gather", add("Shape", "attention_mask"), weight("one", 1))
    total = add("Cast", total, to=TensorProto.INT32)
    tables = weight("cos_cache", np.cos(ANGLES)), weight("sin_cache", np.sin(ANGLES))
    x = add("Gather", weight("embedding", llama.embedding), "input_ids")
    for i in range(LAYERS):
        attended = add(
            "com.microsoft.GroupQueryAttention",
            *(product(norm(x), f"{i}.qkv_proj"), "", "", *PASTS[2 * i : 2 * i + 2]),
            *(last, total, *tables),
            outputs=[f"attended_{i}", *PRESENTS[2 * i : 2 * i + 2]],
            num_heads=HEADS,
            kv_num_heads=GROUPS,
            do_rotary=1,
        )
        x = add("Add", x, product(attended, f"{i}.o_proj"))
        up = product(norm(x), f"{i}.up_proj")
        x = add("Add", x, product(add("Mul", up, add("Sigmoid", up)), f"{i}.down_proj"))
    x = norm(x)
    if last_logits_only:
        x = add("Unsqueeze", add("Gather", x, weight("minus_one", -1), axis=1), "axis")
    product(x, "lm_head", outputs=["logits"])

    def ports(names, dtype, *shape):
        return [helper.make_tensor_value_info(name, dtype, shape) for name in names]

    int64, float32 = TensorProto.INT64, TensorProto.FLOAT
    inputs = ports(["input_ids"], int64, "batch_size", "sequence_length")
    inputs += ports(["attention_mask"], int64, "batch_size", "total_sequence_length")
    inputs += ports(PASTS, float32, "batch_size", GROUPS, "past_sequence_length", "kv_cache_dim")
    positions = 1 if last_logits_only else "sequence_length"
    outputs = ports(["logits"], float32, "batch_size", positions, llama.classes)
    outputs += ports(PRESENTS, float32, "batch_size", GROUPS, "total_sequence_length", None)
    opsets = [helper.make_opsetid("", 21), helper.make_opsetid("com.microsoft", 1)]
    graph = helper.make_graph(nodes, "main", inputs, outputs, weights)
    return helper.make_model(graph, opset_imports=opsets, ir_version=10)


def as_optimum_exports_it(llama):
    axes = {name: {0: "batch_size", 2: "past_sequence_length"} for name in PASTS}
    axes |= {name: {0: "batch_size", 2: "past_sequence_length + 1"} for name in PRESENTS}
    axes["attention_mask"] = {0: "batch_size", 1: "past_sequence_length + 1"}
    for name in ("input_ids", "position_ids", "logits"):
        axes[name] = {0: "batch_size", 1: "sequence_length"}
    ids, file = torch.ones(2, 3, dtype=torch.int64), io.BytesIO()
    pasts = [torch.zeros(2, GROUPS, 4, HEAD) for _ in PASTS]
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        torch.onnx.export(
            llama,
            (ids, torch.ones(2, 7, dtype=torch.int64), ids + 4, *pasts),
            file,
            input_names=["input_ids", "attention_mask", "position_ids", *PASTS],
            output_names=["logits", *PRESENTS],
            dynamic_axes=axes,
            dynamo=False,
        )
    return onnx.load_from_string(file.getvalue())


def merged(model):
    """With the whole graph in both branches of an If, as Optimum joins its two decoders."""
    graph, branches = model.graph, {}
    for branch in ("then_branch", "else_branch"):
        body = helper.make_graph(graph.node, branch, [], graph.output)
        own = {name for node in body.node for name in node.output}
        for node in body.node:
            for names in (node.input, node.output):
                names[:] = [f"{branch}/{name}" if name in own else name for name in names]
        for output in body.output:
            output.name = f"{branch}/{output.name}"
        branches[branch] = body
    outputs = [output.name for output in graph.output]
    del graph.node[:]
    graph.node.append(helper.make_node("If", ["use_cache_branch"], outputs, **branches))
    graph.input.append(helper.make_tensor_value_info("use_cache_branch", TensorProto.BOOL, [1]))
    return model


def write_folder(folder, model, template=TEMPLATE):
    """With the settings where the exporter of that kind of model puts them."""
    folder.mkdir(exist_ok=True)
    onnx.save(model, folder / "model.onnx")
    TOKENIZER.save(str(folder / "tokenizer.json"))
    files = {"tokenizer_config.json": {"eos_token": SPECIAL[END], "model_max_length": 1e30}}
    if model.producer_name == "pytorch":
        files["config.json"] = {"max_position_embeddings": CONTEXT, "eos_token_id": END}
        files["tokenizer_config.json"]["chat_template"] = template
    else:
        settings = {"context_length": CONTEXT, "eos_token_id": [END]}
        files["genai_config.json"] = {"model": {**settings, "decoder": {"filename": "model.onnx"}}}
        (folder / "chat_template.jinja").write_text(template)
    for name, contents in files.items():
        (folder / name).write_text(json.dumps(contents, indent=2))
    return folder
