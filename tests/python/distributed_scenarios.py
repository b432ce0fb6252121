"""What the ranks of test_distributed.py do. Each scenario takes the rank and their number."""

import mmap
import time
from functools import partial
from pathlib import Path

import numpy as np

import plait
from distributed_cases import BATCH, CASES, MOMENTUM, STEPS, token_batch, token_model, tokens
from mpi_jobs import error_of
from plait import _core
from training_models import batch, classifier, noisy_classifier, normal, trainer_of

# Not a multiple of `accumulate`, so the checkpoint holds sums of gradients.
SAVED_AFTER = 7
RESUMED = CASES["shards of LAMB"]


def follow(case, rank, size):
    return case.train(case.trainer(distributed=True), range(STEPS), rank, size)


def beside_mpi4py(rank, size):
    """A message of the program's own is under way while plait's travel."""
    from mpi4py import MPI  # importing it starts MPI, which only a rank should

    world = MPI.COMM_WORLD
    request = world.irecv()
    trainer_of(classifier(), distributed=True).step(batch(rank))
    world.send(rank, (rank + 1) % size)
    return (rank, size), (world.rank, world.size), request.wait()


def different_weights(rank, size):
    trainer = trainer_of(token_model(seed=rank), trainable=["up*"], distributed=True)
    first = trainer.weights()
    trainer.set_weights(token_model(seed=10 + rank).weights())
    second = trainer.weights()
    return first, second, trainer.step(token_batch(0))["loss"]


def noisy(rank, size):
    trainer = trainer_of(noisy_classifier(True), distributed=True, outputs=["dropped"])
    dropped = trainer.step(batch(rank, 16 + rank))["dropped"]
    return dropped[:16] == 0, trainer.weights()


def bfloat16(rank, size):
    results = []
    for shard_optimizer in (False, True):
        case = tokens(
            optimizer=MOMENTUM, exchange_precision="bf16", shard_optimizer=shard_optimizer
        )
        results.append(case.train(case.trainer(distributed=True), range(5), rank, size))
    return results


def traffic(rank, size):
    """The bytes that each of four steps sends."""

    def bytes_by_step(**options):
        trainer, totals = tokens(**options).trainer(distributed=True), []
        for step in range(4):
            before = _core.bytes_sent()
            trainer.step(token_batch(step))
            totals.append(_core.bytes_sent() - before)
        return totals

    return {
        "plain": bytes_by_step(),
        "bf16": bytes_by_step(exchange_precision="bf16"),
        "accumulated shards": bytes_by_step(accumulate=2, shard_optimizer=True),
    }


def memory(rank, size):
    """What a Trainer holds without shards and with them, in multiples of its weight."""
    b, weight = plait.Builder(), np.zeros((4, 2**21), np.float32)
    b.output("loss", b.reduce_mean(b.input("x", "float32", [1, 4]) @ b.weight("w", weight)))
    model, trainers, resident = b.build(), [], []
    for shards in (False, False, True):
        trainers.append(
            plait.Trainer(
                model, optimizer=plait.RMSProp(), distributed=True, shard_optimizer=shards
            )
        )
        trainers[-1].step({"x": normal(0, 1, 4)})
        resident.append(int(Path("/proc/self/statm").read_text().split()[1]) * mmap.PAGESIZE)
    return np.diff(resident) / weight.nbytes


def overlap(rank, size):
    """The bytes that have left while the backward pass still stands at the first layer."""
    seen = []

    @plait.op("test.Watch<float>(x) -> y")
    def watch(x):
        deadline = time.monotonic() + 120
        while _core.bytes_sent() - before < 2**17 and time.monotonic() < deadline:
            time.sleep(0.001)
        seen.append(_core.bytes_sent() - before)
        return x

    mark = plait.op("test.Mark<float>(x) -> y")(lambda x: x)
    mark.gradient(lambda b, node, dy: watch(b, dy))
    b = plait.Builder()
    x = mark(b, b.input("x", "float32", ["batch", 4]) @ b.weight("first", normal(0, 4, 300)))
    x = b.tanh(x @ b.cast(b.weight("half", normal(1, 300, 300, dtype=np.float16)), "float32"))
    b.output("logits", x @ b.weight("last", normal(2, 300, 3)))
    trainer = trainer_of(b.build(), distributed=True)
    before = _core.bytes_sent()
    trainer.step(batch(rank))
    return seen


def checkpoints(rank, size):
    saver, loader = (RESUMED.trainer(distributed=True) for _ in range(2))
    RESUMED.train(saver, range(SAVED_AFTER), rank, size)
    saver.save_checkpoint("ranks.safetensors")
    rest = range(SAVED_AFTER, STEPS)
    results = {"unbroken": RESUMED.train(saver, rest, rank, size)}
    for name in ("ranks", "other"):
        loader.load_checkpoint(f"{name}.safetensors")
        results[name] = RESUMED.train(loader, rest, rank, size)
    return results


def with_constant(number):
    b = plait.Builder(classifier())
    b.output("more", b.reduce_sum(b.value("logits")) * np.full(40, number, np.float32))
    return b.build()


