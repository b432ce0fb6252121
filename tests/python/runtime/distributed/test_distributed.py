"""Trainers on 2 ranks, over TCP on the loopback, and on 4, over shared memory."""

import os
import shutil
import subprocess
import sys

import numpy as np
import pytest
from numpy.testing import assert_allclose

import distributed_scenarios
import plait
from checkout import BUILD, ROOT
from distributed_cases import (
    CASES,
    MOMENTUM,
    STEPS,
    assert_follow,
    token_batch,
    token_model,
    tokens,
)
from distributed_scenarios import FAULT_OPTIONS, RESUMED, SAVED_AFTER
from mpi_jobs import mpirun, run_scenarios
from training_models import assert_same_bits, batch, classifier, train, trainer_of


@pytest.fixture(scope="module")
def jobs(tmp_path_factory):
    """By their number of ranks. Each resumes a checkpoint of another number: 1, and then 2."""
    two, four = (tmp_path_factory.mktemp("job") for _ in range(2))
    alone = RESUMED.trainer(distributed=False)
    RESUMED.train(alone, range(SAVED_AFTER))
    alone.save_checkpoint(two / "other.safetensors")
    results = {2: run_scenarios(distributed_scenarios, 2, two, "--mca", "btl", "self,tcp")}
    shutil.copy(two / "ranks.safetensors", four / "other.safetensors")
    results[4] = run_scenarios(distributed_scenarios, 4, four)
    results[4]["file"] = four / "ranks.safetensors"
    return results


@pytest.fixture(params=[2, 4])
def job(jobs, request):
    return jobs[request.param]


def alone(case, steps=STEPS):
    return case.train(case.trainer(distributed=False), range(steps))


@pytest.mark.parametrize("name", CASES)
def test_ranks_follow_one_process_with_the_whole_batch(job, name):
    assert_follow(job[name], alone(CASES[name]))


def test_it_works_beside_mpi4py(job):
    size = len(job["beside mpi4py"])
    for rank, (ours, theirs, received) in enumerate(job["beside mpi4py"]):
        assert ours == theirs == (rank, size)
        assert received == (rank - 1) % size


def test_every_rank_gets_the_weights_of_rank_0(job):
    loss = trainer_of(token_model(10)).evaluate(token_batch(0))["loss"]
    for first, second, loss_there in job["different weights"]:
        assert_same_bits(first, token_model(0).weights())
        assert_same_bits(second, token_model(10).weights())
        assert_allclose(loss_there, loss, atol=1e-5)


def test_dropout_differs_between_ranks_and_running_statistics_do_not(job):
    (mask, weights), *others = job["noisy"]
    for other_mask, other_weights in others:
        assert (mask != other_mask).any()
        assert_same_bits(other_weights, weights)
    x = np.concatenate([batch(rank, 16 + rank)["x"] for rank in range(len(job["noisy"]))])
    assert_allclose(weights["mean"], 0.9 * 0.5 + 0.1 * x.mean(0), atol=1e-6)


def test_an_exchange_in_bfloat16_costs_only_its_rounding(job):
    expected = alone(tokens(optimizer=MOMENTUM), steps=5)
    whole, sharded = zip(*job["bfloat16"], strict=True)
    assert_follow(whole + sharded, expected, tolerance=2e-3)
    for name, initial in token_model().weights().items():
        error = np.linalg.norm(whole[0][name] - expected[name])
        assert error < 2**-7 * np.linalg.norm(expected[name] - initial), name


def test_the_bytes_that_travel(job):
    size = len(job["traffic"])
    weights = sum(array.nbytes for array in token_model().weights().values())
    least = 2 * (size - 1) / size * weights
    expected = {"plain": [1] * 4, "bf16": [0.5] * 4, "accumulated shards": [0, 1, 0, 1]}
    for name, shares in expected.items():
        assert_allclose(np.array(job["traffic"][0][name]) / least, shares, atol=0.01)


