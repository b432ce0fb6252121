"""The op_tester fixture, and the plug-in that provides it."""

import subprocess
import sys

import numpy as np
import pytest
import torch

import popart
from popart_programs import GRADIENT

ONES = np.ones(4, np.float32)


def negation(b):
    return [b.aiOnnx.neg([b.addInputTensor(ONES, "x")])]


def test_it_seeds_numpy(op_tester):
    assert np.random.rand() == np.random.RandomState(0).rand()


@pytest.mark.parametrize(
    ("wrong", "lenience", "message"),
    [
        (-ONES * 1.0001, {"rtol": 1e-3}, "4 of 4 elements differ"),
        (-ONES.astype(float), {"check_dtypes": False}, "should be float64"),
        (np.float32(-1), {"check_shapes": False}, r"should be \(\)"),
    ],
)
def test_what_fails_until_a_setting_allows_it(op_tester, wrong, lenience, message):
    with pytest.raises(AssertionError, match=f"'Neg:0'.*{message}"):
        op_tester.run(negation, lambda _: [wrong])
    vars(op_tester).update(lenience)
    assert isinstance(op_tester.run(negation, lambda _: [wrong]), popart.InferenceSession)


@pytest.mark.parametrize("reference", [None, lambda _: []])
def test_a_missing_reference_fails(op_tester, reference):
    with pytest.raises(AssertionError, match="reference"):
        op_tester.run(negation, reference)


@pytest.mark.parametrize(("reduction", "gradient"), [("Mean", 0.25), ("Sum", 1)])
def test_training(op_tester, reduction, gradient):
    def init_builder(b):
        w = b.addInitializedInputTensor(ONES)
        y = b.aiOnnx.add([w, w])
        b.addOutputTensor(y)
        return [y, GRADIENT + y, w]

    def reference(ref_data):
        assert ref_data.getOutputTensor(0).tolist() == [2] * 4
        assert ref_data.getOutputTensorGrad(0).tolist() == [gradient] * 4
        return [torch.ones(4, requires_grad=True) * 2, None, ONES - 0.01 * 2 * gradient]

    op_tester.lossReduction = popart.ReductionType[reduction]
    op_tester.setPatterns(["PreUniRepl"], enableRuntimeAsserts=False)
    op_tester.run(init_builder, reference, "train")


def test_each_replica_gets_its_number_added(op_tester):
    op_tester.options.enableReplicatedGraphs = True
    op_tester.options.replicatedGraphCount = 2
    op_tester.run(negation, lambda _: [-np.stack([ONES, ONES + 1])])


def test_the_plug_in_leaves_other_projects_alone(tmp_path):
    (tmp_path / "own").mkdir()
    (tmp_path / "own/conftest.py").write_text(
        "import pytest\n@pytest.fixture\ndef op_tester():\n    return 'their own'\n"
    )
    (tmp_path / "own/test_a.py").write_text(
        "import sys\n"
        "def test_own(op_tester):\n"
        "    assert op_tester == 'their own'\n"
        "    assert not {'popart', 'plait', 'onnx'} & set(sys.modules)\n"
    )
    (tmp_path / "test_b.py").write_text(
        "def test_ours(op_tester):\n    assert op_tester.rtol == 1e-5\n"
    )
    command = [sys.executable, "-m", "pytest", "-q", "own/test_a.py", "test_b.py"]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert "2 passed" in result.stdout, result.stdout
