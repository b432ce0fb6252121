"""How many threads plait starts, and what they do between runs."""

import os

import pytest

import plait
from onnx_files import floats
from processes import run_python

RUN = """
feeds = {"x": np.ones((512, 512), np.float32)}
before = set(os.listdir("/proc/self/task"))
session = plait.Session(sys.argv[1], threads=THREADS)
session.run(feeds)
workers = set(os.listdir("/proc/self/task")) - before
"""


@pytest.fixture(autouse=True)
def plain_openmp(monkeypatch):
    for name in [name for name in os.environ if name.startswith(("OMP_", "KMP_", "GOMP_"))]:
        monkeypatch.delenv(name)


def product():
    b = plait.Builder()
    b.output("y", b.input("x", "float32", [512, 512]) @ b.weight("w", floats(512, 512)))
    return b.build()


def threads_used(threads=0, first="", **environment):
    code = first + RUN.replace("THREADS", str(threads)) + "print(len(workers) + 1)"
    return int(run_python(code, product(), **environment))


def test_omp_num_threads_is_the_default():
    assert threads_used(OMP_NUM_THREADS="1") == 1
    assert threads_used(OMP_NUM_THREADS="3,1") == 3
    assert threads_used(2, OMP_NUM_THREADS="1") == 2
    assert threads_used(OMP_NUM_THREADS="0") == threads_used()


def test_the_default_keeps_to_the_cores_that_the_process_is_given():
    assert threads_used(first="os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])") == 1


@pytest.mark.parametrize(
    "first",
    ["plait.Session(sys.argv[1], threads=2).run({'x': np.ones((512, 512), 'f')})", "import torch"],
)
def test_a_pinned_caller_still_gets_every_core(first):
    code = f"""
        {first}
        assert len(os.sched_getaffinity(0)) == 1
        print(plait._core.default_threads())
    """
    pinned = run_python(code, product(), OMP_PROC_BIND="true", OMP_PLACES="threads")
    assert int(pinned) == plait._core.default_threads()


def test_idle_threads_sleep_and_the_callers_setting_is_kept():
    """The caller's own setting would have them spin for a quarter of an hour."""
    code = """
import ctypes, time
openmp = ctypes.CDLL(plait._core.__file__)
def state(thread):
    return open(f"/proc/self/task/{thread}/stat").read().rpartition(")")[2].split()[0]
openmp.kmp_set_blocktime(1_000_000)
"""
    code += RUN.replace("THREADS", "2")
    code += """
assert workers
for _ in range(3000):
    if asleep := all(state(thread) == "S" for thread in workers):
        break
    time.sleep(0.01)
print(asleep, openmp.kmp_get_blocktime())
"""
    assert run_python(code, product()).split() == ["True", "1000000"]
