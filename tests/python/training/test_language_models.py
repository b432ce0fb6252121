"""LoRA on decoders, in 4 bits and in floats, against PyTorch and ONNX Runtime."""

import runpy
import sys

import numpy as np
import onnx
import onnxruntime
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal

import plait
from checkout import EXAMPLES
from language_models import (
    GROUPS,
    HEAD,
    PASTS,
    Llama,
    as_genai_builds_it,
    as_optimum_exports_it,
    merged,
    write_folder,
)

LORA = plait.LoRA(["*qkv_proj*", "*o_proj*"], rank=4, alpha=8)
LOSS = plait.CrossEntropy("logits")
# Enough for the logits to be computed in parts.
WIDE = 4096


def batch_for(llama, length=100):
    rng = np.random.default_rng(0)
    ids = rng.integers(0, llama.classes, (2, length + 1))
    labels = np.where(rng.random((2, length)) < 0.2, -100, ids[:, 1:])
    return {"input_ids": ids[:, :-1], "attention_mask": np.ones_like(labels), "labels": labels}


def empty_cache():
    return {name: np.zeros((2, GROUPS, 0, HEAD), np.float32) for name in PASTS}


def pytorch_steps(llama, weights, batch, steps, rate):
    """The losses, and then the logits."""
    factors = {n: torch.tensor(w, requires_grad=True) for n, w in weights.items() if "lora" in n}
    frozen, optimizer, losses = dict(llama.matrices), torch.optim.SGD(factors.values(), rate), []
    for _ in range(steps + 1):
        for name in {name.partition(".weight")[0] for name in factors}:
            product = factors[f"{name}.weight.lora_B"] @ factors[f"{name}.weight.lora_A"]
            llama.matrices[name] = frozen[name] + product * LORA.alpha / LORA.rank
        logits = llama.logits(batch["input_ids"])
        loss = torch.nn.functional.cross_entropy(logits.mT, torch.tensor(batch["labels"]))
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
    return losses[:-1], logits.detach()


@pytest.mark.parametrize(
    ("classes", "four_bits", "last_logits_only", "is_merged"),
    [(None, True, False, False), (WIDE, True, True, False), (WIDE, False, False, False)]
    + [(None, True, False, True)],
)
def test_lora_follows_pytorch(classes, four_bits, last_logits_only, is_merged, tmp_path):
    llama = Llama(classes)
    model, batch = as_genai_builds_it(llama, four_bits, last_logits_only), batch_for(llama)
    file = (merged(model) if is_merged else model).SerializeToString()
    trainer = plait.Trainer(file, LOSS, plait.SGD(0.3), lora=LORA)
    assert [port.name for port in trainer.inputs] == list(batch) and len(trainer.trainable) == 8
    losses, logits = pytorch_steps(llama, trainer.weights(), batch, 3, 0.3)
    results = [trainer.step(batch) for _ in losses]
    assert list(results[0]) == ["loss"] and losses[-1] < losses[0] - 0.01
    assert_allclose([result["loss"] for result in results], losses, rtol=1e-5)
    assert_allclose(trainer.evaluate(batch)["logits"], logits, atol=2e-3)

    trainer.save(tmp_path / "tuned.onnx")
    feeds = {**empty_cache(), **batch, **({"use_cache_branch": [True]} if is_merged else {})}
    del feeds["labels"]
    saved = onnxruntime.InferenceSession(tmp_path / "tuned.onnx").run(["logits"], feeds)[0]
    assert_allclose(saved, logits[:, -1:] if last_logits_only else logits, atol=2e-3)
    before, after = plait.load(file).weights(), plait.load(tmp_path / "tuned.onnx").weights()
    assert set(after) - set(before) == (set(trainer.trainable) if four_bits else set())
    for name in before if four_bits else []:
        assert_array_equal(after[name], before[name], strict=True)


