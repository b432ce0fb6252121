"""The packages keep their insides to themselves."""

import inspect

import pytest

import plait
import popart


@pytest.mark.parametrize("package", [plait, popart])
def test_a_package_shows_only_what_it_exports(package):
    def is_submodule(thing):
        return inspect.ismodule(thing) and thing.__name__.startswith(f"{package.__name__}.")

    shown = {n for n, thing in vars(package).items() if n[0] != "_" and not is_submodule(thing)}
    assert shown <= set(package.__all__)
