"""precision="int16": products of operands that are rounded to 16-bit integers."""

import numpy as np
import pytest
import torch

import plait
from kernel_checks import matrix_product

SIZES = [(1, 16, 1), (1, 801, 70), (2, 64, 64), (7, 33, 47), (41, 1700, 17), (610, 130, 100)]


def error(got, exact):
    return np.linalg.norm(got - exact) / np.linalg.norm(exact)


def product(x, w, constant=True, transposed=(), threads=None):
    b = plait.Builder()
    y, feeds = matrix_product(b, x, w, constant, transposed)
    b.output("y", y)
    return plait.Session(b.build(), precision="int16", threads=threads).run(feeds)["y"]


def normal(*shapes):
    random = np.random.default_rng(0)
    return [random.normal(size=shape).astype("f") for shape in shapes]


every_layout = pytest.mark.parametrize("transposed", [(), (0,), (1,), (0, 1)])


@pytest.mark.parametrize("size", SIZES)
@every_layout
@pytest.mark.parametrize("constant", [True, False])
def test_the_error_does_not_grow_with_the_depth(size, transposed, constant):
    m, k, n = size
    x, w = normal((m, k), (k, n))
    off = error(product(x, w, constant, transposed, threads=3), x.astype("d") @ w)
    assert 5e-6 < off < 2e-4 if constant or m >= 32 else off < 1e-6


@every_layout
@pytest.mark.parametrize("depth", [16, 255, 256, 5000])
def test_parallel_operands_do_not_overflow(transposed, depth):
    """Cauchy-Schwarz is tight here; some lines put their whole norm in one element."""
    lines = np.concatenate([np.ones((1, depth)), np.eye(2, depth), *normal((9, depth))])
    x, w = lines.astype("f"), np.concatenate([lines, -lines]).T.astype("f")
    norms = np.linalg.norm(x, axis=1)[:, None] * np.linalg.norm(w, axis=0)
    got = product(x, w, transposed=transposed)
    np.testing.assert_allclose(got / norms, x.astype("d") @ w / norms, 0, 4e-4)


@every_layout
@pytest.mark.parametrize("scaled", ["rows", "columns"])
def test_each_row_and_column_keeps_its_own_size(transposed, scaled):
    sizes = np.float32([0, 1e-28, 1e-20, 1e-15, 1e-6, 1, 1e6, 1e15, 1e20, 1e28])
    x, w = normal((len(sizes), 300), (300, len(sizes)))
    factors = sizes[:, None] if scaled == "rows" else sizes
    x, w = (x * factors, w) if scaled == "rows" else (x, w * factors)
    off = np.abs(product(x, w, transposed=transposed) - x.astype("d") @ w)
    assert (off <= 2e-2 * factors).all()


def test_an_outlier_costs_only_its_own_row():
    x, w = normal((4, 768), (768, 50))
    x[0, 7] = 2e4
    got, exact = product(x, w), x.astype("d") @ w
    assert error(got[0], exact[0]) < 2e-4 and error(got[1:], exact[1:]) < 2e-4


@every_layout
@pytest.mark.parametrize("number", [np.inf, -np.inf, np.nan, 3e37])
@pytest.mark.parametrize("operand", [0, 1])
@pytest.mark.parametrize("constant", [True, False])
def test_what_is_not_finite_gives_what_float32_gives(transposed, number, operand, constant):
    x, w = normal((40, 301), (301, 20))
    w[5, :3] = 0, 1e-9, -1e-9
    (x, w)[operand][5, 5] = number
    with np.errstate(invalid="ignore"):
        exact = np.einsum("ik,kj->ij", x.astype("d"), w.astype("d"))
    got = product(x, w, constant, transposed)
    np.testing.assert_allclose(got[:, 3:], exact[:, 3:], 1e-2, 2e-2)
    for test in (np.isnan, np.isposinf, np.isneginf):
        np.testing.assert_array_equal(test(got), test(exact))


@pytest.mark.parametrize(
    ("channels", "kernel", "stride", "groups"),
    [(17, 1, 1, 1), (259, 1, 2, 1), (48, 3, 2, 2), (288, 3, 2, 1), (16, 5, 1, 1), (64, 3, 1, 1)],
)
@pytest.mark.parametrize("number", [1, np.inf])
def test_convolution(channels, kernel, stride, groups, number):
    x, w, bias = normal((2, channels, 20, 17), (38, channels // groups, kernel, kernel), 38)
    x[1, 3, 4, 6] = number
    b = plait.Builder()
    options = {"strides": [stride] * 2, "pads": [kernel // 2] * 4, "group": groups}
    b.output("y", b.conv(b.input("x", "float32", x.shape), w, bias, **options))
    operands = (torch.from_numpy(array.astype("d")) for array in (x, w, bias))
    exact = torch.nn.functional.conv2d(*operands, stride, kernel // 2, groups=groups).numpy()
    y = plait.Session(b.build(), precision="int16").run({"x": x})["y"]
    finite = np.isfinite(exact)
    np.testing.assert_array_equal(y[~finite], exact[~finite])
    is_winograd = (kernel, stride) == (3, 1)
    assert 5e-6 < error(y[finite], exact[finite]) < (1e-3 if is_winograd else 2e-4)


def test_training_follows_float32():
    x, first, second, targets = normal((96, 40), (40, 72), (72, 24), (96, 24))

    def moves(precision):
        b = plait.Builder()
        hidden = b.tanh(b.input("x", "float32", x.shape) @ b.weight("first", first / 6))
        b.output("y", hidden @ b.weight("second", second / 8))
        trainer = plait.Trainer(
            b.build(), plait.MeanSquaredError("y"), plait.SGD(0.1), precision=precision
        )
        for _ in range(5):
            trainer.step({"x": x, "targets": targets})
        return trainer.weights()["first"] - first / 6

    assert 1e-5 < error(moves("int16"), moves("fp32")) < 3e-4