def test_a_step_holds_neither_float_weights_nor_all_logits():
    llama = Llama(8 * WIDE)
    batch, head_bytes = batch_for(llama, 512), llama.matrices["lm_head"].nbytes
    logit_bytes = 4 * batch["labels"].size * llama.classes
    file = as_genai_builds_it(llama).SerializeToString()
    options = {"lora": LORA, "memory_limit": logit_bytes * 3 // 4}
    assert np.isfinite(plait.Trainer(file, LOSS, **options).step(batch)["loss"])
    with pytest.raises(plait.Error, match="memory"):
        plait.Trainer(file, LOSS, outputs=["logits"], **options).step(batch)
    # The embedding is in floats, and has the size that the head would have.
    small = plait.Trainer(file, LOSS, lora=LORA, memory_limit=2 * head_bytes)
    assert np.isfinite(small.step(batch_for(llama, 2))["loss"])


@pytest.mark.parametrize("options", [{}, {"recompute": True}])
@pytest.mark.parametrize("head", ["tied and capped", "gemm"])
def test_logits_in_parts_give_the_same_step(head, options):
    rng, b = np.random.default_rng(0), plait.Builder()
    table = b.weight("table", rng.standard_normal((WIDE, 8), np.float32))
    x = b.tanh(b.gather(table, b.input("ids", "int64", ["n"])) * b.weight("w", np.ones(8, "f")))
    bias = b.weight("bias", rng.standard_normal(WIDE, np.float32))
    if head == "gemm":
        b.output("logits", b.gemm(x, table, bias, trans_b=True))
    else:
        b.output("logits", b.tanh((x @ b.transpose(table) + bias) / 5) * 5)
    in_parts, whole = (
        plait.Trainer(b.build(), LOSS, plait.SGD(1), ["w"], outputs=outputs, **options)
        for outputs in (["loss"], ["loss", "logits"])
    )
    for rows in (1, 128, 300):
        batch = {"ids": rng.integers(0, WIDE, rows), "labels": rng.integers(0, WIDE, rows)}
        batch["labels"][1::7] = -100
        assert_allclose(in_parts.evaluate(batch)["loss"], whole.evaluate(batch)["loss"], rtol=1e-5)
        assert_allclose(in_parts.step(batch)["loss"], whole.step(batch)["loss"], rtol=1e-5)
        assert_allclose(in_parts.weights()["w"], whole.weights()["w"], atol=1e-5)
    batch["labels"][:] = -100
    assert in_parts.step(batch)["loss"] == whole.step(batch)["loss"] == 0
    assert_allclose(in_parts.weights()["w"], whole.weights()["w"], atol=1e-5)


def test_large_frozen_matrices_are_held_once():
    rng, b = np.random.default_rng(0), plait.Builder()
    matrices = [rng.random((2048, 2048), np.float32) / 1000 for _ in range(8)]
    y = b.input("x", "float32", [2, 2048]) * b.weight("gain", np.ones(2048, np.float32))
    for i, matrix in enumerate(matrices):
        y = y @ b.weight(f"w{i}", matrix)
    b.output("loss", b.reduce_sum(y))
    size, x = sum(matrix.nbytes for matrix in matrices), np.ones((2, 2048), np.float32)
    with pytest.raises(plait.Error, match="memory"):
        plait.Trainer(b.build(), trainable=["gain"], memory_limit=size - 1)
    trainer = plait.Trainer(b.build(), "loss", plait.SGD(1), ["gain"], memory_limit=size * 5 // 4)
    trainer.set_weights({"w0": 2 * matrices[0]})
    slopes = 2 * np.linalg.multi_dot([*matrices, np.full(2048, 2, np.float32)])
    assert_allclose(trainer.evaluate({"x": x})["loss"], slopes.sum(), rtol=1e-4)
    trainer.step({"x": x})
    assert_allclose(trainer.weights()["gain"], 1 - slopes, rtol=1e-4)


def test_an_export_trains_without_its_cache():
    llama = Llama()
    batch = batch_for(llama, 12) | {"position_ids": np.tile(np.arange(12), (2, 1))}
    logits = llama.logits(batch["input_ids"])
    expected = torch.nn.functional.cross_entropy(logits.mT, torch.tensor(batch["labels"]))
    b = plait.Builder(plait.load(as_optimum_exports_it(llama).SerializeToString()))
    b.output("scaled", b.value("logits") * b.weight("gain", np.ones(1, np.float32)))
    trainer = plait.Trainer(b.build(), plait.CrossEntropy("scaled"), trainable=["gain"])
    assert_allclose(trainer.evaluate(batch | empty_cache())["loss"], expected, rtol=1e-5)
    assert_allclose(trainer.step(batch | empty_cache())["loss"], expected, rtol=1e-5)
    with pytest.raises(plait.Error, match="with no past; leave 'past_key_values.0.key' out"):
        trainer.step(batch | {PASTS[0]: np.zeros((2, GROUPS, 1, HEAD), np.float32)})


def test_a_tuned_file_resumes_and_takes_further_adapters(tmp_path):
    llama = Llama()
    file, batch = as_genai_builds_it(llama).SerializeToString(), batch_for(llama, 8)
    first, resumed = (plait.Trainer(file, LOSS, plait.Adam(0.01), lora=LORA) for _ in range(2))
    first.step(batch)
    first.save_checkpoint(tmp_path / "run.safetensors")
    resumed.load_checkpoint(tmp_path / "run.safetensors")
    assert first.step(batch)["loss"] == resumed.step(batch)["loss"]

    second = plait.Trainer(first.model().to_bytes(), LOSS, plait.Adam(0.01), lora=LORA)
    assert len(second.trainable) == 8 and not set(second.trainable) & set(first.trainable)
    assert_allclose(second.step(batch)["loss"], first.evaluate(batch)["loss"], rtol=1e-5)
    third = plait.Trainer(second.model(), LOSS, lora=LORA)
    assert_allclose(third.step(batch)["loss"], second.evaluate(batch)["loss"], rtol=1e-5)


@pytest.mark.parametrize("dtype", [np.float32, np.float16])
@pytest.mark.parametrize("zeros", [None, "packed", "floats"])
@pytest.mark.parametrize(("bits", "block"), [(2, 16), (4, 32), (8, 128)])
def test_the_gradient_kernel_matches_dequantized_weights(bits, block, zeros, dtype):
    """The depth ends inside a block, and the rows take several slabs."""
    rng, (n, k) = np.random.default_rng(0), (900, 330)
    blocks = -(-k // block)

    def packed(codes):
        filled = np.pad(codes, [(0, 0), (0, -codes.shape[1] % (8 // bits))])
        shifted = filled.reshape(n, -1, 8 // bits) << np.arange(0, 8, bits)
        return shifted.sum(-1).astype(np.uint8)

    codes, points = (rng.integers(0, 2**bits, (n, size)) for size in (blocks * block, blocks))
    scales = (rng.random((n, blocks)) / 2**bits).astype(dtype)
    given = {None: None, "packed": packed(points), "floats": points.astype(dtype)}[zeros]
    centres = points.repeat(block, 1) if zeros else 2 ** (bits - 1)
    matrix = ((codes - centres) * scales.repeat(block, 1))[:, :k]

    b = plait.Builder()
    x, dy = b.input("x", dtype, [2, "m", k]), b.input("dy", dtype, [2, "m", n])
    operands = [x, packed(codes).reshape(n, blocks, -1), scales, given]
    y = b.op("com.microsoft.MatMulNBits", operands, K=k, N=n, bits=bits, block_size=block)
    b.output("loss", b.reduce_sum(y * dy))
    session = plait.Session(plait.grad(b.build(), wrt=["x"]), outputs=["Gradient___x"])
    for rows in (0, 1, 40):
        feeds = {"x": np.zeros((2, rows, k), dtype), "dy": rng.random((2, rows, n)).astype(dtype)}
        actual = session.run(feeds)["Gradient___x"]
        tolerance = 1e-4 if dtype == np.float32 else 2e-2
        assert_allclose(actual, feeds["dy"] @ matrix, atol=tolerance, rtol=tolerance / 10)


def test_the_example_teaches_a_model_its_answers(tmp_path, monkeypatch, capsys):
    write_folder(tmp_path, as_genai_builds_it(Llama()))
    options = ["--steps", "120", "--rate", "0.02"]
    monkeypatch.setattr(sys, "argv", ["fine_tune_chat.py", str(tmp_path), *options])
    example = runpy.run_path(str(EXAMPLES / "fine_tune_chat.py"), run_name="__main__")
    question, answer = example["LESSONS"][0]
    assert f"after: {answer}" in capsys.readouterr().out.split(question)[-1]
    assert "MatMulNBits" in {node.op_type for node in onnx.load(tmp_path / "tuned.onnx").graph.node}
