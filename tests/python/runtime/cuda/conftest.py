import ctypes
import gc
import os
from types import SimpleNamespace

import pytest

# As in tests/cuda_emulator/counters.h.
COUNTERS = "commands graph_launches waits allocations bytes_allocated bytes_to_device bytes_to_host"


class Counters(ctypes.Structure):
    _fields_ = [(name, ctypes.c_int64) for name in COUNTERS.split()]


@pytest.fixture
def traffic_of(is_emulated):
    if not is_emulated:
        pytest.skip("only the emulator counts calls")
    read = ctypes.CDLL(os.environ["PLAIT_CUDA_MODULE"]).cuda_emulator_counters
    read.restype = Counters

    def traffic_of(call, feeds):
        gc.collect()  # Freeing another test's session would be counted.
        before, results, after = read(), call(feeds), read()
        counts = {name: getattr(after, name) - getattr(before, name) for name in COUNTERS.split()}
        return SimpleNamespace(**counts, results=results)

    return traffic_of
