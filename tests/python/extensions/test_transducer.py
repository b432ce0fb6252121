"""The transducer's graph ops, against the reference values and an independent implementation."""

import functools
import json
import math
import subprocess
import sys

import ml_dtypes
import numpy as np
import pytest

import plait
from checkout import ROOT

JOINT, LOSS, PIECEWISE = (f"ai.plait.transducer.{op}" for op in ("Joint", "Loss", "PiecewiseLoss"))
TOLERANCES = {np.float64: 1e-9, np.float32: 1e-5, np.float16: 1e-2, ml_dtypes.bfloat16: 1e-2}
LENGTHS = ("f_len", "y_len")
DATA = json.loads(
    (ROOT / "tests/data/transducer.json").read_text(),
    object_hook=lambda d: np.reshape(d["data"], d["shape"]) if "shape" in d else d,
)


def cases(kind):
    return pytest.mark.parametrize("case", DATA[kind], ids=lambda case: case["name"])


def assert_close(got, expected, tolerance):
    assert got.shape == np.shape(expected)
    np.testing.assert_allclose(got.astype(np.float64), expected, tolerance, tolerance)


def integers(values, dtype=np.int32):
    return np.asarray(values).astype(dtype)


def build(op, inputs, dy=None, wrt=(0,), **options):
    """A model of the op's outputs, then of the gradients of sum(first output * dy)."""
    b = plait.Builder()
    feeds = {f"x{i}": x for i, x in enumerate(inputs) if x is not None}
    values = [
        None if x is None else b.input(f"x{i}", x.dtype, [None] * x.ndim)
        for i, x in enumerate(inputs)
    ]
    results = b.op(op, values, **options)
    results = results if isinstance(results, list) else [results]
    for i, result in enumerate(results):
        b.output(f"y{i}", result)
    if dy is None:
        return b.build(), feeds
    b.name("total", results[0] * np.asarray(dy).astype(results[0].dtype))
    return plait.grad(b.build(), "total", [f"x{i}" for i in wrt]), feeds


def run_on(device, *arguments, **options):
    model, feeds = build(*arguments, **options)
    return list(plait.Session(model, device=device).run(feeds).values())


@pytest.fixture
def run(device):
    return functools.partial(run_on, device)


def loss_inputs(case, dtype=np.float64, index=np.int32):
    return [
        case["x"].astype(dtype),
        *(integers(case[k], index) for k in ("label", "f_len", "y_len")),
    ]


def loss_options(case):
    return {key: case[key] for key in ("blank_idx", "fastemit_lambda")}


def valid_cells(frames, width, f_len, g_len):
    in_time = np.arange(frames) < np.asarray(f_len)[:, None]
    return in_time[:, :, None] & (np.arange(width) < np.asarray(g_len)[:, None])[:, None]


def log_softmax(x):
    return x - np.logaddexp.reduce(x, axis=-1, keepdims=True)


def reference_loss(x, label, f_len, y_len, *_, blank_idx=0, **__):
    losses = []
    for lp, labels, frames, length in zip(log_softmax(x), label, f_len, y_len, strict=True):
        alpha = np.array([0] + [-np.inf] * length)
        for t in range(frames):
            for u in range(length):
                alpha[u + 1] = np.logaddexp(alpha[u + 1], alpha[u] + lp[t, u, labels[u]])
            alpha = alpha + lp[t, : length + 1, blank_idx]
        losses.append(-alpha[-1])
    return np.array(losses)


def ragged(classes, frames=6, width=4):
    rng = np.random.default_rng(classes)
    x = rng.normal(size=(3, frames, width, classes))
    label = rng.integers(1, classes, (3, width - 1))
    return [x, label, integers([frames, 1, frames - 2]), integers([1, width - 1, 0])]


# The loss


@cases("loss_cases")
@pytest.mark.parametrize("dtype", TOLERANCES)
def test_loss_matches_the_reference_values(run, case, dtype):
    loss, alpha, beta, dx = run(
        LOSS, loss_inputs(case, dtype), case["loss_grad"], outputs=3, **loss_options(case)
    )
    wide = np.float64 if dtype == np.float64 else np.float32
    assert (loss.dtype, alpha.dtype, dx.dtype) == (wide, wide, dtype)
    for got, name in [(loss, "loss"), (alpha, "alpha"), (beta, "beta")]:
        assert_close(got, case[name], TOLERANCES[wide])
    assert_close(dx, case["x_grad"], TOLERANCES[dtype])


