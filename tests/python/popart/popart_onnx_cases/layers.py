"""Products, windows, normalisation and recurrence."""

import numpy as np
import torch
import torch.nn.functional as F

from popart_onnx_cases.common import (
    CANCELS,
    Case,
    Const,
    before,
    ints,
    scalar,
    signed,
    since,
    uniform,
    with_shapes,
)


def batch_norm_in_training(x, scale, bias, mean, variance):
    of_batch = x.detach().mean((0, 2)), x.detach().var((0, 2), correction=0)
    running = [0.9 * old + 0.1 * new for old, new in zip((mean, variance), of_batch, strict=True)]
    return F.batch_norm(x, None, None, scale, bias, training=True), *running, *of_batch


def recurrence(step, states=1):
    """ONNX's layout around step(x W' + Wb, R, Rb, *states)."""

    def reference(x, w, r, bias):
        state, steps = [torch.zeros(x.shape[1], r.shape[2])] * states, []
        input_bias, state_bias = bias[0].chunk(2)
        for row in x:
            state = step(row @ w[0].T + input_bias, r[0], state_bias, *state)
            steps.append(state[0])
        return torch.stack(steps)[:, None], *(last[None] for last in state)

    return reference


def rnn_step(x, r, bias, h):
    return [torch.tanh(x + h @ r.T + bias)]


def gru_step(x, r, bias, h):
    (xz, xr, xh), (hz, hr, hh) = x.chunk(3, 1), (h @ r.T + bias).chunk(3, 1)
    update = torch.sigmoid(xz + hz)
    return [(1 - update) * torch.tanh(xh + torch.sigmoid(xr + hr) * hh) + update * h]


def lstm_step(x, r, bias, h, c):
    admit, emit, forget, candidate = (x + h @ r.T + bias).chunk(4, 1)
    c = forget.sigmoid() * c + admit.sigmoid() * candidate.tanh()
    return [emit.sigmoid() * c.tanh(), c]


def recurrent_inputs(gates):
    return [signed(3, 2, 4), signed(1, gates * 3, 4), signed(1, gates * 3, 3), signed(1, gates * 6)]


def image(channels=2):
    return uniform(2, channels, 4, 4)


def doubled(x, *_):
    return F.interpolate(x, scale_factor=2)


def pooled_with_indices(x):
    return F.max_pool2d(x, 2, return_indices=True)


WINDOW = {"kernel_shape": [2, 2], "strides": [2, 2]}
SCALES = np.float32([1, 1, 2, 2])
EMPTY = Const(np.float32([]))
BOXES = np.float32([[[0, 0, 2, 2], [0, 0, 2, 1.9], [5, 5, 6, 6]]])

