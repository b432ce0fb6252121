import os

import pytest

# The verifier then runs after every sweep of rewrites, here and in the commands that tests start.
os.environ["PLAIT_VERIFY"] = "1"

# Jobs that tests start stay on this machine, may run as root, and may have more ranks than cores.
os.environ.update(
    OMPI_ALLOW_RUN_AS_ROOT="1",
    OMPI_ALLOW_RUN_AS_ROOT_CONFIRM="1",
    OMPI_MCA_pml="ob1",
    OMPI_MCA_btl="self,sm",
    OMPI_MCA_btl_tcp_if_include="lo",
    PRTE_MCA_rmaps_default_mapping_policy=":oversubscribe",
    PRTE_MCA_hwloc_default_binding_policy="none",
)


def pytest_runtest_setup(item):
    """`./dev test` and `./dev exec --emulate-cuda` name the module that the CUDA tests run on."""
    if item.get_closest_marker("cuda") and "PLAIT_CUDA_MODULE" not in os.environ:
        pytest.skip("needs the CUDA toolkit, and `./dev test` or `./dev exec --emulate-cuda`")


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.cuda)])
def device(request):
    return request.param


@pytest.fixture
def is_emulated():
    return os.environ.get("PLAIT_CUDA_MODULE", "").endswith("_emulated.so")


@pytest.fixture
def s():
    """For the tests of patterns: an empty float32 Sample."""
    from pattern_checks import Sample  # late, so that plait starts with the settings above

    return Sample()


@pytest.fixture
def b(s):
    """That Sample's Builder."""
    return s.b