@pytest.mark.parametrize("case", [c for c in DATA["loss_cases"] if "packed" in c])
@pytest.mark.parametrize("dtype", TOLERANCES)
def test_packed_loss(run, case, dtype):
    packed = case["packed"]
    inputs = [packed["x"].astype(dtype), *loss_inputs(case, index=np.int64)[1:]]
    packing = [integers(packed[key], np.int64) for key in ("batch_offset", "max_f_len")]
    options = {"outputs": 3, "packed_input": True, **loss_options(case)}
    for given in (inputs + packing, inputs):
        loss, alpha, beta, dx = run(LOSS, given, case["loss_grad"], **options)
        for got, name in [(loss, "loss"), (alpha, "alpha"), (beta, "beta")]:
            assert_close(got, case[name], min(TOLERANCES[dtype], 1e-5))
        assert_close(dx, packed["x_grad"], TOLERANCES[dtype])


@pytest.mark.parametrize("case", [c for c in DATA["loss_cases"] if "log_prob_grad" in c])
def test_log_probabilities_as_input(run, case):
    inputs = [log_softmax(case["x"]), *loss_inputs(case)[1:]]
    loss, dlp = run(LOSS, inputs, case["loss_grad"], fused_log_softmax=False, **loss_options(case))
    assert_close(loss, case["loss"], 1e-9)
    assert_close(dlp, case["log_prob_grad"], 1e-9)


@cases("loss_cases")
def test_padding_has_no_effect_and_no_gradient(run, case):
    x, label, f_len, y_len = loss_inputs(case, np.float32)
    padding = ~valid_cells(*x.shape[1:3], f_len, y_len + 1)
    x[padding] = np.nan
    label[np.arange(label.shape[1]) >= y_len[:, None]] = -1
    loss, dx = run(LOSS, [x, label, f_len, y_len], case["loss_grad"], **loss_options(case))
    assert_close(loss, case["loss"], 1e-5)
    assert_close(dx, case["x_grad"], 1e-5)
    assert not dx[padding].any()


def test_clamp_applies_before_the_incoming_gradient(run):
    case = DATA["loss_cases"][1]
    d = np.reshape(case["loss_grad"], (-1, 1, 1, 1))
    unit = case["x_grad"] / d
    assert unit.max() > 0.1 and unit.min() < -0.1
    _, dx = run(LOSS, loss_inputs(case), case["loss_grad"], clamp=0.1, **loss_options(case))
    assert_close(dx, d * unit.clip(-0.1, 0.1), 1e-9)


@pytest.mark.parametrize("classes", [2, 7, 16, 37])
def test_loss_passes_its_check(classes):
    checks = plait.check_op(LOSS, ragged(classes), {"blank_idx": 0}, reference_loss)
    assert {"reference", "gradient"} <= set(checks)


@pytest.mark.parametrize("dtype", TOLERANCES)
def test_long_rows_on_several_threads(run, dtype):
    x, *rest = ragged(2100, frames=12, width=6)
    x = x.astype(dtype)
    loss, dx = run(LOSS, [x, *rest], [1, -2, 3], blank_idx=0)
    _, exact = run(LOSS, [x.astype(np.float64), *rest], [1, -2, 3], blank_idx=0)
    assert_close(loss, reference_loss(x.astype(np.float64), *rest), 1e-6)
    np.testing.assert_allclose(dx.astype(np.float64), exact, TOLERANCES[dtype], 1e-7)


@pytest.mark.parametrize(
    ("device", "frames"), [("cpu", 1500), pytest.param("cuda", 20, marks=pytest.mark.cuda)]
)
def test_long_sequences_stay_accurate_in_float32(device, frames):
    labels, classes = 300, 5
    inputs = [np.full((1, frames, labels + 1, classes), 1e4, np.float32), np.ones((1, labels), int)]
    inputs += [integers([frames]), integers([labels])]
    loss, dx = run_on(device, LOSS, inputs, [1], blank_idx=-1)
    steps = frames + labels
    assert_close(loss, [steps * math.log(classes) - math.log(math.comb(steps - 1, labels))], 1e-6)
    # Every alignment visits as many cells, in each of which class 0 has its share of the softmax.
    assert dx[..., 0].sum(dtype=np.float64) == pytest.approx(steps / classes, rel=1e-6)


