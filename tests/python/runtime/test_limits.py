"""Models that ask for too much memory or time."""

import threading

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import plait
import plait.onnxruntime
from onnx_files import parse
from processes import run_python
from training_models import assert_same_bits, batch, classifier, noisy_classifier, trainer_of

MB = 1 << 20
SUM_OF_SINES = parse("""g (float x, int64[1] n) => (float y) {
    wide = Expand(x, n)  sines = Sin(wide)  y = ReduceSum<keepdims = 0>(sines) }""")


def loop(body, carried="float", scanned=""):
    """Goes on for as long as `go`. The body makes `next` from `now`."""
    return parse(f"""g (bool go, {carried} x) => ({carried} y {scanned and ", float[n] all"}) {{
        y {scanned and ", all"} = Loop("", go, x) <body = b (int64 i, bool c, {carried} now)
            => (bool on, {carried} next {scanned and ", float " + scanned}) {{
                on = Identity(go)  {body} }}> }}""")


ENDLESS = loop("next = Neg(now)")


def test_graphs_nest_up_to_the_limit():
    b = plait.Builder()
    x, condition = b.input("x", "float32", []), b.input("c", "bool", [])

    def branch(outer, depth):
        then, otherwise = outer.subgraph(), outer.subgraph()
        then.output("y", branch(then, depth - 1) if depth > 1 else then.neg(x))
        otherwise.output("y", otherwise.abs(x))
        return outer.if_(condition, then, otherwise)[0]

    b.output("y", branch(b, 64))
    assert plait.Session(b.build().to_bytes()).run({"x": 2, "c": True})["y"] == -2
    with pytest.raises(plait.Error, match="nest more than 64 deep"):
        branch(b, 65)


@pytest.mark.parametrize("is_constant", [False, True])
def test_ranks_go_up_to_the_limit(is_constant):
    def sum_at_rank(rank):
        b, ones = plait.Builder(), np.ones(rank, np.int64)
        shape = ones if is_constant else b.input("shape", "int64", ["rank"])
        b.output("y", b.reduce_sum(b.reshape(b.input("x", "float32", []), shape), keepdims=False))
        return plait.Session(b.build()).run({"x": 3} if is_constant else {"x": 3, "shape": ones})

    assert sum_at_rank(1024)["y"] == 3
    with pytest.raises(plait.Error, match="200000 axes, and the limit is 1024"):
        sum_at_rank(200_000)


def test_constants_that_double_are_not_all_folded():
    b = plait.Builder()
    value = b.weight("w", np.ones(128, np.uint8))
    for _ in range(45):
        value = b.concat([value, value], 0)
    b.output("y", value)
    session = plait.Session(b.build())
    with pytest.raises(plait.Error, match="out of memory"):
        session.run({})


# Memory


@pytest.mark.parametrize("optimize", [False, True])
def test_a_run_past_the_memory_limit_is_refused_and_the_next_one_works(optimize):
    session = plait.Session(SUM_OF_SINES, optimize=optimize, memory_limit=MB)
    for _ in range(3):
        with pytest.raises(plait.Error, match=f"memory limit of {MB} bytes"):
            session.run({"x": 0, "n": [MB]})
        for size in range(10_000, 100_000, 10_000):
            assert session.run({"x": 0, "n": [size]})["y"] == 0


