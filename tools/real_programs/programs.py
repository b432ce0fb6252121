"""Ordinary uses of packages that run on ONNX Runtime. Nothing here knows of plait's interface.

usage: programs.py NAME SECONDS REPORT

Each function sets its package up, and returns a job. A job's answer is a text, which has to be the
same on both engines, and numbers, which have to be close.
"""

import json
import os
import shutil
import subprocess
import sys
import sysconfig
import time
import zipfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

Job = Callable[[], tuple[str, Any]]

CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "plait" / "programs"
MINILM = "Xenova/all-MiniLM-L6-v2"
SENTENCES = [
    "The ferry leaves at nine.",
    "I loved every minute of this film, and would gladly see it again tomorrow.",
    "A dull, careless book that wastes a fine idea.",
    "Rain is expected in the north, and the roads over the hills may be closed by the evening.",
]


def cached(name: str, write: Callable[[Path], object]) -> Path:
    """The folder of that name in the cache, which `write` fills if it is missing."""
    folder, partial = CACHE / name, CACHE / f"{name}.partial"
    if not folder.exists():
        shutil.rmtree(partial, ignore_errors=True)
        partial.mkdir(parents=True)
        write(partial)
        partial.rename(folder)
    return folder


def magika() -> Job:
    from magika import Magika

    classifier = Magika()
    texts = [Path(module.__file__ or "").read_bytes() for module in (json, shutil, zipfile)]
    contents = [*texts, json.dumps(SENTENCES * 9).encode(), Path(sys.executable).read_bytes()]

    def job() -> tuple[str, Any]:
        results = [classifier.identify_bytes(content) for content in contents]
        return " ".join(r.output.label for r in results), [r.score for r in results]

    return job


def fastembed() -> Job:
    from fastembed import TextEmbedding
    from fastembed.common.model_description import ModelSource, PoolingType

    TextEmbedding.add_custom_model(MINILM, PoolingType.MEAN, True, ModelSource(hf=MINILM), 384)
    model = TextEmbedding(MINILM, cache_dir=str(CACHE / "fastembed"))
    return lambda: ("", list(model.embed(SENTENCES * 8)))


def rapidocr() -> Job:
    from PIL import Image, ImageDraw, ImageFont
    from rapidocr import RapidOCR

    page = Image.new("RGB", (1000, 300), "white")
    font = ImageFont.load_default(22)
    ImageDraw.Draw(page).multiline_text((20, 40), "\n".join(SENTENCES), "black", font, spacing=30)
    reader = RapidOCR()

    def job() -> tuple[str, Any]:
        result = reader(np.array(page))
        return " ".join(result.txts), result.scores

    return job


def piper() -> Job:
    from huggingface_hub import hf_hub_download
    from piper import PiperVoice, SynthesisConfig

    name = "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"
    voice = PiperVoice.load(
        *(hf_hub_download("rhasspy/piper-voices", name + end) for end in ("", ".json"))
    )
    # Without noise, the two engines' random numbers do not matter.
    config = SynthesisConfig(noise_scale=0, noise_w_scale=0)

    def job() -> tuple[str, Any]:
        chunks = voice.synthesize(" ".join(SENTENCES[:2]), config)
        samples = np.concatenate([chunk.audio_float_array for chunk in chunks])
        return f"{len(samples)} samples", samples

    return job


def exported(kind: Any, repository: str) -> Any:
    def write(folder: Path) -> None:
        kind.from_pretrained(repository, export=True).save_pretrained(folder)

    return cached(repository.split("/")[1], write)


def optimum_classification() -> Job:
    from optimum.onnxruntime import ORTModelForSequenceClassification as Classifier
    from transformers import AutoTokenizer

    repository = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
    tokenizer = AutoTokenizer.from_pretrained(repository)
    model = Classifier.from_pretrained(exported(Classifier, repository))

    def job() -> tuple[str, Any]:
        logits = model(**tokenizer(SENTENCES, padding=True, return_tensors="pt")).logits.numpy()
        return " ".join(model.config.id2label[i] for i in logits.argmax(1)), logits

    return job


def optimum_generation(use_io_binding: bool = False) -> Job:
    from optimum.onnxruntime import ORTModelForCausalLM as Generator
    from transformers import AutoTokenizer

    repository = "distilbert/distilgpt2"
    tokenizer = AutoTokenizer.from_pretrained(repository, padding_side="left")
    tokenizer.pad_token = tokenizer.eos_token
    model = Generator.from_pretrained(
        exported(Generator, repository), use_io_binding=use_io_binding
    )

    def job() -> tuple[str, Any]:
        prompts = tokenizer([text[:-1] for text in SENTENCES], padding=True, return_tensors="pt")
        tokens = model.generate(**prompts, max_new_tokens=24, do_sample=False)
        return "|".join(tokenizer.batch_decode(tokens, skip_special_tokens=True)), []

    return job