def test_masked_classes_and_nan(run):
    x, label, f_len, y_len = ragged(20)
    x[0, 0, 0, label[0, 0]] = x[0, 1, 1, 0] = -np.inf
    loss, dx = run(LOSS, [x, label, f_len, y_len], [1, 1, 1], blank_idx=0)
    assert_close(loss, reference_loss(x, label, f_len, y_len), 1e-9)
    assert np.isfinite(dx).all()
    x[2, 1, 0, 5] = np.nan
    assert np.isnan(run(LOSS, [x, label, f_len, y_len], blank_idx=0)[0]).tolist() == [0, 0, 1]


def test_the_gradient_may_overwrite_logits_that_are_no_longer_needed(device):
    case = DATA["loss_cases"][1]
    x, *rest = loss_inputs(case)
    b = plait.Builder()
    b.output("loss", b.op(LOSS, [-b.input("x", x.dtype, x.shape), *rest], blank_idx=4))
    session = plait.Session(plait.grad(b.build(), wrt=["x"]), device=device)
    dx = session.run({"x": -x})["Gradient___x"]
    assert_close(-dx * np.reshape(case["loss_grad"], (-1, 1, 1, 1)), case["x_grad"], 1e-9)


@pytest.mark.parametrize(
    ("position", "value", "message"),
    [
        (2, [4, 0, 3], r"f_len\[1\] is 0, which is outside \[1, 4\]"),
        (2, [4, 2, 5], r"f_len\[2\] is 5"),
        (2, [4, 2], "f_len needs the shape"),
        (3, [4, 1, 2], r"y_len\[0\] is 4, which is outside \[0, 3\]"),
        (3, [3, -1, 2], r"y_len\[1\] is -1"),
        (1, [[0, 1, 2], [5, 0, 0], [0, 0, 0]], r"label\[1, 0\] is 5, which is outside \[0, 4\]"),
        (1, [[0, 1, -1], [0, 0, 0], [0, 0, 0]], r"label\[0, 2\] is -1"),
        (1, [[0, 1, 2], [0, 0, 0], [0, 4, 0]], r"label\[2, 1\] is 4, which is the blank"),
        (1, [[0, 1], [0, 0], [0, 0]], "label needs the shape"),
    ],
)
def test_bad_lengths_and_labels_are_refused_by_name(run, position, value, message):
    inputs = loss_inputs(DATA["loss_cases"][1])
    inputs[position] = integers(value)
    with pytest.raises(plait.Error, match=message):
        run(LOSS, inputs, blank_idx=4)
    f, g, weight = np.ones((3, 4, 2)), np.ones((3, 4, 2)), np.ones((2, 5))
    with pytest.raises(plait.Error, match=message):
        run(PIECEWISE, [f, g, weight, None, *inputs[1:]], blank_idx=4)


def test_bad_packing_and_options_are_refused_by_name(run):
    case = DATA["loss_cases"][1]
    x, rest = case["packed"]["x"], loss_inputs(case)[1:]
    for inputs, options, message in [
        ([x, *rest, integers([16, 21, 29])], {}, r"batch_offset\[1\] is 21"),
        ([x[:-1], *rest], {}, "x has 28 rows, but the lengths give 29"),
        ([x, *rest, None, integers(3)], {}, "max_f_len is 3, but an f_len is 4"),
        ([case["x"], *rest], {}, r"a packed x needs the shape \[rows, V\]"),
        ([x, *rest], {"blank_idx": 5}, "blank_idx is 5, but there are 5 classes"),
        ([x, *rest], {"fastemit_lambda": -1}, "fastemit_lambda must be 0 or more"),
    ]:
        with pytest.raises(plait.Error, match=message):
            run(LOSS, inputs, **{"blank_idx": 4, "packed_input": True, **options})


# The joint


def joint_inputs(case, dtype=np.float64):
    lengths = [integers(case["f_len"]), integers(case["g_len"])]
    offsets = integers(case["batch_offset"], np.int64) if case["pack_output"] else None
    keep = case["dropout_keep"].astype(bool) if case["dropout"] else None
    return [case["f"].astype(dtype), case["g"].astype(dtype), *lengths, offsets, keep]


@cases("joint_cases")
@pytest.mark.parametrize("dtype", TOLERANCES)
def test_joint_matches_the_reference_values(run, case, dtype):
    options = {key: case[key] for key in ("pack_output", "relu", "dropout", "dropout_prob")}
    h, mask, df, dg = run(
        JOINT, joint_inputs(case, dtype), case["h_grad"], wrt=(0, 1), outputs=2, **options
    )
    for got, name in [(h, "h"), (df, "f_grad"), (dg, "g_grad")]:
        assert got.dtype == dtype
        assert_close(got, case[name], TOLERANCES[dtype])
    if "mask" in case:
        np.testing.assert_array_equal(mask, case["mask"].astype(np.uint8), strict=True)


