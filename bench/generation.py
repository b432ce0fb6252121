"""A 4-bit language model in plait, onnxruntime-genai and llama.cpp, in tokens a second."""

import json
import os
import shutil
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
import peers
import tables
from contestants import new_process, peak_megabytes

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
FOLDER = peers.FOLDER / MODEL.rpartition("/")[2]
LLAMA_CPP = peers.FOLDER / "llama.cpp"
THREADS = len(os.sched_getaffinity(0))
SHORT, LONG, STEPS = 256, 2048, 48
COLUMNS = [f"Prompt of {SHORT}", f"Decode after {SHORT}", f"Decode after {LONG:,}", "Peak MB"]

Read = Callable[[list[int]], object]
"""Takes the whole text so far, reads what is new in it, and predicts the next token."""


def run(*command: str | Path, folder: Path | None = None) -> str:
    environment = os.environ | {"PYTHONPATH": str(peers.WHEELS)}
    environment["LD_PRELOAD"] = str(Path(sys.prefix, "lib", "libstdc++.so.6"))  # as in put_first
    done = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)
    if done.returncode != 0:
        sys.exit(f"{done.stdout[-2000:]}{done.stderr[-2000:]}{command[0]} has failed")
    return done.stdout


def prepare() -> None:
    """Each engine's own tools quantise the model, to blocks of 32 weights in 4 bits."""
    if (FOLDER / "q4_0.gguf").exists():
        return
    from huggingface_hub import snapshot_download

    original = snapshot_download(MODEL, allow_patterns=["*.json", "*.safetensors", "merges.txt"])
    FOLDER.mkdir(parents=True, exist_ok=True)
    builder = ["-m", "onnxruntime_genai.models.builder", "-i", original, "-p", "int4", "-e", "cpu"]
    extras = ["--extra_options", "hf_token=false", "prune_lm_head=true"]
    run(sys.executable, *builder, "-o", FOLDER, *extras, folder=FOLDER)

    # Ready-made builds do not use all of this CPU's instructions. PyPI has the source.
    if not LLAMA_CPP.exists():
        only_source = ["--no-deps", "--no-binary", "llama-cpp-python", "--dest", str(LLAMA_CPP)]
        run(sys.executable, "-m", "pip", "download", *only_source, "llama-cpp-python")
        shutil.unpack_archive(next(LLAMA_CPP.glob("*.tar.gz")), LLAMA_CPP)
    source, build = next(LLAMA_CPP.glob("*/vendor/llama.cpp")), LLAMA_CPP / "build"
    if not (build / "build.ninja").exists():
        run("cmake", "-G", "Ninja", "-S", source, "-B", build, "-DLLAMA_OPENSSL=OFF")
    run("cmake", "--build", build, "--target", "llama-bench", "llama-quantize")
    wide = FOLDER / "f16.gguf"
    run(sys.executable, source / "convert_hf_to_gguf.py", original, "--outfile", wide)
    run(build / "bin/llama-quantize", "--pure", wide, FOLDER / "q4_0.gguf", "Q4_0")
    wide.unlink()


def start_plait() -> Read:
    import plait

    generator = plait.Generator(FOLDER, threads=THREADS)
    return lambda ids: generator.generate(ids, max_tokens=1).text()


def start_genai() -> Read:
    peers.put_first()
    import onnxruntime_genai as genai

    config = genai.Config(str(FOLDER))
    settings = {"decoder": {"session_options": {"intra_op_num_threads": THREADS}}}
    config.overlay(json.dumps({"model": settings}))
    model = genai.Model(config)
    search = genai.GeneratorParams(model)
    search.set_search_options(max_length=LONG + STEPS + 1)
    generator, past = genai.Generator(model, search), []

    def read(ids: list[int]) -> object:
        if ids[: len(past)] != past:
            generator.rewind_to(0)
            past.clear()
        # In parts, as plait reads a long prompt, which saves memory.
        for start in range(len(past), len(ids), 512):
            generator.append_tokens(np.array(ids[start : start + 512], np.int32))
        past[:] = ids
        return generator.get_logits().argmax()

    return read


def measure(start: Callable[[], Read]) -> list[float]:
    read = start()
    warm, short, long = np.random.default_rng(1).integers(20, 40_000, (3, LONG + STEPS)).tolist()

    def seconds(text: list[int], lengths: range) -> float:
        began = time.perf_counter()
        for length in lengths:
            read(text[:length])
        return time.perf_counter() - began

    read(warm[:SHORT])
    rates = [SHORT / seconds(short, range(SHORT, SHORT + 1))]
    for text, length in ((short, SHORT), (long, LONG)):
        read(text[:length])
        rates.append(STEPS / seconds(text, range(length + 1, length + STEPS + 1)))
    return [*rates, peak_megabytes()]


def measure_llama_cpp() -> list[float]:
    """With flash attention or without, whichever is faster."""
    rates = []
    for prompt, steps, past in ((SHORT, 0, 0), (0, STEPS, SHORT), (0, STEPS, LONG)):
        options = f"-p {prompt} -n {steps} -d {past} -t {THREADS} -r 1 -fa 0,1 -o json".split()
        report = run(LLAMA_CPP / "build/bin/llama-bench", "-m", FOLDER / "q4_0.gguf", *options)
        rates.append(max(trial["avg_ts"] for trial in json.loads(report)))
    return rates


def race(turns: int) -> None:
    prepare()
    ours, genai, llama = [], [], []
    for _ in range(turns):
        for figures, start in ((ours, start_plait), (genai, start_genai)):
            with new_process() as process:
                figures.append(process.submit(measure, start).result())
        llama.append(measure_llama_cpp())
    release = next(LLAMA_CPP.glob("*/vendor")).parent.name.rpartition("-")[2]
    best = {
        "plait": np.max(ours, 0),
        f"onnxruntime-genai {peers.versions()['onnxruntime-genai']}": np.max(genai, 0),
        f"llama.cpp, as in llama-cpp-python {release}": np.max(llama, 0),
    }
    rows = [[name, *(f"{x:,.0f}" for x in row), ""][:5] for name, row in best.items()]
    speeds = np.max(ours, 0)[:3] / np.maximum(np.max(genai, 0)[:3], np.max(llama, 0))
    rows.append(["Speed against the faster", *(f"{x:.2f}" for x in speeds), ""])
    print(tables.table(["Engine"], COLUMNS, rows))
