"""Starting ranks. As a program, this is one of them: mpi_jobs.py FILE FOLDER.

A job is slow to start, so one runs all the scenarios of a module, and tests look at what each rank
returned from them.
"""

import os
import pickle
import runpy
import subprocess
import sys
from pathlib import Path

import plait

# Far more than any job needs: it only turns a hang into a failure.
TIMEOUT = 600


def mpirun(*arguments, **options):
    command = ["mpirun", "--timeout", str(TIMEOUT), *map(str, arguments)]
    done = subprocess.run(command, capture_output=True, text=True, **options)
    assert "time limit" not in done.stderr, done.stderr
    return done


def run_scenarios(module, ranks, folder, *mpirun_options):
    """For each of the module's SCENARIOS, a list of the ranks' results."""
    done = mpirun(*mpirun_options, "-n", ranks, sys.executable, __file__, module.__file__, folder)
    assert done.returncode == 0, done.stdout + done.stderr
    results = [pickle.loads((folder / f"{rank}.pickle").read_bytes()) for rank in range(ranks)]
    return {name: [each[name] for each in results] for name in module.SCENARIOS}


def error_of(call, *arguments, **options):
    """The message of the exception that the call raises, or None."""
    try:
        call(*arguments, **options)
    except Exception as error:
        return str(error)
    return None


def main(module, folder):
    scenarios = runpy.run_path(module)["SCENARIOS"]
    os.chdir(folder)
    rank, size = plait.distributed.rank(), plait.distributed.size()
    results = {name: scenario(rank, size) for name, scenario in scenarios.items()}
    Path(f"{rank}.pickle").write_bytes(pickle.dumps(results))


if __name__ == "__main__":
    main(*sys.argv[1:])
