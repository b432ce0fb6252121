"""Each of ONNX's backend cases that passes on the CPU passes on CUDA."""

import onnx.backend.test
import pytest

import plait.backend

pytestmark = [pytest.mark.cuda, pytest.mark.filterwarnings("ignore")]


class OnAnyDevice(plait.backend.Backend):
    """Otherwise the runner would start CUDA, by asking about it, while tests are collected."""

    @classmethod
    def supports_device(cls, device):
        return True


SUITES = onnx.backend.test.BackendTest(OnAnyDevice, __name__).test_cases
del SUITES["OnnxBackendRealModelTest"]  # these download models
CASES = {
    name.removesuffix("_cuda"): suite
    for suite in SUITES.values()
    for name in vars(suite)
    if name.endswith("_cuda")
}


@pytest.mark.parametrize("name", CASES)
def test_case(name):
    suite = CASES[name]()
    try:
        getattr(suite, f"{name}_cpu")()
    except Exception as error:
        pytest.skip(f"on the CPU too: {str(error)[:80]}")
    getattr(suite, f"{name}_cuda")()