def disagreements(rank, size):
    usual = {"model": classifier(), "loss": plait.CrossEntropy("logits"), "distributed": True}

    def error_with(**changes):
        return error_of(plait.Trainer, **(usual | changes if rank == size - 1 else usual))

    errors = {
        "weight 'first.w'": error_with(model=classifier(hidden=6)),
        "model's nodes": error_with(model=classifier(activation="Relu")),
        "the optimizer: Adam on rank 0, but SGD": error_with(optimizer=plait.SGD()),
        "learning rate: 0.001 on rank 0, but 0.002": error_with(optimizer=plait.Adam(0.002)),
        "optimizer's settings": error_with(optimizer=plait.Adam(betas=(0.8, 0.999))),
        "the loss": error_with(loss=plait.CrossEntropy("logits", ignore_index=0)),
        "trainable": error_with(trainable=["first.*"]),
        "accumulate: 1 on rank 0, but 2": error_with(accumulate=2),
        "shard_optimizer": error_with(shard_optimizer=True),
        "accumulate must be": error_with(accumulate=0),
        "missing.onnx": error_with(model="missing.onnx"),
        "threads must be": error_with(threads=-1),
    }
    usual["model"] = with_constant(1)
    errors["nodes: checksum"] = error_with(model=with_constant(2))
    return errors


def refusals(options, rank, size):
    """The last rank spoils one call after another, and then all go on as if it had not."""
    case = tokens(optimizer=MOMENTUM, **options)
    spoils, factor = rank == size - 1, [1]
    trainer = case.trainer(distributed=True, schedule=lambda step: 1 / factor[0])
    good = token_batch(99) | {"labels": np.zeros((BATCH, 5), np.int64)}

    def step_with(**changes):
        return error_of(trainer.step, good | changes if spoils else good)

    def step_at(divisor):
        factor[0] = divisor if spoils else 1
        error = step_with()
        factor[0] = 1
        return error

    errors = []
    for step in range(2):
        errors += [
            ("must be int64[batch, 5]", step_with(ids=good["ids"][:, :4])),
            ("no input named 'typo'", step_with(typo=good["ids"])),
            ("701", step_with(ids=good["ids"] * 0 + 701)),
            ("103", step_with(labels=good["labels"] + 103)),
            ("division by zero", step_at(0)),
            ("the same calls", step_at(2)),
            ("samples must be", error_of(trainer.step, good, samples=-1 if spoils else 1)),
            ("no rank has any samples", error_of(trainer.step, good, samples=0)),
            ("named 'typo'", error_of(trainer.set_weights, {"typo": 1.0} if spoils else {})),
            ("the same calls", error_of(trainer.save_checkpoint, "x") if spoils else step_with()),
            ("nowhere", error_of(trainer.save_checkpoint, "nowhere/x")),
            ("absent", error_of(trainer.load_checkpoint, "absent")),
        ]
        result = case.train(trainer, [step], rank, size)
    return errors, result


def not_finite(options, rank, size):
    """The square root of 0 is finite, but its slope is not."""
    b = plait.Builder()
    x = b.input("x", "float32", ["batch", 4])
    b.output("loss", b.reduce_mean(b.sqrt(x * b.weight("w", np.ones(4, np.float32)))))
    trainer = plait.Trainer(b.build(), distributed=True, **options)

    def step_on(value):
        return trainer.step({"x": np.full((2, 4), value if rank == size - 1 else 1, np.float32)})

    errors = []
    for _ in range(2):
        errors += [error_of(step_on, -1), error_of(step_on, 0)]
        step_on(1)
    return errors, trainer.steps, trainer.weights()["w"]


def late_failure(rank, size):
    """It comes when some buckets have left and others have not."""

    @plait.op("test.Fail<float>(x) -> y")
    def fail(x):
        if failing:
            raise ValueError("late in the backward pass")
        return x

    mark = plait.op("test.MarkFailure<float>(x) -> y")(lambda x: x)
    mark.gradient(lambda b, node, dy: fail(b, dy))
    b = plait.Builder()
    x = mark(b, b.input("x", "float32", ["batch", 4]) @ b.weight("first", normal(0, 4, 30_000)))
    b.output("logits", x @ b.weight("last", normal(1, 30_000, 3) / 200))
    trainer, failing = trainer_of(b.build(), distributed=True), rank == 1
    before, error = trainer.weights(), error_of(trainer.step, batch(rank))
    after, failing = trainer.weights(), False
    trainer.step(batch(rank))
    return error, before, after, trainer.weights()


FAULT_OPTIONS = {"plain": {}, "accumulated shards": {"accumulate": 2, "shard_optimizer": True}}
SCENARIOS = {
    **{name: partial(follow, case) for name, case in CASES.items()},
    **{f"refusals, {name}": partial(refusals, each) for name, each in FAULT_OPTIONS.items()},
    **{f"not finite, {name}": partial(not_finite, each) for name, each in FAULT_OPTIONS.items()},
    "beside mpi4py": beside_mpi4py,
    "different weights": different_weights,
    "noisy": noisy,
    "bfloat16": bfloat16,
    "traffic": traffic,
    "memory": memory,
    "overlap": overlap,
    "checkpoints": checkpoints,
    "disagreements": disagreements,
    "late failure": late_failure,
}
