"""Imports and uses packages in the given order, then compares plait with the others.

usage: check_beside.py PACKAGE...
"""

import importlib
import io
import os
import signal
import sys

import numpy as np

rng = np.random.default_rng(0)
FEEDS = {
    "x": rng.normal(size=(4, 32, 24, 24)).astype(np.float32),
    "w": rng.normal(size=(32, 32, 3, 3)).astype(np.float32),
}

for name in sys.argv[1:]:
    package = importlib.import_module(name)
    # Each starts its threads before the next is loaded.
    if name == "torch":
        package.ones(500, 500) @ package.ones(500, 500)
    elif name == "plait":
        builder = package.Builder()
        builder.output("y", builder.exp(builder.input("x", "float32", [10**6])))
        package.Session(builder.build()).run({"x": np.ones(10**6, np.float32)})

import onnx  # noqa: E402
import onnxruntime  # noqa: E402
import torch  # noqa: E402
from PIL import Image  # noqa: E402

import plait  # noqa: E402


def check_convolution():
    b = plait.Builder()
    x, w = (b.input(name, "float32", array.shape) for name, array in FEEDS.items())
    b.output("y", b.conv(x, w))
    file = b.build().to_bytes()
    onnx.checker.check_model(onnx.load_from_string(file), full_check=True)

    y = plait.Session(onnx.load_from_string(file), threads=2).run(FEEDS)["y"]
    by_torch = torch.conv2d(torch.from_numpy(FEEDS["x"]), torch.from_numpy(FEEDS["w"]))
    np.testing.assert_allclose(y, by_torch, atol=1e-3)
    np.testing.assert_allclose(y, onnxruntime.InferenceSession(file).run(None, FEEDS)[0], atol=1e-3)


def check_images():
    b = plait.Builder()
    b.output("image", b.image_decoder(b.input("file", "uint8", ["n"])))
    session = plait.Session(b.build())
    for kind in ("JPEG", "PNG", "TIFF", "WEBP", "JPEG2000"):
        file = io.BytesIO()
        Image.fromarray(rng.integers(0, 256, (16, 24, 3), np.uint8)).save(file, kind)
        image = session.run({"file": np.frombuffer(file.getvalue(), np.uint8)})["image"]
        np.testing.assert_array_equal(image, Image.open(file), kind)


def check_fork():
    """PyTorch's own OpenMP runtime would hang here, so plait must not have borrowed it."""
    b = plait.Builder()
    b.output("y", b.exp(b.input("x", "float32", [10**6])))
    session, feeds = plait.Session(b.build(), threads=2), {"x": np.zeros(10**6, np.float32)}
    session.run(feeds)
    if os.fork() == 0:
        signal.alarm(300)
        os._exit(int(session.run(feeds)["y"].min() != 1))
    assert os.wait()[1] == 0


check_convolution()
check_images()
check_fork()
