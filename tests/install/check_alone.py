"""Checks plait in a virtual environment that has nothing else. usage: check_alone.py PLUGIN"""

import ctypes
import importlib.metadata
import re
import subprocess
import sys
from pathlib import Path

import ml_dtypes
import numpy as np

import plait
import popart

PACKAGE = Path(plait.__file__).parent


def check_distribution():
    installed = {d.name for d in importlib.metadata.distributions(path=[str(PACKAGE.parent)])}
    assert installed - {"pip", "setuptools"} == {"plait", "numpy", "ml_dtypes"}, installed
    assert importlib.metadata.version("plait") == plait.__version__
    for name in ("py.typed", "_core.pyi", "../popart/py.typed"):
        assert (PACKAGE / name).is_file(), name


def check_onnxruntime_library():
    assert not list(PACKAGE.glob("lib/plait/*onnxruntime*")), "ONNX Runtime itself is bundled"
    command = [sys.executable, "-m", "plait", "--onnxruntime-library"]
    printed = subprocess.check_output(command, text=True).strip()
    for path in (printed, PACKAGE / "onnxruntime/capi/libonnxruntime.so"):
        get_base = ctypes.CDLL(path).OrtGetApiBase
        get_base.restype = ctypes.POINTER(ctypes.CFUNCTYPE(ctypes.c_void_p, ctypes.c_uint32))
        assert get_base()[0](24), f"{path} gives no table of functions"


def check_licenses():
    documented = (Path(__file__).parents[2] / "docs/install.md").read_text()
    files = [f for f in importlib.metadata.files("plait") if f.parent.name == "bundled"]
    assert "libonnx" in [file.stem for file in files]
    for file in files:
        assert f"`{file.stem}`" in documented, f"docs/install.md does not list {file.stem}"
        assert len(file.read_binary()) > 500, f"{file} lacks the text of the licence"


def check_commands():
    assert "loss" in subprocess.check_output(["plait", "demo"], text=True)
    assert subprocess.run(["plait", "run", "nowhere.onnx"], capture_output=True).returncode == 1
    Path("corpus.txt").write_text("She unlocked the doors and walked in.\n" * 3)
    train = ["plait-bpe", "train", "corpus.txt", "--out", "bpe", "--vocab-size", "270", "--quiet"]
    tokenizer = plait.bpe.Tokenizer(subprocess.check_output(train, text=True).strip())
    assert tokenizer.decode(tokenizer.encode("unlocked")) == "unlocked"


def check_bfloat16():
    b = plait.Builder()
    b.output("y", b.input("x", "bfloat16", [2]) * 2)
    y = plait.Session(b.build()).run({"x": np.array([1, 2], ml_dtypes.bfloat16)})["y"]
    assert y.dtype == ml_dtypes.bfloat16 and y.tolist() == [2, 4]


def check_popart():
    builder = popart.Builder()
    x = builder.addInputTensor("FLOAT", [2])
    y = builder.aiOnnx.mul([x, x])
    device = popart.DeviceManager().createCpuDevice()
    session = popart.InferenceSession(builder.getModelProto(), popart.DataFlow(1, [y]), device)
    session.prepareDevice()
    anchors = session.initAnchorArrays()
    session.run(popart.PyStepIO({x: np.float32([2, 3])}, anchors))
    assert anchors[y].tolist() == [4, 9]


def check_plugin(path):
    plait.load_plugin(path)
    session = plait.Session("root.onnx")
    assert session.run({"x": np.float32([4, 9])})["y"].tolist() == [3, 4]
    try:
        session.run({"x": np.float32([4, -9])})
    except plait.Error as error:
        assert "element 1 is negative" in str(error)
    else:
        raise AssertionError("the plug-in's exception was lost")


def check_loaded_libraries():
    loaded = re.findall(r"/.*\.so[.\d]*$", Path("/proc/self/maps").read_text(), re.MULTILINE)
    allowed = (sys.prefix, sys.base_prefix, "/usr/lib", "/lib", str(Path.cwd()))
    strangers = {path for path in loaded if not path.startswith(allowed)}
    assert loaded and not strangers, strangers


check_distribution()
check_onnxruntime_library()
check_licenses()
check_commands()
check_bfloat16()
check_popart()
check_plugin(sys.argv[1])
check_loaded_libraries()
