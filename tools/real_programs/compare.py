"""Run other people's programs on ONNX Runtime and on plait, and compare answers and times.

The programs come from PyPI, into an environment of their own, and their models from Hugging Face.
Each is run as it is: under `python -m plait.onnxruntime`, or if it bundles ONNX Runtime's library,
with plait's in the place of that.
"""

import argparse
import json
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
from programs import CACHE, PROGRAMS

HERE = Path(__file__).parent
ENVIRONMENT = CACHE / "environment"
PYTHON = ENVIRONMENT / "bin/python"
TOLERANCE = 1e-3


def prepare_environment() -> None:
    """It sees the packages of this one, so that PyTorch is not installed twice."""
    wanted, installed = HERE / "requirements.txt", ENVIRONMENT / "requirements.txt"
    if installed.exists() and installed.read_text() == wanted.read_text():
        return
    venv = [sys.executable, "-m", "venv", "--system-site-packages", "--without-pip"]
    subprocess.run([*venv, ENVIRONMENT], check=True)
    subprocess.run([PYTHON, "-m", "pip", "install", "--quiet", "-r", wanted], check=True)
    shutil.copy(wanted, installed)


def switched_to_plait(name: str, scratch: Path) -> tuple[list[str], dict[str, str]]:
    """The options for Python, and the variables, that put the program on plait."""
    if not name.startswith("sherpa"):
        return ["-m", "plait.onnxruntime"], {}
    command = [sys.executable, "-m", "plait", "--onnxruntime-library"]
    library = subprocess.check_output(command, text=True).strip()
    for folder in ENVIRONMENT.glob("lib/*/site-packages/sherpa_onnx*"):
        shutil.copytree(folder, scratch / folder.name, copy_function=os.symlink)
    (scratch / "sherpa_onnx/lib/libonnxruntime.so").unlink()
    (scratch / "sherpa_onnx/lib/libonnxruntime.so").symlink_to(library)
    return [], {"PYTHONPATH": os.pathsep.join([str(scratch), os.environ.get("PYTHONPATH", "")])}


def run(name: str, on_plait: bool, seconds: float) -> dict[str, Any]:
    with tempfile.TemporaryDirectory() as scratch:
        options, variables = switched_to_plait(name, Path(scratch)) if on_plait else ([], {})
        report = Path(scratch, "report.json")
        command: list[str | Path] = [PYTHON, *options, HERE / "programs.py", name]
        done = subprocess.run(
            [*command, str(seconds), report], env=os.environ | variables, capture_output=True
        )
        engine = "plait" if on_plait else "ONNX Runtime"
        if done.returncode != 0:
            raise RuntimeError(f"on {engine}:\n{done.stderr[-3000:].decode(errors='replace')}")
        result: dict[str, Any] = json.loads(report.read_text())
    if result["on_plait"] != on_plait:
        raise RuntimeError(f"it was meant to run on {engine}, and did not")
    return result


def examine(name: str, seconds: float) -> bool:
    """Print the program's row of the table, and return whether the engines agree."""
    theirs, ours = (run(name, on_plait, seconds) for on_plait in (False, True))
    got, expected = np.array(ours["numbers"]), np.array(theirs["numbers"])
    error = 0.0 if got.shape == expected.shape else np.inf
    if error == 0 and expected.size:
        error = float(np.linalg.norm(got - expected) / np.linalg.norm(expected))
    agrees = error <= TOLERANCE and ours["text"] == theirs["text"]
    row = f"{name:22} {'agrees' if agrees else 'DIFFERS':8} {error:8.1e}"
    if seconds:
        speed = theirs["seconds"] / ours["seconds"]
        row += f" {1e3 * ours['seconds']:9.1f} {1e3 * theirs['seconds']:9.1f} {speed:6.2f}"
    answers = f"{ours['text']!r}, not {theirs['text']!r}"
    print(row, repr(ours["text"][:50]) if ours["text"] == theirs["text"] else answers, flush=True)
    return agrees


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"of {', '.join(PROGRAMS)}")
    parser.add_argument(
        "--seconds", type=float, default=3, help="to repeat each job for; 0 only compares answers"
    )
    arguments = parser.parse_args()
    if unknown := [name for name in arguments.names if name not in PROGRAMS]:
        parser.error(f"no program is named {', '.join(unknown)}; there are {', '.join(PROGRAMS)}")

    prepare_environment()
    timing = f" {'plait ms':>9} {'ORT ms':>9} {'speed':>6}" if arguments.seconds else ""
    print(f"{'program':22} {'':8} {'error':>8}{timing} answer", flush=True)
    failures = 0
    for name in arguments.names or PROGRAMS:
        try:
            failures += not examine(name, arguments.seconds)
        except RuntimeError as error:
            print(f"{name:22} FAILS    {error}", flush=True)
            failures += 1
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main())