def test_shards_save_their_part_of_the_state(job):
    """RMSProp has three tensors of state. A rank also needs room for its part of the weight."""
    size = len(job["memory"])
    for whole, sharded in job["memory"]:
        assert whole - sharded > 3 - 4 / size - 0.25


def test_buckets_travel_during_the_backward_pass(job):
    assert all(sent >= 2**17 for (sent,) in job["overlap"])


def test_a_checkpoint_resumes_on_any_number_of_ranks(job):
    expected = alone(RESUMED)
    expected["losses"] = expected["losses"][SAVED_AFTER:]
    for name in ("unbroken", "ranks", "other"):
        assert_follow([results[name] for results in job["checkpoints"]], expected)
    assert_same_bits(job["checkpoints"][0]["ranks"], job["checkpoints"][0]["unbroken"])


def test_a_checkpoint_of_ranks_resumes_in_one_process(jobs):
    trainer = RESUMED.trainer(distributed=False)
    trainer.load_checkpoint(jobs[4]["file"])
    resumed = RESUMED.train(trainer, range(SAVED_AFTER, STEPS))
    assert_follow([resumed], jobs[4]["checkpoints"][0]["unbroken"])


def test_ranks_that_disagree_are_all_refused(job):
    for errors in job["disagreements"]:
        for complaint, error in errors.items():
            assert complaint in str(error)


@pytest.mark.parametrize("name", FAULT_OPTIONS)
def test_what_one_rank_refuses_all_refuse_and_nothing_changes(job, name):
    errors, results = zip(*job[f"refusals, {name}"], strict=True)
    for complaint, error in sum(errors, []):
        assert complaint in str(error)
    assert errors[0][0][1].startswith(f"rank {len(errors) - 1}: ")
    expected = alone(tokens(optimizer=MOMENTUM, **FAULT_OPTIONS[name]), steps=2)
    assert_follow(results, expected | {"losses": expected["losses"][1:]})


@pytest.mark.parametrize("name", FAULT_OPTIONS)
def test_what_is_not_finite_on_one_rank_is_refused_on_all(job, name):
    results = job[f"not finite, {name}"]
    updates = 2 // FAULT_OPTIONS[name].get("accumulate", 1)
    for errors, steps, weight in results:
        assert all(f"loss 'loss' of rank {len(results) - 1} is not" in e for e in errors[::2])
        assert all("gradient of 'w' is not finite" in error for error in errors[1::2])
        assert steps == 2
        assert_allclose(weight, 1 - updates * plait.Adam().lr, atol=1e-5)


def test_a_failure_while_buckets_travel_is_refused_on_all(job):
    for error, before, after, later in job["late failure"]:
        assert "late in the backward pass" in error
        assert_same_bits(after, before)
        assert_same_bits(later, job["late failure"][0][3])
        assert (later["first"] != before["first"]).any()


ONE_THREAD_MPI4PY = "import mpi4py; mpi4py.rc.thread_level = 'funneled'; from mpi4py import MPI"
DYING = """
import os, signal, sys
{imports}
import plait
from training_models import batch, classifier, trainer_of

trainer = trainer_of(classifier(), distributed=True, shard_optimizer=True)
rank = plait.distributed.rank()
for step in range(10**9):
    trainer.step(batch(rank))
    if step == 2:
        trainer.save_checkpoint("run.safetensors")
    if step == 4 and rank == 1:
        {death}
    if step == 4:
        {meanwhile}
"""


