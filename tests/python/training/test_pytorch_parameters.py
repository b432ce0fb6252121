"""A file of torch.onnx.export, with its defaults, trains what PyTorch trains."""

import copy
import functools
import io
import warnings

import numpy as np
import onnx
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal
from torch import nn

import plait
import plait.torch
from checkout import TEST_DATA
from op_harness import run_onnxruntime
from torch_modules import MODULES

WHOLE = ["images", "recurrent", "tokens", "decoder", "llama", "gemma", "gpt2", "vit"]
RATE, STEPS = 0.1, 4


def export(module, x, **options):
    ports = {"input_names": ["x"], "output_names": ["logits"]}
    with warnings.catch_warnings(action="ignore"):
        if options.get("dynamo", True):
            program = torch.onnx.export(module, (x,), verbose=False, **ports, **options)
            return program.model_proto.SerializeToString()
        file = io.BytesIO()
        torch.onnx.export(module, (x,), file, **ports, **options)
        return file.getvalue()


@functools.cache
def cached_example(name, training, options):
    torch.manual_seed(0)
    module, x = MODULES[name]()
    with torch.no_grad():
        *shape, classes = module.eval()(x).shape
    batch = {"x": x, "labels": torch.randint(classes, shape)}
    return module, export(copy.deepcopy(module.train(training)), x, **dict(options)), batch


def example(name, training=False, **options):
    module, file, batch = cached_example(name, training, tuple(options.items()))
    return copy.deepcopy(module), file, batch


def trainer_of(file, optimizer=None, **options):
    with warnings.catch_warnings(action="ignore"):
        return plait.Trainer(
            file, plait.CrossEntropy("logits"), optimizer or plait.SGD(RATE), **options
        )


def losses_in_plait(trainer, batch):
    return [float(trainer.step(batch)["loss"]) for _ in range(STEPS)]


def losses_in_pytorch(module, batch):
    optimizer, losses = torch.optim.SGD(module.parameters(), RATE), []
    for _ in range(STEPS):
        optimizer.zero_grad()
        logits = module(batch["x"]).flatten(0, -2)
        loss = nn.functional.cross_entropy(logits, batch["labels"].flatten())
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
    return losses


def state_dict(trainer):
    return {name: torch.tensor(array) for name, array in trainer.weights().items()}


@pytest.mark.parametrize(
    ("name", "options"),
    [(name, {}) for name in WHOLE]
    + [("trained images", {"optimize": False}), ("llama", {"opset_version": 23})],
)
def test_the_steps_and_the_state_dict_are_pytorchs(name, options):
    module, file, batch = example(name, **options)
    trainer = trainer_of(file)
    assert trainer.trainable == list(dict(module.named_parameters()))
    assert_allclose(losses_in_plait(trainer, batch), losses_in_pytorch(module, batch), rtol=1e-4)
    expected = copy.deepcopy(module.state_dict())
    module.load_state_dict(state_dict(trainer))
    torch.testing.assert_close(module.state_dict(), expected, rtol=1e-3, atol=1e-5)


@pytest.mark.parametrize("name", ["images", "recurrent", "tokens", "decoder", "llama", "vit"])
def test_a_file_that_has_lost_nothing_gets_no_warning(name):
    with warnings.catch_warnings(action="error"):
        plait.Trainer(example(name)[1], plait.CrossEntropy("logits"))


@pytest.mark.parametrize("name", ["images", "recurrent", "tokens"])
def test_the_saved_model_runs_elsewhere_and_trains_on(name):
    module, file, batch = example(name)
    first = trainer_of(file)
    losses = losses_in_plait(first, batch)
    saved = first.model().to_bytes()
    onnx.checker.check_model(saved)
    (logits,) = run_onnxruntime(saved, {"x": batch["x"].numpy()})
    assert_allclose(logits, first.evaluate(batch)["logits"], atol=1e-4)
    second = trainer_of(saved)
    assert list(second.weights()) == list(first.weights())
    expected = losses_in_pytorch(module, batch) + losses_in_pytorch(module, batch)
    assert_allclose(losses + losses_in_plait(second, batch), expected, rtol=2e-4)