def sentence_transformers() -> Job:
    from sentence_transformers import SentenceTransformer

    options = {"file_name": "onnx/model.onnx"}
    model = SentenceTransformer(MINILM, backend="onnx", model_kwargs=options)
    return lambda: ("", model.encode(SENTENCES * 8))


def sherpa_vad() -> Job:
    import sherpa_onnx

    def write(folder: Path) -> None:
        """Silero's model, and speech at 16 kHz with silence around it."""
        download = [sys.executable, "-m", "pip", "download", "--no-deps", "--dest", str(folder)]
        subprocess.run([*download, "silero-vad==5.1.2"], check=True)
        with zipfile.ZipFile(next(folder.glob("*.whl"))) as wheel:
            (folder / "vad.onnx").write_bytes(wheel.read("silero_vad/data/silero_vad.onnx"))
        speech = piper()()[1]
        speech = np.interp(np.arange(0, len(speech), 22050 / 16000), range(len(speech)), speech)
        np.save(folder / "sound.npy", np.tile(np.pad(speech, 16000), 3).astype(np.float32))

    folder = cached("silero", write)
    sound = np.load(folder / "sound.npy")
    config = sherpa_onnx.VadModelConfig()
    config.silero_vad.model = str(folder / "vad.onnx")
    detector = sherpa_onnx.VoiceActivityDetector(config, buffer_size_in_seconds=60)

    def job() -> tuple[str, Any]:
        detector.reset()
        for start in range(0, len(sound), 512):
            detector.accept_waveform(sound[start : start + 512])
        detector.flush()
        segments = []
        while not detector.empty():
            segments.append(f"{detector.front.start}+{len(detector.front.samples)}")
            detector.pop()
        return " ".join(segments), []

    return job


def genai() -> Job:
    import onnxruntime_genai

    def write(folder: Path) -> None:
        builder = [sys.executable, "-m", "onnxruntime_genai.models.builder", "-o", str(folder)]
        source = ["-m", "HuggingFaceTB/SmolLM2-135M-Instruct", "-c", str(CACHE / "downloads")]
        options = ["-p", "int4", "-e", "cpu", "--extra_options", "hf_token=false"]
        # The builder needs a newer transformers than Optimum allows, and conda's C++ library.
        newer = {
            "PYTHONPATH": sysconfig.get_path("purelib", vars={"base": sys.base_prefix}),
            "LD_PRELOAD": str(Path(sys.base_prefix, "lib", "libstdc++.so.6")),
        }
        subprocess.run([*builder, *source, *options], check=True, env=os.environ | newer)

    model = onnxruntime_genai.Model(str(cached("SmolLM2-135M-Instruct", write)))
    tokenizer = onnxruntime_genai.Tokenizer(model)
    prompt = tokenizer.encode("The days of the week are Monday, Tuesday,")

    def job() -> tuple[str, Any]:
        settings = onnxruntime_genai.GeneratorParams(model)
        settings.set_search_options(max_length=256, do_sample=False)
        generator = onnxruntime_genai.Generator(model, settings)
        generator.append_tokens(prompt)
        # Up to Sunday. Next, a comma and a full stop are closer than the rounding to 8 bits.
        for _ in range(9):
            generator.generate_next_token()
        return tokenizer.decode(generator.get_sequence(0)[len(prompt) :]), []

    return job


PROGRAMS: dict[str, Callable[[], Job]] = {
    "magika": magika,
    "fastembed": fastembed,
    "rapidocr": rapidocr,
    "piper": piper,
    "optimum_classification": optimum_classification,
    "optimum_generation": optimum_generation,
    "optimum_io_binding": lambda: optimum_generation(use_io_binding=True),
    "sentence_transformers": sentence_transformers,
    "sherpa_vad": sherpa_vad,
    "genai": genai,
}


def main(name: str, seconds: str, report: str) -> None:
    job = PROGRAMS[name]()
    text, numbers = job()
    times: list[float] = []
    while sum(times) < float(seconds):
        start = time.perf_counter()
        job()
        times.append(time.perf_counter() - start)
    result = {
        "text": text,
        "numbers": np.ravel(numbers).tolist(),
        "seconds": float(np.median(times or [0])),
        "on_plait": "libplait.so" in Path("/proc/self/maps").read_text(),
    }
    Path(report).write_text(json.dumps(result))


if __name__ == "__main__":
    main(*sys.argv[1:])