@pytest.mark.parametrize(
    ("imports", "death", "meanwhile", "complaint"),
    [
        ("", "os.kill(os.getpid(), signal.SIGKILL)", "pass", "signal 9"),
        ("", "1 / 0", "pass", "division by zero"),
        (ONE_THREAD_MPI4PY, "sys.exit()", "pass", "rank 1 has left the job"),
        ("from mpi4py import MPI", "1 / 0", "MPI.COMM_WORLD.barrier()", "division by zero"),
    ],
    ids=["killed", "raises", "leaves early", "raises while the other waits in mpi4py"],
)
def test_a_rank_that_dies_ends_the_job(imports, death, meanwhile, complaint, tmp_path):
    program = DYING.format(imports=imports, death=death, meanwhile=meanwhile)
    path = os.pathsep.join(sys.path)
    done = mpirun("-n", 2, "-x", f"PYTHONPATH={path}", sys.executable, "-c", program, cwd=tmp_path)
    assert done.returncode != 0 and complaint in done.stderr
    resumed = trainer_of(classifier())
    resumed.load_checkpoint(tmp_path / "run.safetensors")
    assert resumed.steps == 3


BESIDE_MPI = """
#include <mpi.h>
#include <plait/plait.h>

#include <cstdio>

int main() {
  MPI_Init(nullptr, nullptr);
  const int rank = plait::distributed::rank();
  plait::Builder b;
  const plait::Value w = b.weight("w", plait::Tensor({1}, {1.F * rank}));
  b.output("loss", b.input("x", plait::DType::Float32, {1}) * w);
  plait::Trainer trainer(b.build(), {.optimizer = plait::SGD{1}, .distributed = true});
  trainer.step({{"x", plait::Tensor({1}, {rank + 1.F})}});

  float own = trainer.weights()["w"].item<float>(), least = 0, most = 0;
  MPI_Allreduce(&own, &least, 1, MPI_FLOAT, MPI_MIN, MPI_COMM_WORLD);
  MPI_Allreduce(&own, &most, 1, MPI_FLOAT, MPI_MAX, MPI_COMM_WORLD);
  const int size = plait::distributed::size();
  if (rank == 0) std::printf("%d ranks: w from %g to %g\\n", size, least, most);
  MPI_Finalize();
}
"""


def test_a_cpp_program_that_calls_mpi_itself(tmp_path):
    source, program = tmp_path / "main.cpp", tmp_path / "main"
    source.write_text(BESIDE_MPI)
    headers = [f"-I{ROOT / 'include'}", f"-I{BUILD / 'generated'}"]
    libraries = [f"-L{BUILD / 'lib'}", f"-Wl,-rpath,{BUILD / 'lib'}", "-lplait", "-lmpi"]
    subprocess.run(["g++", "-std=c++20", *headers, source, *libraries, "-o", program], check=True)
    done = mpirun("-n", 3, program)
    assert done.returncode == 0, done.stderr
    # With x = 1, 2 and 3 on the ranks, one step at a rate of 1 takes their mean from 0.
    assert done.stdout == "3 ranks: w from -2 to -2\n"


def test_without_a_launcher_a_process_is_alone_and_loads_no_mpi():
    assert (plait.distributed.rank(), plait.distributed.size()) == (0, 1)
    lone, plain = (trainer_of(classifier(), distributed=each) for each in (True, False))
    assert_allclose(train(lone, range(3)), train(plain, range(3)), atol=1e-6)
    program = "import plait; plait.distributed.size(); print(open('/proc/self/maps').read())"
    libraries = subprocess.check_output([sys.executable, "-c", program], text=True)
    assert "libplait" in libraries and "libmpi" not in libraries


def test_a_launcher_that_open_mpi_cannot_use_is_refused():
    program = [sys.executable, "-c", "import plait; plait.distributed.rank()"]
    environment = os.environ | {"SLURM_STEP_NUM_TASKS": "4"}
    done = subprocess.run(program, env=environment, capture_output=True, text=True)
    assert "srun --mpi=pmix" in done.stderr


@pytest.mark.parametrize(
    ("options", "complaint"),
    [
        ({"shard_optimizer": True}, "only for distributed"),
        ({"distributed": True, "exchange_precision": "fp8"}, "'fp32' or 'bf16'"),
    ],
)
def test_bad_options_are_refused(options, complaint):
    with pytest.raises(plait.Error, match=complaint):
        trainer_of(classifier(), **options)