CASES = [
    Case("matmul", [uniform(2, 3, 4), uniform(4, 5)], torch.matmul),
    Case(
        "gemm",
        [uniform(4, 3), uniform(4, 5), uniform(3, 5)],
        lambda a, b, c: 2 * a.T @ b + 3 * c,
        {"alpha": 2, "beta": 3, "transA": True},
    ),
    Case("det", [uniform(2, 2) + 2 * np.eye(2, dtype=np.float32)], torch.det),
    Case(
        "conv",
        [image(4), uniform(6, 2, 2, 2), uniform(6)],
        lambda *a: F.conv2d(*a, padding=1, dilation=2, groups=2),
        {"dilations": [2, 2], "group": 2, "pads": [1] * 4},
    ),
    Case(
        "convtranspose",
        [image(), uniform(2, 3, 3, 3), uniform(3)],
        lambda *a: F.conv_transpose2d(*a, 2, 1, 1),
        {"strides": [2, 2], "pads": [1] * 4, "output_padding": [1, 1]},
    ),
    Case(
        "averagepool",
        [image()],
        lambda x: F.avg_pool2d(x, 2, 2, 1, count_include_pad=False),
        WINDOW | {"pads": [1] * 4},
    ),
    Case("lppool", [image()], lambda x: F.lp_pool2d(x, 2, 2), WINDOW),
    Case("maxpool", [image()], lambda x: F.max_pool2d(x, 2), WINDOW, before(8)),
    Case(
        "maxpool", [uniform(1, 1, 4, 4)], pooled_with_indices, WINDOW | {"num_outputs": 2}, since(8)
    ),
    Case(
        "maxunpool",
        [uniform(1, 1, 1, 2), np.int64([[[[5, 2]]]])],
        lambda x, i: F.max_unpool2d(x, i, 2),
        WINDOW,
    ),
    Case("globalaveragepool", [image()], lambda x: x.mean((2, 3), True)),
    Case("globalmaxpool", [image()], lambda x: x.amax((2, 3), True)),
    Case("globallppool", [image()], lambda x: x.square().sum((2, 3), True).sqrt()),
    Case(
        "maxroipool",
        [uniform(1, 2, 4, 4), Const(np.float32([[0, 0, 0, 3, 3]]))],
        lambda x, _: F.max_pool2d(x, 2),
        {"pooled_shape": [2, 2]},
    ),
    Case(
        "roialign",
        [uniform(1, 2, 4, 4), Const(np.float32([[0, 0, 2, 2]])), ints(0)],
        lambda x, *_: F.avg_pool2d(x[..., :3, :3], 2, 1),
        {"output_height": 2, "output_width": 2, "sampling_ratio": 1},
    ),
    Case(
        "nonmaxsuppression",
        [BOXES, np.float32([[[0.5, 0.9, 0.7]]]), ints(3), scalar(0.5)],
        lambda *_: torch.tensor([[0, 0, 1], [0, 0, 2]]),
        build=with_shapes("nonmaxsuppression", [2, 3]),
    ),
    Case("upsample", [image()], doubled, {"height_scale": 2, "width_scale": 2}, before(7)),
    Case("upsample", [image()], doubled, {"scales": SCALES}, range(7, 9)),
    Case("upsample", [image(), Const(SCALES)], doubled, opsets=since(9)),
    Case("resize", [image(), Const(SCALES)], doubled, opsets=range(10, 11)),
    Case(
        "resize",
        [image(), EMPTY, EMPTY, ints(2, 2, 7, 3)],
        lambda x, *_: F.interpolate(x, (7, 3), mode="bilinear"),
        {"mode": "linear"},
        since(11),
    ),
    Case(
        "batchnormalization",
        [signed(3, 2, 4), uniform(2), uniform(2), Const(uniform(2)), Const(uniform(2))],
        batch_norm_in_training,
        {"num_outputs": 5},
        atol=CANCELS,
    ),
    Case(
        "instancenormalization",
        [image(), uniform(2), uniform(2)],
        lambda x, w, b: F.instance_norm(x, weight=w, bias=b),
        atol=CANCELS,
    ),
    Case(
        "meanvariancenormalization",
        [image()],
        lambda x: F.batch_norm(x, None, None, training=True, eps=1e-18),
        atol=CANCELS,
    ),
    Case("lpnormalization", [uniform(3, 4)], F.normalize, atol=CANCELS),
    Case("lrn", [image(5)], lambda x: F.local_response_norm(x, 3, 0.1), {"size": 3, "alpha": 0.1}),
    Case("dropout", [uniform(3, 4)], torch.clone, {"num_outputs": 1, "ratio": 0}),
    Case("rnn", recurrent_inputs(1), recurrence(rnn_step), {"num_outputs": 2}, atol=CANCELS),
    Case(
        "gru",
        recurrent_inputs(3),
        recurrence(gru_step),
        {"num_outputs": 2, "linear_before_reset": 1},
        atol=CANCELS,
    ),
    Case("lstm", recurrent_inputs(4), recurrence(lstm_step, 2), {"num_outputs": 3}, atol=CANCELS),
]
