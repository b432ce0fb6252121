"""How plait's own costs grow: with a new length, with the past, and with the size of a graph."""

import statistics
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
from contestants import files_of, new_process

import plait


def seconds_for(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def new_lengths() -> None:
    session = plait.Session(files_of("minilm_ragged")[0])
    ratios = []
    for length in np.random.default_rng(0).permutation(np.arange(5, 65)):
        ones = np.ones((1, length), np.int64)
        run = partial(session.run, {"ids": ones, "mask": ones})
        ratios.append(seconds_for(run) / seconds_for(run))
    median = statistics.median(ratios)
    print(f"MiniLM takes {median:.1f} times as long on a new length as on a repeated one.\n")


def generation() -> None:
    model, [feeds] = files_of("gpt2_decode")
    state = {name.replace("past", "present"): name for name in feeds if name != "ids"}
    plain, stateful = plait.Session(model), plait.Session(model, state=state)

    def token_time(session: plait.Session, length: int) -> float:
        past = {name: np.ones((1, 12, length, 64), np.float32) for name in state.values()}
        times = []
        for _ in range(12):
            start = time.perf_counter()
            outputs = session.run({"ids": feeds["ids"], **past})
            times.append(time.perf_counter() - start)
            past = {state[name]: value for name, value in outputs.items() if name in state}
        return statistics.median(times)

    print("| A GPT-2 token, after this many | Fed back by the caller, ms | With `state`, ms |")
    print("|--:|--:|--:|")
    for length in (16, 256, 1000):
        turns = [[token_time(session, length) for session in (plain, stateful)] for _ in range(3)]
        print("| {} | {:.1f} | {:.1f} |".format(length, *np.min(turns, axis=0) * 1e3))


def residual_chain(nodes: int) -> plait.Model:
    b, random = plait.Builder(), np.random.default_rng(0)
    x = b.input("x", "float32", ["batch", 16])
    for i in range(nodes // 5):
        w = b.weight(f"w{i}", random.random((16, 16), np.float32))
        x = b.tanh(x + b.relu(x @ w + b.weight(f"b{i}", random.random(16, np.float32))))
    b.output("y", x)
    return b.build()


def seconds_to_open(path: Path) -> float:
    return seconds_for(partial(plait.Session, path))


def large_graphs() -> None:
    print("\n| Nodes | Loading and planning, s |\n|--:|--:|")
    with tempfile.TemporaryDirectory() as folder:
        for nodes in (10_000, 100_000):
            residual_chain(nodes).save(path := Path(folder) / "chain.onnx")
            trials = []
            for _ in range(3):
                with new_process() as process:
                    trials.append(process.submit(seconds_to_open, path).result())
            print(f"| {nodes:,} | {min(trials):.2f} |")