def test_the_notes_survive_saving_an_untrained_model():
    _, file, _ = example("tokens")
    assert trainer_of(plait.load(file).to_bytes()).trainable == trainer_of(file).trainable


def test_a_table_that_was_folded_into_a_lookup_trains_alike_and_is_reported():
    module, file, batch = example("swin")
    with pytest.warns(match=r"relative_position_bias_table.*optimize=False"):
        trainer = plait.Trainer(file, plait.CrossEntropy("logits"), plait.SGD(RATE))
    assert trainer.trainable == list(dict(module.named_parameters()))
    assert_allclose(losses_in_plait(trainer, batch), losses_in_pytorch(module, batch), rtol=1e-4)


def test_a_batch_norm_whose_values_are_lost_still_loads_into_pytorch():
    module, file, batch = example("trained images")
    with pytest.warns(match="folded 1 of the BatchNorm.*optimize=False"):
        trainer = plait.Trainer(file, plait.CrossEntropy("logits"), plait.SGD(RATE))
    assert_allclose(trainer.evaluate(batch)["logits"], module(batch["x"]).detach(), atol=1e-5)
    losses_in_plait(trainer, batch)
    module.load_state_dict(state_dict(trainer))
    assert_allclose(trainer.evaluate(batch)["logits"], module(batch["x"]).detach(), atol=1e-5)


@pytest.mark.parametrize(
    ("name", "options"), [("images", {}), ("trained images", {"optimize": False})]
)
def test_a_module_that_was_exported_in_training_mode_trains_in_it(name, options):
    module, file, batch = example(name, training=True, **options)
    losses = losses_in_plait(trainer_of(file), batch)
    assert_allclose(losses, losses_in_pytorch(module, batch), rtol=1e-4)


@pytest.mark.parametrize(
    ("name", "options", "cause"),
    [
        ("images", {}, "folded BatchNorm"),
        ("images", {"dynamo": False}, "folded BatchNorm"),
        ("decoder", {}, "no Dropout"),
    ],
)
def test_training_mode_names_what_the_file_has_lost(name, options, cause):
    with pytest.warns(match=f"{cause}.*train\\(\\).*do_constant_folding=False"):
        plait.Trainer(example(name, **options)[1], plait.CrossEntropy("logits"), training_mode=True)


def test_training_mode_misses_dropout_beside_a_batch_norm():
    module = nn.Sequential(nn.BatchNorm1d(4), nn.Dropout(), nn.Linear(4, 3))
    with pytest.warns(match=r"after eval\(\)"):
        file = export(module.eval(), torch.rand(5, 4))
        plait.Trainer(file, plait.CrossEntropy("logits"), training_mode=True)


def test_a_scale_of_one_that_the_exporter_dropped_is_reported():
    class Tempered(nn.Linear):
        def forward(self, x):
            return super().forward(x) / self.temperature

    module = Tempered(4, 3)
    module.temperature = nn.Parameter(torch.tensor(1.0))
    with pytest.warns(match="temperature.*optimize=False"):
        plait.Trainer(export(module.eval(), torch.rand(5, 4)), plait.CrossEntropy("logits"))


def name_in_file(file, parameter):
    graph = onnx.load_from_string(file).graph
    sources = {v.name: entry.value for v in graph.value_info for entry in v.metadata_props}
    return next(name for name, source in sources.items() if source == f"['{parameter}']")


def test_a_matrix_goes_by_either_name():
    _, file, batch = example("llama")
    query = "model.model.layers.0.self_attn.q_proj.weight"
    stored = name_in_file(file, query)
    for target in ("*q_proj*", query, stored):
        assert trainer_of(file, trainable=target).trainable == [query]
        adapted = trainer_of(file, plait.Adam(0.05), lora=plait.LoRA([target], rank=2))
        assert adapted.trainable == [f"{query}.lora_A", f"{query}.lora_B"]
    losses = losses_in_plait(adapted, batch)
    assert losses[-1] < losses[0]
    merged = plait.Session(adapted.model()).run({"x": batch["x"]})["logits"]
    assert_allclose(merged, adapted.evaluate(batch)["logits"], atol=1e-5)


