"""What a run asks of the device, as the emulator counts it."""

import ctypes
import os

import numpy as np
import pytest

import plait
from test_cuda_training import LOSS, convolutional_net, transformer

pytestmark = pytest.mark.cuda

# What a run moves besides its feeds and results: a fault's record, the rate, the step, some norms.
OVERHEAD_BYTES = 512


def deep_transformer():
    return transformer(depth=3)


def bytes_of(arrays):
    return sum(array.nbytes for array in arrays.values())


def start(make, kind):
    model, batch = make()
    if kind == "step":
        return plait.Trainer(model, LOSS, plait.Adam(), clip_norm=1, device="cuda").step, batch
    run = plait.Session(model, device="cuda").run
    return run, lambda size: {name: x for name, x in batch(size).items() if name != "labels"}


# Running statistics are copied into place after the step, all together.
@pytest.mark.parametrize(
    ("make", "kind", "waits"),
    [(deep_transformer, "run", 1), (deep_transformer, "step", 1), (convolutional_net, "step", 2)],
)
def test_a_static_plan_is_replayed_and_moves_no_weights(make, kind, waits, traffic_of):
    call, batch = start(make, kind)
    feeds = batch(2)
    first, _, steady = (traffic_of(call, feeds) for _ in range(3))
    assert first.graph_launches == 0 and first.commands > 30
    assert (steady.graph_launches, steady.waits, steady.allocations) == (1, waits, 0)
    assert steady.commands < first.commands / 4
    assert 0 <= steady.bytes_to_device - bytes_of(feeds) < OVERHEAD_BYTES
    assert 0 <= steady.bytes_to_host - bytes_of(steady.results) < OVERHEAD_BYTES


@pytest.mark.parametrize("kind", ["run", "step"])
def test_a_new_shape_needs_no_wait_between_kernels(kind, traffic_of):
    call, batch = start(deep_transformer, kind)
    call(batch(3))
    traffic = traffic_of(call, batch(2))
    assert traffic.commands > 30 and traffic.waits == 1


@pytest.mark.parametrize(("spoiled", "replays"), [(1, 3), (99, 0)])
def test_a_spoiled_capture_falls_back_to_plain_launches(spoiled, replays, traffic_of):
    spoil = ctypes.CDLL(os.environ["PLAIT_CUDA_MODULE"]).cuda_emulator_spoil_next_captures
    call, batch = start(deep_transformer, "run")
    spoil(spoiled)
    try:
        runs = [traffic_of(call, batch(2)) for _ in range(5)]
    finally:
        spoil(0)
    assert sum(run.graph_launches for run in runs) == replays
    for run in runs:
        np.testing.assert_array_equal(run.results["logits"], runs[0].results["logits"])


def test_a_later_session_takes_over_the_handles_of_a_dropped_one(traffic_of):
    """Destroying one would wait for the device. cuBLAS's has 32 MB of workspace."""
    for _ in range(2):
        call, batch = start(deep_transformer, "run")
        traffic = traffic_of(call, batch(2))
        del call
    assert traffic.bytes_allocated < 2**24


def test_the_host_waits_for_a_size_that_depends_on_data(traffic_of):
    b = plait.Builder()
    b.output("y", -b.non_zero(b.input("x", "float32", [4])))
    run, feeds = plait.Session(b.build(), device="cuda").run, {"x": np.float32([0, 1, 0, 2])}
    steady = [traffic_of(run, feeds) for _ in range(3)][-1]
    assert steady.results["y"].tolist() == [[-1, -3]]
    assert (steady.graph_launches, steady.waits, steady.allocations) == (0, 2, 0)


def test_a_small_request_after_a_large_one_takes_little_memory(traffic_of):
    """A feed is staged in pinned memory, and then the few bytes of the result are."""
    b = plait.Builder()
    b.output("y", b.gather(b.input("x", "float32", [2**23]), b.input("i", "int64", [])))
    feeds = {"x": np.zeros(2**23, np.float32), "i": np.array(1)}
    traffic = traffic_of(plait.Session(b.build(), device="cuda").run, feeds)
    assert traffic.bytes_allocated < 2.5 * feeds["x"].nbytes  # staged, and on the device


def test_tensors_on_the_device_stay_there(traffic_of):
    b = plait.Builder()
    b.output("y", b.softmax(b.input("x", "float32", [1000])))
    run = plait.Session(b.build(), device="cuda").run
    traffic = traffic_of(run, {"x": plait.CudaArray(np.ones(1000, np.float32))})
    assert traffic.bytes_to_device + traffic.bytes_to_host == 0
    np.testing.assert_allclose(np.asarray(traffic.results["y"]), 1e-3)


def test_the_transducer_waits_only_at_the_end(traffic_of):
    b = plait.Builder()
    f, g = (b.weight(name, np.ones((2, 3, 4), np.float32)) for name in "fg")
    feeds = {"label": np.ones((2, 2), int), "f_len": np.array([3, 2]), "y_len": np.array([1, 2])}
    feeds["g_len"] = feeds["y_len"] + 1
    label, f_len, y_len, g_len = (b.input(name, x.dtype, x.shape) for name, x in feeds.items())
    h = b.op("ai.plait.transducer.Joint", [f, g, f_len, g_len], dropout=True, dropout_prob=0.1)
    losses = b.op("ai.plait.transducer.Loss", [h, label, f_len, y_len], blank_idx=0)
    b.output("loss", b.reduce_mean(losses, keepdims=False))
    assert plait._core.host_nodes(plait._core.step_of(b.build(), "loss", plait.Adam())) == []
    step = plait.Trainer(b.build(), device="cuda").step
    assert [traffic_of(step, feeds) for _ in range(3)][-1].waits == 1


def test_the_steps_around_a_size_that_depends_on_data_are_replayed(s, b, traffic_of):
    def layers(x):
        for _ in range(2):
            x = b.softmax(x @ s.array(4, 4))
        return x

    x = layers(s.input(3, 4))
    total = b.reduce_sum(b.cast(b.non_zero(b.greater(x, 0.25)), "float32"))
    model = s.build(layers(x * total))
    run = plait.Session(model, device="cuda").run
    for _ in range(4):
        feeds = {"x0": s.array(3, 4)}
        traffic = traffic_of(run, feeds)
        expected = plait.Session(model, optimize=False).run(feeds)["y0"]
        np.testing.assert_allclose(traffic.results["y0"], expected, atol=1e-5)
    assert traffic.graph_launches == 2
