"""The steps of a session's runs, in the file that ONNX Runtime's profiler writes."""

from __future__ import annotations

import json
import os
import tempfile
import threading
import time
from datetime import datetime
from pathlib import Path
from typing import Any

import plait
from plait._types import Data, Feeds

# As in ONNX Runtime, later events are dropped, so that a server's profile does not grow for ever.
_MOST_EVENTS = 1_000_000


class Profile:
    def __init__(self, prefix: str) -> None:
        self.start_ns = time.time_ns()
        self._path = f"{prefix}_{datetime.now():%Y-%m-%d_%H-%M-%S_%f}.json"
        self._events: list[dict[str, Any]] = []

    def now(self) -> int:
        return (time.time_ns() - self.start_ns) // 1000

    def add(self, category: str, name: str, start: float, duration: float, **args: Any) -> None:
        if len(self._events) < _MOST_EVENTS:
            place = {"pid": os.getpid(), "tid": threading.get_native_id()}
            times = {"ph": "X", "ts": round(start), "dur": round(duration)}
            self._events.append({"cat": category, "name": name, **place, **times, "args": args})

    def run(self, session: plait.Session, feeds: Feeds, provider: str) -> dict[str, Data]:
        with tempfile.TemporaryDirectory() as folder:
            trace, start = Path(folder, "trace.json"), self.now()
            results = session.trace(feeds, trace)
            steps = json.loads(trace.read_bytes())["traceEvents"]
        for step in steps:
            name, details = step["args"].pop("node") or step["name"], step["args"]
            details |= {"op_name": step["name"], "provider": provider}
            self.add("Node", f"{name}_kernel_time", start + step["ts"], step["dur"], **details)
        self.add("Session", "model_run", start, steps[-1]["ts"] + steps[-1]["dur"] if steps else 0)
        return results

    def save(self) -> str:
        Path(self._path).write_text(json.dumps(self._events))
        return self._path