@pytest.mark.parametrize("name", ["gpt2", "recurrent", "tokens"])
def test_set_weights_takes_the_files_own_weights(name):
    _, file, batch = example(name)
    trainer = trainer_of(file)
    before = trainer.weights()
    losses_in_plait(trainer, batch)
    stored = plait.load(file).weights()
    trainer.set_weights(stored)
    after = trainer.weights()
    for key in before if name != "tokens" else ["table.weight", "token", "mixer", "log_rate"]:
        assert_array_equal(after[key], before[key], err_msg=key)


def test_tied_names_are_one_weight():
    trainer = trainer_of(example("tokens")[1], trainable="head.*")
    assert trainer.trainable == ["table.weight"]
    zeros = np.zeros((7, 8), np.float32)
    with pytest.raises(plait.Error, match="one weight"):
        trainer.set_weights({"head.weight": zeros, "table.weight": zeros + 1})
    trainer.set_weights({"head.weight": zeros})
    assert not trainer.weights()["table.weight"].any()


def test_a_bias_that_a_head_shares_with_its_last_layer_has_both_names():
    weights = trainer_of(example("masked bert")[1]).weights()
    head = "model.cls.predictions"
    assert_array_equal(weights[f"{head}.bias"], weights[f"{head}.decoder.bias"])


def test_a_new_head_trains_as_pytorchs_does():
    module, file, batch = example("images")
    module.head = nn.Linear(6, 5)
    features = onnx.load_from_string(file).graph.node[-1].input[0]
    b = plait.Builder(file, up_to=features)
    weight, bias = (b.weight(f"head.{n}", p.detach()) for n, p in module.head.named_parameters())
    b.output("logits", b.value(features) @ b.transpose(weight) + bias)
    trainer = trainer_of(b.build().to_bytes())
    assert [port.name for port in trainer.outputs] == ["logits", "loss"]
    assert sorted(trainer.trainable) == sorted(dict(module.named_parameters()))
    assert_allclose(losses_in_plait(trainer, batch), losses_in_pytorch(module, batch), rtol=1e-4)
    module.load_state_dict(state_dict(trainer))


def test_a_torch_module_has_the_same_parameters():
    module, file, batch = example("tokens")
    wrapped = plait.torch.Module(file)
    assert dict(wrapped.named_parameters()).keys() == dict(module.named_parameters()).keys()
    assert_allclose(losses_in_pytorch(wrapped, batch), losses_in_pytorch(module, batch), rtol=1e-4)


@pytest.mark.parametrize("name", ["gpt2", "trained images"])
def test_the_older_exporters_file_trains_by_role(name):
    module, file, batch = example(name, dynamo=False, do_constant_folding=name == "gpt2")
    losses = losses_in_plait(trainer_of(file), batch)
    assert_allclose(losses, losses_in_pytorch(module, batch), rtol=1e-4)


@pytest.mark.parametrize(("run", "options"), [("all", {}), ("biases", {"trainable": "*.bias"})])
def test_a_checkpoint_of_the_files_weights_gives_its_model_and_goes_on(run, options, tmp_path):
    """Each was written after three steps, and has the results of the three steps that followed."""
    folder = TEST_DATA / "export_v1"
    expected = dict(np.load(folder / "results.npz"))
    batch = {"x": expected["x"], "labels": expected["labels"]}
    path = folder / f"{run}.safetensors"
    for logits in expected[run]:
        trainer = trainer_of(folder / "model.onnx", plait.Adam(0.05), **options)
        with pytest.warns(match="as the ONNX file stores them"):
            trainer.load_checkpoint(path)
        saved = plait.Session(trainer.model()).run({"x": batch["x"]})["logits"]
        assert_allclose(saved, logits, atol=1e-4)
        trainer.step(batch)
        trainer.save_checkpoint(path := tmp_path / "next.safetensors")
    assert trainer.steps == 6


def test_a_checkpoint_of_another_model_leaves_the_parameters_as_they_were():
    _, file, batch = example("tokens")
    trainer, untouched = trainer_of(file), trainer_of(file)
    with pytest.raises(plait.Error, match="another model"):
        trainer.load_checkpoint(TEST_DATA / "export_v1" / "all.safetensors")
    assert trainer.trainable == untouched.trainable
    assert losses_in_plait(trainer, batch) == losses_in_plait(untouched, batch)
