"""Generating text from a folder, against the same model in PyTorch."""

import json
import re
import shutil
import subprocess
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch

import plait
from language_models import (
    CONTEXT,
    TOKENIZER,
    Llama,
    as_genai_builds_it,
    as_optimum_exports_it,
    merged,
    write_folder,
)

LLAMA = Llama()
PROMPT = "What is the capital of France?"
IDS = TOKENIZER.encode(PROMPT).ids
GREEDY = LLAMA.greedy(IDS, 40)
TEXT = TOKENIZER.decode(GREEDY)


def without_a_cache():
    b = plait.Builder()
    ids = b.input("input_ids", "int32", ["batch", "length"])
    table = np.roll(np.eye(LLAMA.classes, dtype=np.float32), 1, 1)
    b.output("logits", b.gather(b.weight("successors", table), b.cumsum(ids, 1)))
    return b.build()


MODELS = {
    "genai": lambda: as_genai_builds_it(LLAMA),
    "genai with all logits": lambda: as_genai_builds_it(LLAMA, False, False),
    "optimum": lambda: as_optimum_exports_it(LLAMA),
    "merged": lambda: merged(as_optimum_exports_it(LLAMA)),
}


@pytest.fixture(scope="module", params=MODELS)
def any_folder(request, tmp_path_factory):
    return write_folder(tmp_path_factory.mktemp("model"), MODELS[request.param]())


@pytest.fixture
def folder(tmp_path):
    return write_folder(tmp_path / "model", MODELS["genai"]())


def run(*command, status=0, **options):
    done = subprocess.run(list(map(str, command)), capture_output=True, **options)
    assert done.returncode == status, done.stderr
    return done.stdout.decode(), done.stderr.decode()


def test_greedy_text_is_pytorchs(any_folder):
    generator = plait.Generator(any_folder)
    reply = generator.generate(PROMPT, max_tokens=40)
    pieces = list(reply)
    assert len(pieces) > 10 and "".join(pieces) == str(reply) == TEXT
    assert reply.ids == GREEDY and reply.is_cut_short
    assert generator.context_length == CONTEXT


def test_only_what_differs_from_the_cache_is_read(any_folder):
    generator = plait.Generator(any_folder)
    generator.generate(IDS, max_tokens=5).text()
    for prompt, unread in [
        ([*IDS, *GREEDY[:5], 50, 60], 3),
        ([*IDS[:4], 70, 80], 2),
        (IDS[:4], 1),
        ([90, *IDS], len(IDS) + 1),
    ]:
        reply = generator.generate(prompt, max_tokens=5)
        reply.text()
        assert (reply.ids, reply.usage.prompt_tokens) == (LLAMA.greedy(prompt, 5), unread)


def test_bench_and_check_need_no_options(any_folder):
    assert "median" in run("plait", "bench", any_folder / "model.onnx", "--runs", 1)[0]
    assert "agrees with the reference" in run("plait", "check", any_folder)[0]


def test_the_mask_follows_the_sizes_that_are_set(folder):
    sizes = "--size", "past_sequence_length=7", "--size", "sequence_length=1"
    said = run("plait", "check", folder, *sizes)[1]
    assert "attention_mask: int64[1, 8]" in said and "0.key: float32[1, 2, 7, 16]" in said


def test_check_allows_for_the_rounding_that_a_file_asks_for(tmp_path):
    write_folder(tmp_path, as_genai_builds_it(LLAMA, accuracy_level=4))
    exact, rounded = run("plait", "check", tmp_path)[0].split("rounded to 8 bits")
    assert re.search(r"logits .* 0\.0001 +ok", exact) and re.search(r"logits .* 0\.1 +ok", rounded)


def test_a_decoder_without_a_cache_reads_it_all_again(folder):
    without_a_cache().save(folder / "plain.onnx")
    reply = plait.Generator(folder / "plain.onnx").generate([3, 4], max_tokens=4)
    reply.text()
    assert reply.ids == [8, 16, 32, 64]


def test_a_long_prompt_is_read_in_parts_and_the_context_ends_the_reply(folder):
    generator = plait.Generator(folder)
    prompt = np.random.default_rng(0).integers(3, 250, CONTEXT)
    reply = generator.generate(prompt[:-3])
    reply.text()
    assert reply.ids == LLAMA.greedy(prompt[:-3], 3) and reply.is_cut_short
    with pytest.raises(plait.Error, match=f"has {CONTEXT} tokens.*context length of {CONTEXT}"):
        generator.generate(prompt)


def test_replies_that_take_turns_do_not_disturb_each_other(folder):
    generator = plait.Generator(folder)
    prompts = [IDS, IDS[:3], IDS[::-1]]
    with ThreadPoolExecutor(3) as pool:
        texts = list(pool.map(lambda ids: generator.generate(ids, max_tokens=20).text(), prompts))
    assert texts == [TOKENIZER.decode(LLAMA.greedy(ids, 20)) for ids in prompts]


def test_a_reply_stops_where_it_is_told(folder):
    generator = plait.Generator(folder)
    stop = max(re.findall("[ -~]+", TEXT), key=len)[1:]
    for options, expected in [
        ({"stop": stop}, TEXT[: TEXT.index(stop)]),
        ({"stop": [stop + "\n\n\n"]}, TEXT),
        ({"stop_ids": [GREEDY[6]]}, TOKENIZER.decode(GREEDY[: GREEDY.index(GREEDY[6])])),
    ]:
        reply = generator.generate(PROMPT, max_tokens=40, **options)
        assert (reply.text(), reply.is_cut_short) == (expected, expected == TEXT)
    assert generator.generate(PROMPT, max_tokens=0).text() == ""

    (folder / "generation_config.json").write_text(json.dumps({"eos_token_id": [1, GREEDY[0]]}))
    assert plait.Generator(folder).generate(PROMPT).text() == ""


