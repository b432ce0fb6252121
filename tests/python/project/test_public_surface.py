"""What plait promises changes only on purpose. CONTRIBUTING.md says how."""

import inspect
import subprocess
import sys

import pytest

import plait
import popart
from checkout import ROOT


def test_names_signatures_and_flags_are_the_pinned_ones():
    tool = ROOT / "tools" / "references" / "surface.py"
    now = set(subprocess.check_output([sys.executable, tool], text=True).splitlines())
    pinned = set((ROOT / "tests" / "data" / "public_surface.txt").read_text().splitlines())
    assert sorted(pinned - now) == [], "these promises have changed or gone"
    assert sorted(now - pinned) == [], "these are public, and not pinned"


@pytest.mark.parametrize("package", [plait, popart])
def test_a_package_shows_only_what_it_exports(package):
    def is_submodule(thing):
        return inspect.ismodule(thing) and thing.__name__.startswith(f"{package.__name__}.")

    shown = {n for n, thing in vars(package).items() if n[0] != "_" and not is_submodule(thing)}
    assert shown <= set(package.__all__)
