"""Language models, as their exporters write them, token by token on the device."""

import numpy as np
import pytest

import plait

pytestmark = pytest.mark.cuda
models = pytest.importorskip("language_models", reason="the GPU's host may lack tokenizers")

LLAMA = models.Llama()
EXPORTS = {
    "genai": lambda: models.as_genai_builds_it(LLAMA),
    "optimum": lambda: models.as_optimum_exports_it(LLAMA),
    "merged": lambda: models.merged(models.as_optimum_exports_it(LLAMA)),
}


@pytest.mark.parametrize("export", EXPORTS)
def test_a_generator_gives_pytorchs_text(export, tmp_path):
    generator = plait.Generator(models.write_folder(tmp_path, EXPORTS[export]()), device="cuda")
    for prompt in ([5, 60, 70, 80], [5, 60, 90]):
        reply = generator.generate(prompt, max_tokens=20)
        reply.text()
        assert reply.ids == LLAMA.greedy(prompt, 20)


@pytest.mark.parametrize("export", EXPORTS)
def test_all_of_a_step_but_its_attention_is_replayed(export, tmp_path, traffic_of):
    state = dict(zip(models.PRESENTS, models.PASTS, strict=True))
    path = models.write_folder(tmp_path, EXPORTS[export]()) / "model.onnx"
    session = plait.Session(path, device="cuda", state=state)

    def feeds(past):
        known = {"input_ids": [[7]], "attention_mask": np.ones((1, past + 1), int)}
        known |= {"position_ids": [[past]], "use_cache_branch": [past > 0]}
        return {port.name: known[port.name] for port in session.inputs if port.name in known}

    steps = [traffic_of(session.run, feeds(past)) for past in range(15)]
    for step in steps[-3:]:
        assert step.graph_launches > models.LAYERS and step.waits <= 2
        assert step.commands < steps[1].commands / 3
        assert step.bytes_to_device < 256