@pytest.mark.parametrize(
    "options", [{"temperature": 0.5}, {"top_k": 4}, {"temperature": 0.7, "top_k": 30, "top_p": 0.6}]
)
def test_tokens_are_drawn_by_their_probabilities(options, folder):
    logits = LLAMA.logits([IDS])[0, -1] / options.get("temperature", 1)
    kept, ids = logits.topk(options.get("top_k", len(logits)))
    chances = kept.softmax(0)
    chances[chances.cumsum(0) - chances >= options.get("top_p", 1)] = 0
    expected = torch.zeros_like(logits).scatter(0, ids, chances / chances.sum()).numpy()

    generator, draws = plait.Generator(folder, threads=1), 1500
    counts = np.zeros_like(expected)
    for seed in range(draws):
        reply = generator.generate(IDS, max_tokens=1, seed=seed, **options)
        reply.text()
        counts[reply.ids] += 1
    assert not counts[expected == 0].any()
    assert (np.abs(counts - draws * expected) < 4 * np.sqrt(draws * expected) + 3).all()


def test_a_seed_repeats_a_reply(folder):
    generator = plait.Generator(folder)
    texts = [
        generator.generate(PROMPT, max_tokens=30, temperature=1.5, seed=seed).text()
        for seed in (1, 1, 2, None, None)
    ]
    assert texts[0] == texts[1] and len(set(texts)) == 4


@pytest.mark.parametrize(
    ("prompt", "options", "message"),
    [
        ("", {}, "no tokens"),
        ([5, -1], {}, "id -1 is outside"),
        ("a", {"temperature": float("nan")}, "temperature must be 0 or more"),
        ("a", {"top_k": 0}, "top_k must be 1 or more"),
        ("a", {"top_p": 1.5}, "top_p must be above 0"),
        ("a", {"max_tokens": -1}, "max_tokens must be 0 or more"),
        ("a", {"stop": ""}, "cannot be empty"),
    ],
)
def test_bad_requests_are_refused(prompt, options, message, folder):
    with pytest.raises(plait.Error, match=message):
        plait.Generator(folder).generate(prompt, **options)


def test_logits_that_are_nan_are_refused(folder):
    b = plait.Builder()
    table = np.ones((9, 9), np.float32)
    table[:, 4] = np.nan
    b.output("logits", b.gather(b.weight("table", table), b.input("input_ids", "int64", [1, "n"])))
    b.build().save(folder / "model.onnx")
    with pytest.raises(plait.Error, match="logit of nan"):
        plait.Generator(folder).generate([3]).text()


def test_a_folder_that_lacks_something_says_what(folder):
    def refusal(path=folder):
        with pytest.raises(plait.Error) as caught:
            plait.Generator(path)
        return str(caught.value)

    assert "no file or folder" in refusal(folder / "nowhere")
    b = plait.Builder()
    b.output("y", b.relu(b.input("pixels", "float32", [1])))
    b.build().save(folder / "vision.onnx")
    assert "not a language model's decoder: its input 'pixels'" in refusal(folder / "vision.onnx")
    (folder / "config.json").write_text('{"eos_token_id": ')
    assert "config.json' is not a model's settings" in refusal()
    (folder / "tokenizer.json").unlink()
    assert "tokenizer.json', is missing" in refusal()
    (folder / "model.onnx").rename(folder / "other.onnx")
    assert "no file or folder" in refusal() and "model.onnx" in refusal()
    (folder / "genai_config.json").unlink()
    assert "several models" in refusal()


def test_a_folder_as_the_hub_and_windows_have_it(folder):
    (folder / "onnx").mkdir()
    (folder / "genai_config.json").unlink()
    shutil.move(folder / "model.onnx", folder / "onnx" / "model_q4.onnx")
    expected = plait.Generator(folder).chat(PROMPT, max_tokens=9).text()
    for name, encoding in [
        ("tokenizer_config.json", "utf-16"),
        ("chat_template.jinja", "utf-8-sig"),
    ]:
        (folder / name).write_text((folder / name).read_text(), encoding, newline="\r\n")
    generator = plait.Generator(folder / "onnx" / "model_q4.onnx")
    assert generator.chat(PROMPT, max_tokens=9).text() == expected != ""


def test_the_command_answers_and_converses(folder):
    generator = plait.Generator(folder)
    generator.messages = [{"role": "system", "content": "Be brief."}]
    first, second = (generator.chat(text, max_tokens=8).text() for text in (PROMPT, "And é?"))
    command = "plait-chat", folder, "--system", "Be brief.", "--max-tokens", 8
    printed, said = run(*command, PROMPT)
    assert printed == f"{first}\n" and re.search(r"wrote 8 at [\d.]+ tokens/s; cut short", said)
    assert run(*command, input=f"\ufeff{PROMPT}\r\n\nAnd é?".encode())[0] == f"{first}\n{second}\n"
    assert "context length of" in run(*command, "x " * CONTEXT, status=1)[1]
    assert run("plait-chat", "nowhere", status=1)[1].startswith("plait-chat: there is no file")


def test_without_a_template_the_command_continues_plain_text(folder):
    (folder / "chat_template.jinja").unlink()
    assert run("plait-chat", folder, PROMPT, "--max-tokens", 40)[0] == f"{TEXT}\n"
    assert "read 1 tokens" not in run("plait-chat", folder, "<|im_end|>", "--max-tokens", 1)[1]
    with pytest.raises(plait.Error, match="no chat template"):
        plait.Generator(folder).chat(PROMPT)
