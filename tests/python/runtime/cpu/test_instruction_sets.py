"""The kernels' tests again, with PLAIT_MAX_ISA capping Highway."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

FILES = [
    Path(__file__).with_name(f"test_{name}.py")
    for name in (
        "cpu_backend",
        "low_precision",
        "block_weights",
        "int16",
        "attention",
        "byte_tensors",
        "training_kernels",
        "trees",
    )
]


def run_capped(limit, *arguments):
    environment = os.environ | {"PLAIT_MAX_ISA": limit}
    return subprocess.run(
        [sys.executable, *arguments], env=environment, capture_output=True, text=True
    )


@pytest.mark.parametrize("limit", ["avx2", "sse"])
def test_the_kernels_pass_under_a_cap(limit):
    done = run_capped(limit, "-m", "pytest", "-q", "-p", "no:cacheprovider", *FILES)
    assert done.returncode == 0, done.stdout


def test_an_unknown_cap_is_refused():
    code = """if True:
        import plait
        b = plait.Builder()
        b.output("y", b.input("x", "bool", []))
        plait.Session(b.build())
    """
    assert "must be 'avx2' or 'sse', got 'mmx'" in run_capped("mmx", "-c", code).stderr
