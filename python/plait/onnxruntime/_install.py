"""Puts this package in the place of ONNX Runtime's, whose tools stay in reach."""

from __future__ import annotations

import functools
import importlib
import importlib.machinery
import importlib.metadata
import importlib.util
import os
import sys
import warnings
from collections.abc import Iterator, Sequence
from pathlib import Path
from types import ModuleType

# The newest release whose clients plait was tried with. They compare it with their least.
VERSION = "1.32.0"

_NAME = "onnxruntime"
_NATIVE = "onnxruntime.capi.onnxruntime_pybind11_state"
_SITE = str(Path(__file__).with_name("_site"))
_OWN_MODULES = (
    "",
    ".capi",
    ".capi._pybind_state",
    ".capi.onnxruntime_inference_collection",
    ".capi.onnxruntime_pybind11_state",
)


def install() -> None:
    """Make `import onnxruntime` give plait, here and in multiprocessing's workers."""
    if sys.modules.get(_NAME) is sys.modules["plait.onnxruntime"]:
        return
    if sys.modules.get(_NAME) is not None:
        warnings.warn(
            "ONNX Runtime was imported before install(), and what imported it keeps using it",
            stacklevel=2,
        )
        native_module()
    for name in [name for name in sys.modules if name.partition(".")[0] == _NAME]:
        del sys.modules[name]
    for suffix in _OWN_MODULES:
        sys.modules[_NAME + suffix] = importlib.import_module(f"plait.onnxruntime{suffix}")
    if _SITE not in sys.path:
        sys.path.insert(1, _SITE)
    sys.meta_path.append(_Finder())


@functools.cache
def native_module() -> ModuleType | None:
    """ONNX Runtime's compiled module, which has its quantisers, if that is installed."""
    loaded = sys.modules.get(_NATIVE)
    if loaded and loaded.__name__ == _NATIVE:
        return loaded
    spec = _real_spec(_NATIVE)
    if not spec or not spec.loader:
        return None
    try:
        module = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(module)
    finally:
        if loaded:  # a compiled module enters itself in sys.modules
            sys.modules[_NATIVE] = loaded
    return module


def _real_spec(name: str) -> importlib.machinery.ModuleSpec | None:
    find = importlib.machinery.PathFinder.find_spec
    package = find(_NAME, [folder for folder in sys.path if folder != _SITE])
    roots = package.submodule_search_locations if package else None
    return find(name, [os.path.join(root, *name.split(".")[1:-1]) for root in roots or ()])


class _Distribution(importlib.metadata.Distribution):
    """For the callers that ask importlib.metadata whether ONNX Runtime is there."""

    def read_text(self, filename: str) -> str | None:
        metadata = f"Metadata-Version: 2.1\nName: {_NAME}\nVersion: {VERSION}\n"
        return {"METADATA": metadata, "top_level.txt": _NAME}.get(filename)

    def locate_file(self, path: str | os.PathLike[str]) -> Path:
        return Path(_SITE, path)


class _Finder(importlib.metadata.DistributionFinder):
    """It is asked last, for what neither this package nor an installed distribution has."""

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> importlib.machinery.ModuleSpec | None:
        if name.rpartition(".")[0] not in (_NAME, f"{_NAME}.capi"):
            return None
        return _real_spec(name)

    def find_distributions(
        self, context: importlib.metadata.DistributionFinder.Context | None = None
    ) -> Iterator[importlib.metadata.Distribution]:
        if (context.name or _NAME if context else _NAME).lower() != _NAME:
            return
        if not any(
            importlib.metadata.MetadataPathFinder.find_distributions(self.Context(name=_NAME))
        ):
            yield _Distribution()
