"""Ranks on device="cuda", whose gradients travel over NCCL, and the scenarios that they run."""

import os
import subprocess
import sys
from functools import partial

import pytest

from checkout import ROOT
from distributed_cases import CASES, MOMENTUM, assert_follow, token_batch, tokens
from mpi_jobs import error_of, run_scenarios
from plait import _core

pytestmark = pytest.mark.cuda

STEPS = 4
FOLLOWED = ["adam", "weighted classes", "ignored labels", "shards of LAMB"]
IN_BFLOAT16 = tokens(optimizer=MOMENTUM, exchange_precision="bf16")
RESUMED = CASES["shards of LAMB"]


def follow(case, rank, size):
    trainer = case.trainer(distributed=True, device="cuda")
    return case.train(trainer, range(STEPS), rank, size)


def refusal_and_checkpoint(rank, size):
    """A kernel finds the bad index long before the host hears of it, while buckets leave."""
    saver, loader = (RESUMED.trainer(distributed=True, device="cuda") for _ in range(2))
    RESUMED.train(saver, range(2), rank, size)
    feeds = token_batch(0)
    error = error_of(saver.step, feeds | {"ids": feeds["ids"] + 701 * rank})
    saver.save_checkpoint("run.safetensors")
    loader.load_checkpoint("run.safetensors")
    before = _core.bytes_sent()
    return error, RESUMED.train(loader, range(2, STEPS), rank, size), _core.bytes_sent() - before


SCENARIOS = {
    **{name: partial(follow, CASES[name]) for name in FOLLOWED},
    "bfloat16": partial(follow, IN_BFLOAT16),
    "refusal and checkpoint": refusal_and_checkpoint,
}


@pytest.fixture(scope="module")
def job(tmp_path_factory):
    if "emulated" not in os.environ["PLAIT_CUDA_MODULE"]:
        pytest.skip("only the emulator gives each rank a device of its own")
    return run_scenarios(sys.modules[__name__], 2, tmp_path_factory.mktemp("job"))


def on_one_cpu(case):
    return case.train(case.trainer(distributed=False), range(STEPS))


@pytest.mark.parametrize("name", FOLLOWED)
def test_ranks_follow_one_process_on_the_cpu(job, name):
    assert_follow(job[name], on_one_cpu(CASES[name]))


def test_an_exchange_in_bfloat16(job):
    assert_follow(job["bfloat16"], on_one_cpu(IN_BFLOAT16), tolerance=2e-3)


def test_a_fault_on_one_device_is_refused_on_all_and_a_checkpoint_resumes(job):
    errors, results, bytes_through_mpi = zip(*job["refusal and checkpoint"], strict=True)
    assert errors[0] == f"rank 1: {errors[1]}" and "Gather" in errors[1]
    expected = on_one_cpu(RESUMED)
    assert_follow(results, expected | {"losses": expected["losses"][2:]})
    assert max(bytes_through_mpi) < 1000


def test_the_real_module_finds_its_functions_in_the_real_nccl():
    """That comes before it asks for a device."""
    program = (
        "import plait, training_models as models, mpi_jobs;"
        "print(mpi_jobs.error_of("
        "    models.trainer_of, models.classifier(), distributed=True, device='cuda'));"
        "print(open('/proc/self/maps').read())"
    )
    environment = os.environ | {"PLAIT_CUDA_MODULE": ""}
    printed = subprocess.check_output(
        [sys.executable, "-c", program], cwd=ROOT / "tests/python", env=environment, text=True
    )
    if "there is no module" in printed or "needs NCCL" in printed:
        pytest.skip("the real module or NCCL is not installed")
    assert "libnccl.so" in printed and "NCCL has no" not in printed
