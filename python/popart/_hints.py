"""The Builder's hints about placement, scheduling and memory on an IPU. None has an effect."""

from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any

from popart._errors import require
from popart._recording import Recorder


class Hints(Recorder):
    @contextmanager
    def _open(self, hint: str, value: object) -> Iterator[None]:
        outer = self._graph.open_hints
        self._graph.open_hints = outer | {hint: value}
        try:
            yield
        finally:
            self._graph.open_hints = outer

    def _hint(self, hint: str, *args: Any, **kwargs: Any) -> AbstractContextManager[None]:
        """`with f(value)`, or `f(ids, value)`."""
        *ids, value = (*args, *kwargs.values()) or (0,)
        if not ids:
            return self._open(hint, value)
        self._graph.hints_of(ids[0])[hint] = value
        return nullcontext()

    def _hints(self, ids: str | Iterable[str]) -> dict[str, Any]:
        """Those of a node, or with no ids those of the open contexts."""
        return self._graph.hints_of(ids) if ids else self._graph.open_hints

    def _has(self, hint: str, ids: str | Iterable[str]) -> bool:
        return hint in self._hints(ids)

    def _get(self, hint: str, ids: str | Iterable[str]) -> int:
        require(self._has(hint, ids), f"The {hint} is not set")
        return int(self._hints(ids)[hint])

    def virtualGraph(self, *args: Any, **kwargs: Any) -> AbstractContextManager[None]:
        return self._hint("virtual graph", *args, **kwargs)

    def hasVirtualGraph(self, ids: str | Iterable[str] = ()) -> bool:
        return self._has("virtual graph", ids)

    def getVirtualGraph(self, ids: str | Iterable[str] = ()) -> int:
        return self._get("virtual graph", ids)

    def pipelineStage(self, *args: Any, **kwargs: Any) -> AbstractContextManager[None]:
        return self._hint("pipeline stage", *args, **kwargs)

    def hasPipelineStage(self, ids: str | Iterable[str] = ()) -> bool:
        return self._has("pipeline stage", ids)

    def getPipelineStage(self, ids: str | Iterable[str] = ()) -> int:
        return self._get("pipeline stage", ids)

    def executionPhase(self, *args: Any, **kwargs: Any) -> AbstractContextManager[None]:
        return self._hint("execution phase", *args, **kwargs)

    def hasExecutionPhase(self, ids: str | Iterable[str] = ()) -> bool:
        return self._has("execution phase", ids)

    def getExecutionPhase(self, ids: str | Iterable[str] = ()) -> int:
        return self._get("execution phase", ids)

    def _ignore(self, *args: object, **kwargs: object) -> AbstractContextManager[None]:
        """Has no effect, whether it is called or opens a `with`."""
        return nullcontext()

    recomputeOutput = _ignore
    outputTensorLocation = _ignore
    schedulePriority = _ignore
    outlineAttributes = _ignore
    setInplacePreferences = _ignore
    setPartialsType = _ignore
    setAvailableMemoryProportion = _ignore
    setEnableConvDithering = _ignore
    setSerializeMatMul = _ignore
    recomputeOutputInBackwardPass = _ignore
    excludePatterns = _ignore