@pytest.mark.parametrize("optimize", [False, True])
def test_weights_count_against_the_limit(optimize):
    b = plait.Builder()
    b.output("y", b.input("x", "float32", [1, 512]) @ b.weight("w", np.ones((512, 512), "f")))
    with pytest.raises(plait.Error, match="memory limit"):
        plait.Session(b.build(), optimize=optimize, memory_limit=MB // 2)
    session = plait.Session(b.build(), optimize=optimize, memory_limit=3 * MB // 2)
    assert_array_equal(session.run({"x": np.ones((1, 512), "f")})["y"], 512)


def test_results_are_the_callers_and_count_no_more():
    b = plait.Builder()
    b.output("y", b.neg(b.input("x", "float32", ["n"])))
    session = plait.Session(b.build(), memory_limit=MB)
    kept = [session.run({"x": np.full(MB // 8, i, "f")})["y"] for i in range(10)]
    assert [y[-1] for y in kept] == [-i for i in range(10)]


@pytest.mark.parametrize(
    ("model", "x"),
    [
        (loop("next = Concat<axis = 0>(now, now)", "float[n]"), [1]),
        (loop("next = StringConcat(now, now)", "string"), "a"),
        (loop("next = Neg(now)  each = Abs(now)", scanned="each"), 1),
    ],
    ids=["tensor", "string", "scanned"],
)
def test_a_loop_that_grows_meets_the_limit(model, x):
    model.opset_import[0].version = 20
    with pytest.raises(plait.Error, match="memory limit"):
        plait.Session(model, memory_limit=4 * MB).run({"go": True, "x": x})


def test_a_trainer_counts_its_weights_and_their_moments():
    model = classifier(hidden=MB // 32)  # 1 MB of weights, to which Adam adds 2
    with pytest.raises(plait.Error, match="memory limit"):
        trainer_of(model, memory_limit=5 * MB // 2)
    trainer_of(model, plait.SGD(), memory_limit=5 * MB // 2)
    with pytest.raises(plait.Error, match="memory_limit must be a positive"):
        trainer_of(model, memory_limit=0)


def test_a_trainer_goes_on_after_a_batch_that_is_too_large():
    limited, free = (trainer_of(classifier(), memory_limit=limit) for limit in (MB, None))
    for call in (limited.step, limited.evaluate):
        with pytest.raises(plait.Error, match=f"memory limit of {MB} bytes"):
            call(batch(0, size=100_000))
    kept = [limited.step(batch(seed, size=5_000)) for seed in range(20)]
    for seed, results in enumerate(kept):
        assert_same_bits(results, free.step(batch(seed, size=5_000)))


@pytest.mark.parametrize("optimize", [False, True])
def test_the_largest_limit_that_refuses_a_step_leaves_no_trace(optimize):
    # Returning the input takes a copy, which is made after the update.
    options = {"outputs": ["x"], "optimize": optimize}
    model, feeds = noisy_classifier(True), batch(0, size=2_000)
    refused, taken = 64 << 10, 4 * MB
    while taken - refused > 64:
        limit = (refused + taken) // 2
        trainer = trainer_of(model, memory_limit=limit, **options)
        try:
            trainer.step(feeds)
            taken = limit
        except plait.Error:
            assert_same_bits(trainer.weights(), model.weights())
            refused = limit
    assert 64 << 10 < refused < taken < 4 * MB


def test_frozen_weights_that_are_replaced_count_no_more():
    b = plait.Builder()
    rows = b.gather(b.weight("table", np.zeros(MB // 4, "f")), b.input("at", "int64", [1]))
    b.output("loss", rows * b.weight("w", np.ones(1, "f")))
    trainer = plait.Trainer(b.build(), trainable="w", memory_limit=5 * MB // 2)
    for value in range(1, 5):
        trainer.set_weights({"table": np.full(MB // 4, value, "f")})
        assert trainer.evaluate({"at": [7]})["loss"] == value


def test_more_than_the_machine_has_is_an_error():
    session = plait.Session(SUM_OF_SINES)
    with pytest.raises(plait.Error, match="out of memory"):
        session.run({"x": 0, "n": [1 << 45]})
    assert session.run({"x": 0, "n": [5]})["y"] == 0


def test_a_failed_allocation_is_an_error():
    printed = run_python(
        """
        session = plait.Session(sys.argv[1], threads=1)
        room = status("VmSize") + (64 << 20)
        resource.setrlimit(resource.RLIMIT_AS, (room, room))
        try:
            session.run({"x": 0, "n": [1 << 26]})
        except plait.Error as error:
            print(error)
        print(session.run({"x": 0, "n": [5]})["y"])
        """,
        SUM_OF_SINES,
    )
    assert "out of memory" in printed
    assert printed.endswith("0.0\n")


# Time


def test_a_deadline_ends_an_endless_loop():
    session = plait.Session(ENDLESS)
    with pytest.raises(plait.Error, match=r"deadline.*0\.01 s"):
        session.run({"go": True, "x": 1}, timeout=0.01)
    assert session.run({"go": False, "x": 1}, timeout=1000)["y"] == 1


def test_another_thread_cancels_a_run():
    session, stop = plait.Session(ENDLESS), threading.Event()
    assert session.run({"go": False, "x": 1}, cancel=stop)["y"] == 1
    threading.Timer(0.05, stop.set).start()
    with pytest.raises(plait.Error, match="cancelled"):
        session.run({"go": True, "x": 1}, cancel=stop)


def test_onnx_runtimes_terminate_cancels_too():
    session = plait.onnxruntime.InferenceSession(ENDLESS.SerializeToString())
    options = plait.onnxruntime.RunOptions()
    threading.Timer(0.05, setattr, [options, "terminate", True]).start()
    with pytest.raises(plait.Error, match="cancelled"):
        session.run(None, {"go": True, "x": 1}, options)


@pytest.mark.parametrize("options", [{"timeout": -1}, {"timeout": np.nan}, {"cancel": True}])
def test_bad_ways_to_stop_are_refused(options):
    with pytest.raises(plait.Error, match=f"{next(iter(options))} (must|needs)"):
        plait.Session(ENDLESS).run({"go": False, "x": 1}, **options)


def test_ctrl_c_interrupts_an_endless_loop():
    printed = run_python(
        """
        signal.signal(signal.SIGINT, signal.default_int_handler)
        session = plait.Session(sys.argv[1])
        try:
            threading.Timer(0.2, os.kill, [os.getpid(), signal.SIGINT]).start()
            session.run({"go": True, "x": 1})
        except KeyboardInterrupt:
            print(session.run({"go": False, "x": 1})["y"])
        """,
        ENDLESS,
    )
    assert printed == "1.0\n"


def test_signal_handlers_may_end_a_step_but_not_change_its_trainer():
    b = plait.Builder(ENDLESS)
    b.output("loss", b.weight("w", np.ones(1, "f")) * b.weight("frozen", np.ones(1, "f")))
    printed = run_python(
        """
        trainer = plait.Trainer(sys.argv[1], optimizer=plait.SGD(0.5), trainable="w")

        def handler(*_):
            try:
                trainer.set_weights({"frozen": [2.0]})
            except plait.Error as error:
                print(error)
            raise KeyboardInterrupt

        signal.signal(signal.SIGINT, handler)
        try:
            threading.Timer(0.2, os.kill, [os.getpid(), signal.SIGINT]).start()
            trainer.step({"go": True, "x": 1})
        except KeyboardInterrupt:
            trainer.step({"go": False, "x": 1})
            print(trainer.steps, trainer.weights()["w"])
        """,
        b.build(),
    )
    assert printed.endswith("inside its own step or evaluation\n1 [0.5]\n")
