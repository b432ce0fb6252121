"""plait in a process that lives long, forks, is killed or runs out of disk."""

import signal

import numpy as np
import pytest

import plait
from onnx_files import floats
from processes import run_python

MB = 1 << 20


def layer(width):
    b = plait.Builder()
    y = b.relu(b.input("x", "float32", ["n", width]) @ b.weight("w", floats(width, width)))
    b.output("y", y)
    b.output("loss", b.reduce_mean(y, keepdims=False))
    return b.build()


def image_layer(kind, b, x, index):
    w = floats(4, 4, 3, 3) / 9
    if kind == "convolution":
        return b.conv(x, w, pads=[1] * 4)
    if kind == "integer":
        y = b.conv_integer(b.cast(x, "uint8"), np.ones(w.shape, "int8"), pads=[1] * 4)
        return b.cast(y, "float32")
    if kind == "pooling":
        return b.max_pool(x, [5, 5], pads=[2] * 4)
    return b.conv_transpose(x, w[:, :2], group=2, dilations=[index + 1] * 2, pads=[index + 1] * 4)


@pytest.mark.parametrize("kind", ["convolution", "integer", "pooling", "transposed"])
def test_memory_stays_flat_over_image_sizes(kind):
    b = plait.Builder()
    x = b.input("x", "float32", [1, 4, "height", "width"])
    for index in range(8):
        x = image_layer(kind, b, x, index)
    b.output("y", x)
    printed = run_python(
        """
        session = plait.Session(sys.argv[1], threads=1)
        for i in range(32):
            if i == 9:
                before = status("VmRSS")
            session.run({"x": np.ones((1, 4, 500 - i, 60 - i), np.float32)})
        print(status("VmRSS") - before)
        """,
        b.build(),
    )
    assert int(printed) < 4 * MB


def test_a_small_session_does_not_keep_the_weights_of_a_dead_one():
    b = plait.Builder()
    x = b.input("x", "float32", [1, 512])
    for index in range(12):
        x = b.relu(x @ b.weight(f"w{index}", floats(512, 512) + index))
    b.output("y", x)
    printed = run_python(
        """
        b = plait.Builder()
        b.output("y", b.input("x", "float32", [1, 128]) @ np.ones((128, 128), np.float32))
        large, small, kept = plait.load(sys.argv[1]), b.build(), []
        before = status("VmRSS")
        for _ in range(10):
            passing = plait.Session(large)
            kept.append(plait.Session(small))
            del passing
        print(status("VmRSS") - before)
        """,
        b.build(),
    )
    assert int(printed) < 24 * MB


def test_memory_stays_flat_over_many_shapes():
    b = plait.Builder()
    x = b.input("x", "float32", ["batch", "length", 2])
    b.output("y", b.non_zero(b.relu(x @ b.weight("w", floats(2, 2)))))
    printed = run_python(
        """
        session = plait.Session(sys.argv[1], threads=1)
        x = np.ones((20, 40, 2), np.float32)
        sizes = np.random.default_rng(0).integers(1, (21, 41), (100_000, 2)).tolist()
        for run, (batch, length) in enumerate(sizes):
            session.run({"x": x[:batch, :length]})
            if run == 5_000:
                early = status("RssAnon")
        print(status("RssAnon") - early)
        """,
        b.build(),
    )
    assert int(printed) < MB  # 11 bytes a run


def test_memory_is_given_back_when_a_session_ends():
    b = plait.Builder()
    x = b.input("x", "float32", ["n", 512])
    for i in range(24):
        x = b.relu(x @ b.weight(f"w{i}", floats(512, 512, seed=i) / 20))
    b.output("y", x)
    printed = run_python(
        """
        feeds = {"x": np.ones((64, 512), np.float32)}
        before, later = status("RssAnon"), []
        for _ in range(3):
            session = plait.Session(sys.argv[1], threads=1)
            session.run(feeds)
            # What the program allocates meanwhile lies above the Session's memory in the heap.
            later.append(bytearray(100_000))
            held = status("RssAnon") - before
            del session
        print(held, status("RssAnon") - before)
        """,
        b.build(),
    )
    held, left = map(int, printed.split())
    assert held > 24 * MB
    assert left < 4 * MB


# The alarm turns a child that hangs into a failure.
IN_CHILD = """
        def in_child(work):
            if (child := os.fork()) == 0:
                signal.alarm(60)
                try:
                    print(work(), flush=True)
                except plait.Error as error:
                    print(error, flush=True)
                os._exit(0)
            assert os.waitpid(child, 0)[1] == 0
"""


@pytest.mark.parametrize("as_scikit_learn_sets_it", [False, True])
def test_a_forked_child_runs(as_scikit_learn_sets_it, monkeypatch):
    monkeypatch.delenv("KMP_INIT_AT_FORK", raising=False)
    if as_scikit_learn_sets_it:
        monkeypatch.setenv("KMP_INIT_AT_FORK", "FALSE")
    printed = run_python(
        IN_CHILD
        + """
        session, feeds = plait.Session(sys.argv[1], threads=2), {"x": np.ones((256, 256), "f")}
        loss = session.run(feeds)["loss"]
        in_child(lambda: session.run(feeds)["loss"] == loss)
        in_child(lambda: plait.Session(sys.argv[1], threads=2).run(feeds)["loss"] == loss)
        print(session.run(feeds)["loss"] == loss)
        """,
        layer(256),
    )
    assert printed.split() == ["True"] * 3


def test_a_fork_in_the_middle_of_another_threads_step_gives_an_error():
    printed = run_python(
        IN_CHILD
        + """
        inside, forked = threading.Event(), threading.Event()
        def schedule(step):
            inside.set()
            return float(forked.wait())
        trainer = plait.Trainer(sys.argv[1], loss="loss", schedule=schedule)
        feeds = {"x": np.ones((1, 4), "f")}
        threading.Thread(target=trainer.step, args=[feeds]).start()
        inside.wait()
        in_child(lambda: trainer.step(feeds))
        in_child(lambda: list(plait.Session(sys.argv[1]).run(feeds)))
        forked.set()
        """,
        layer(4),
    )
    refusal, outputs = printed.splitlines()
    assert "forked while another thread was using plait" in refusal
    assert outputs == "['y', 'loss']"


# A limit on the size of files makes a write fail halfway, or by its signal kills the process.
@pytest.mark.parametrize("killed", [False, True], ids=["full", "killed"])
@pytest.mark.parametrize("method", ["save", "save_checkpoint"])
def test_a_save_that_stops_halfway_leaves_the_earlier_file(tmp_path, method, killed):
    path = tmp_path / "saved"
    getattr(plait.Trainer(layer(8), loss="loss"), method)(path)
    earlier = path.read_bytes()
    printed = run_python(
        f"""
        trainer = plait.Trainer(sys.argv[1], loss="loss")
        signal.signal(signal.SIGXFSZ, signal.{"SIG_DFL" if killed else "SIG_IGN"})
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        resource.setrlimit(resource.RLIMIT_FSIZE, (10_000, 10_000))
        try:
            trainer.{method}(sys.argv[2])
        except plait.Error as error:
            print(error)
        """,
        layer(128),
        path,
        status=-signal.SIGXFSZ if killed else 0,
    )
    assert path.read_bytes() == earlier
    if not killed:
        assert f"cannot write '{path}'" in printed
        assert list(tmp_path.iterdir()) == [path]


def test_a_full_disk_is_named():
    with pytest.raises(plait.Error, match="No space left"):
        layer(8).save("/dev/full")