@pytest.mark.parametrize("pack_output", [False, True])
@pytest.mark.parametrize("probability", [0, 0.3, 1])
def test_dropout_through_the_probed_mask(run, pack_output, probability):
    rng = np.random.default_rng(0)
    f, g = rng.normal(size=(2, 9, 300)), rng.normal(size=(2, 5, 300))
    f_len, g_len = integers([9, 4]), integers([3, 5])
    valid = valid_cells(9, 5, f_len, g_len)
    total, dh = f[:, :, None] + g[:, None], rng.normal(size=(2, 9, 5, 300))
    f[1, 4:] = dh[~valid] = np.nan
    options = {"relu": True, "dropout": True, "dropout_prob": probability, "seed": 1, "outputs": 2}
    dy = dh[valid] if pack_output else dh
    h, mask, df, dg = run(
        JOINT, [f, g, f_len, g_len], dy, (0, 1), pack_output=pack_output, **options
    )
    if not pack_output:
        assert (h[~valid] == -1).all() and not mask[~valid].any()
        h, mask = h[valid], mask[valid]
    positive = total[valid] > 0
    assert not mask[~positive].any()
    assert mask[positive].mean() == pytest.approx(1 - probability, abs=0.03)
    factor = mask / (1 - probability) if probability < 1 else mask
    assert_close(h, total[valid] * factor, 1e-12)
    terms = np.zeros_like(dh)
    terms[valid] = dh[valid] * factor
    assert_close(df, terms.sum(2), 1e-12)
    assert_close(dg, terms.sum(1), 1e-12)


@pytest.mark.cuda
def test_a_seed_drops_the_same_elements_on_cuda():
    inputs = [np.ones((2, 3, 70)), np.ones((2, 4, 70)), integers([3, 2]), integers([1, 4])]
    options = {"dropout": True, "dropout_prob": 0.5, "seed": 7, "pack_output": True}
    on_cpu, on_cuda = (run_on(device, JOINT, inputs, **options)[0] for device in ("cpu", "cuda"))
    assert set(on_cpu.flat) == {0, 4}
    np.testing.assert_array_equal(on_cuda, on_cpu)


def test_dropout_follows_the_trainers_mode(device):
    b = plait.Builder()
    f, g = b.weight("f", np.ones((1, 4, 50), np.float32)), np.zeros((1, 3, 50), np.float32)
    lengths = [integers([4]), integers([3])]
    b.output("h", b.op(JOINT, [f, g, *lengths], dropout=True, dropout_prob=0.5))
    b.output("idle", b.op(JOINT, [f, g, *lengths], dropout_prob=0.5))
    b.output("loss", b.reduce_sum(b.value("h"), keepdims=False))
    trainer = plait.Trainer(b.build(), optimizer=plait.SGD(1.0), device=device)
    assert (trainer.evaluate({})["h"] == 1).all()
    first = trainer.step({})
    assert set(first["h"].flat) == {0, 2} and (first["idle"] == 1).all()
    assert_close(trainer.weights()["f"], 1 - first["h"].sum(2), 0)
    assert ((trainer.step({})["h"] == 0) != (first["h"] == 0)).any()


def test_the_joints_sums_are_wider_than_half_precision(run):
    f, g = np.ones((1, 3000, 2), np.float16), np.ones((1, 1, 2), np.float16)
    inputs = [f, g, integers([3000]), integers([1])]
    assert (run(JOINT, inputs, np.ones((1, 3000, 1, 2)), wrt=(1,))[1] == 3000).all()


@pytest.mark.parametrize(
    ("position", "value", "message"),
    [
        (2, integers([3, 4]), r"f_len\[1\] is 4, which is outside \[1, 3\]"),
        (3, integers([0, 3]), r"g_len\[0\] is 0, which is outside \[1, 3\]"),
        (4, integers([6, 11]), r"batch_offset\[1\] is 11"),
        (1, np.ones((2, 3, 5)), "g needs the shape"),
        (5, np.ones((11, 4), bool), "keep"),
    ],
)
def test_a_bad_joint_is_refused_by_name(run, position, value, message):
    inputs = joint_inputs(DATA["joint_cases"][3])
    inputs[position] = value
    with pytest.raises(plait.Error, match=message):
        run(JOINT, inputs, pack_output=True, dropout=True)


