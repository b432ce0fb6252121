"""Each engine in a process of its own, which imports nothing that it does not need."""

import multiprocessing
import os
import pickle
import time
from array import array
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numpy as np
import peers
from peers import FOLDER

Arrays = dict[str, np.ndarray]
Call = Callable[[Arrays], np.ndarray]
"""Runs the model, or takes a step, and returns the first output."""

RATE = 1e-3


def new_process() -> ProcessPoolExecutor:
    return ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))


def quantize(model: Path, calls: list[Arrays]) -> None:
    """With ONNX Runtime's tools. Weights have 7 bits, lest the peers' sums saturate."""
    peers.put_first()
    from onnxruntime import quantization

    weights = {"per_channel": True, "reduce_range": True}
    if "image" not in calls[0]:
        return quantization.quantize_dynamic(model, model, **weights)
    samples = SimpleNamespace(get_next=partial(next, iter(calls), None))
    quantization.quant_pre_process(model, model, skip_symbolic_shape=True)
    unsigned = quantization.QuantType.QUInt8
    quantization.quantize_static(model, model, samples, activation_type=unsigned, **weights)


def export(name: str) -> None:
    from workloads import make_job

    job = make_job(name.removesuffix("_int8"))
    FOLDER.mkdir(parents=True, exist_ok=True)
    job.write(FOLDER / f"{name}.onnx")
    calls = [{key: x.numpy() for key, x in feeds.items()} for feeds in job.calls]
    if name.endswith("_int8"):
        quantize(FOLDER / f"{name}.onnx", calls)
    (FOLDER / f"{name}.calls").write_bytes(pickle.dumps(calls))


def files_of(name: str) -> tuple[Path, list[Arrays]]:
    """The workload's model and its feeds, which are made on first use."""
    if not (FOLDER / f"{name}.calls").exists():
        with new_process() as process:
            process.submit(export, name).result()
    return FOLDER / f"{name}.onnx", pickle.loads((FOLDER / f"{name}.calls").read_bytes())


def uses_adam(model: Path) -> bool:
    return "transformer" in model.stem


def start_plait(model: Path, threads: int, **options: Any) -> Call:
    import plait

    if model.stem.startswith("train"):
        optimizer = (plait.Adam if uses_adam(model) else plait.SGD)(RATE)
        trainer = plait.Trainer(model, "loss", optimizer, threads=threads, **options)
        return lambda feeds: trainer.step(feeds)["loss"]
    session = plait.Session(model, threads=threads, **options)
    first = session.outputs[0].name
    return lambda feeds: session.run(feeds)[first]


def start_onnxruntime(model: Path, threads: int) -> Call:
    peers.put_first()
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = threads, 4
    run = onnxruntime.InferenceSession(model, options).run
    return lambda feeds: run(None, feeds)[0]


def start_openvino(model: Path, threads: int, precision: str = "f32") -> Call:
    peers.put_first()
    import openvino

    settings = {"INFERENCE_PRECISION_HINT": precision, "INFERENCE_NUM_THREADS": threads}
    infer = openvino.compile_model(model, "CPU", settings).create_infer_request().infer
    return lambda feeds: infer(feeds, share_inputs=True, share_outputs=True)[0]


def start_pytorch(
    model: Path, threads: int, channels_last: bool = False, compiled: bool = False
) -> Call:
    import torch
    from workloads import make_job

    torch.set_num_threads(threads)
    module = make_job(model.stem).module
    if channels_last:
        module.to(memory_format=torch.channels_last)
    kind = torch.optim.Adam if uses_adam(model) else torch.optim.SGD
    optimizer = kind(module.parameters(), RATE, fused=True)
    if compiled:
        module.compile()

    def step(feeds: Arrays) -> np.ndarray:
        loss = module(*(torch.from_numpy(x) for x in feeds.values()))
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        return loss.detach().numpy()

    return step


ENGINES: dict[str, Callable[[Path, int], Call]] = {
    "plait": start_plait,
    "plait bf16": lambda *given: start_plait(*given, precision="bf16"),
    "plait int16": lambda *given: start_plait(*given, precision="int16"),
    "plait recompute": lambda *given: start_plait(*given, recompute=True),
    "ONNX Runtime": start_onnxruntime,
    "OpenVINO": start_openvino,
    "OpenVINO bf16": lambda *given: start_openvino(*given, precision="bf16"),
    "PyTorch": start_pytorch,
    "PyTorch channels-last": lambda *given: start_pytorch(*given, channels_last=True),
    "torch.compile": lambda *given: start_pytorch(*given, channels_last=True, compiled=True),
}

# In a contestant's process: its engine, and the feeds.
entry: tuple[Call, list[Arrays]]


def enter(engine: str, name: str, threads: int) -> tuple[float, np.ndarray]:
    """Return the time to the first answer, the engine's import included, and that answer."""
    global entry
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:threads])
    model, calls = files_of(name)
    start = time.perf_counter()
    entry = ENGINES[engine](model, threads), calls
    answer = entry[0](calls[0])
    return time.perf_counter() - start, answer


def peak_megabytes() -> float:
    return int(Path("/proc/self/status").read_text().partition("VmHWM:")[2].split()[0]) / 1024


def take_turn(seconds: float) -> tuple[float, float]:
    """Return the median time of the workload, and the process's peak memory in MB."""
    call, calls = entry
    moments = array("d", [time.perf_counter()])  # a list would add megabytes to a fast engine
    while len(moments) <= 3 or moments[-1] - moments[0] < seconds:
        for feeds in calls:
            call(feeds)
        moments.append(time.perf_counter())
    return float(np.median(np.diff(moments))), peak_megabytes()


@dataclass
class Figures:
    first_answer: float
    error: float
    """Of that answer, relative to the first engine's."""
    seconds: float = float("inf")
    megabytes: float = 0


def compare(name: str, engines: list[str], threads: int, turns: int) -> dict[str, Figures]:
    """The engines take turns, so that all meet the same noise, and each one's best turn counts."""
    files_of(name)[0].read_bytes()  # so that no engine has to wait for the disk
    processes = {engine: new_process() for engine in engines}
    figures, answers = {}, []
    for engine, process in processes.items():
        seconds, answer = process.submit(enter, engine, name, threads).result()
        answers.append(answer)
        error = np.linalg.norm(answer - answers[0]) / np.linalg.norm(answers[0])
        figures[engine] = Figures(seconds, float(error))
    for engine in engines * turns:
        time.sleep(0.25)  # the last engine's threads spin for a while
        seconds, figures[engine].megabytes = processes[engine].submit(take_turn, 0.3).result()
        figures[engine].seconds = min(figures[engine].seconds, seconds)
    for process in processes.values():
        process.shutdown()
    return figures
