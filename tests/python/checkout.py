"""Where the checkout under test keeps things, and how tests run its programs."""

import subprocess
from pathlib import Path

from plait import _core

ROOT = Path(__file__).resolve().parents[2]
BUILD = Path(_core.__file__).parents[2]
IS_INSTALLED = not (BUILD / "CMakeCache.txt").exists()
PREFIX = Path(_core.__file__).parent if IS_INSTALLED else BUILD
HEADERS = [PREFIX / "include"] if IS_INSTALLED else [ROOT / "include", BUILD / "generated"]
EXAMPLES = ROOT / "examples"
TEST_DATA = ROOT / "tests" / "data"


def output_of(*command):
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, f"{command[-1]}\n{done.stdout}{done.stderr}"
    return done.stdout