# Both together


@pytest.mark.parametrize("form", ["padded", "packed", "piecewise"])
@pytest.mark.parametrize("path", ["optimized", "reference", "saved", "saved gradient"])
def test_chain(device, form, path):
    case = DATA["chain"]
    b = plait.Builder()
    f, g, w = (b.weight(name, case[name]) for name in "fgw")
    feeds = {name: integers(case[name]) for name in ("label", "f_len", "y_len")}
    label, f_len, y_len = (b.input(name, x.dtype, x.shape) for name, x in feeds.items())
    if form == "piecewise":
        inputs = [f, g, w, None, label, f_len, y_len]
        losses = b.op(PIECEWISE, inputs, blank_idx=0, relu=True, piece_cells=6)
    else:
        h = b.op(JOINT, [f, g, f_len, y_len + 1], relu=True, pack_output=form == "packed")
        losses = b.op(
            LOSS, [h @ w, label, f_len, y_len], blank_idx=0, packed_input=form == "packed"
        )
    b.output("losses", losses)
    b.output("loss", b.reduce_mean(losses, keepdims=False))
    model = plait.grad(b.build().to_bytes() if path == "saved" else b.build())
    model = model.to_bytes() if path == "saved gradient" else model
    results = plait.Session(model, device=device, optimize=path != "reference").run(feeds)
    assert_close(results["losses"], case["loss"], 1e-9)
    for name in "fgw":
        assert_close(results[f"Gradient___{name}"], case[f"{name}_grad"], 1e-9)


@pytest.mark.parametrize("dtype", TOLERANCES)
@pytest.mark.parametrize("piece_cells", [1, 9, 1000])
def test_piecewise_loss_equals_the_plain_one(run, dtype, piece_cells):
    _, label, f_len, y_len = ragged(11)
    rng = np.random.default_rng(0)
    shapes = [(3, 6, 5), (3, 4, 5), (5, 11), (11,)]
    given = [rng.normal(size=shape).astype(dtype) for shape in shapes]
    f, g, w, bias = (x.astype(np.float64) for x in given)
    h, options = f[:, :, None] + g[:, None], {"blank_idx": 0, "fastemit_lambda": 0.5}
    loss, dx = run(LOSS, [h @ w + bias, label, f_len, y_len], [1, -2, 0.5], **options)
    dh = dx @ w.T
    expected = [loss, dh.sum(2), dh.sum(1), np.einsum("btuh,btuv->hv", h, dx), dx.sum((0, 1, 2))]

    given[0][1, 1:] = given[1][2, 1:] = np.nan
    label[0, 1:] = -1
    inputs = [*given, label, f_len, y_len]
    results = run(PIECEWISE, inputs, [1, -2, 0.5], range(4), piece_cells=piece_cells, **options)
    for got, wanted in zip(results, expected, strict=True):
        assert_close(got, wanted, 2 * TOLERANCES[dtype])


def test_a_trainer_takes_the_piecewise_loss_with_symbolic_sizes(device):
    case = DATA["chain"]
    b = plait.Builder()
    f, g = b.input("f", "float64", ["B", "T", 3]), b.input("g", "float64", ["B", "U", 3])
    rest = [b.input("label", "int32", ["B", "Y"]), *(b.input(n, "int32", ["B"]) for n in LENGTHS)]
    losses = b.op(PIECEWISE, [f, g, b.weight("w", case["w"]), None, *rest], blank_idx=0, relu=True)
    b.output("loss", b.reduce_mean(losses, keepdims=False))
    trainer = plait.Trainer(b.build(), optimizer=plait.SGD(1.0), device=device)
    trainer.step({n: case[n] for n in "fg"} | {n: integers(case[n]) for n in ("label", *LENGTHS)})
    assert_close(trainer.weights()["w"], case["w"] - case["w_grad"], 1e-9)


def test_an_empty_batch(run):
    lengths = [integers([]), integers([])]
    loss, dx = run(LOSS, [np.ones((0, 2, 3, 4)), np.ones((0, 2), int), *lengths], [], blank_idx=0)
    assert (loss.shape, dx.shape) == ((0,), (0, 2, 3, 4))
    assert run(JOINT, [np.ones((0, 2, 4))] * 2 + lengths, pack_output=True)[0].shape == (0, 4)


def test_the_example_learns_to_decode():
    printed = subprocess.check_output([sys.executable, ROOT / "examples/transducer.py"], text=True)
    assert float(printed.splitlines()[-1].split("%")[0]) >= 95
