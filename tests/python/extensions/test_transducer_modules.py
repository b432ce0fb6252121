"""plait.transducer, whose signatures are those of apex and torchaudio."""

import inspect
import subprocess
import sys

import pytest
import torch

import plait
from checkout import ROOT
from plait.transducer import TransducerJoint, TransducerLoss, piecewise_loss, rnnt_loss
from test_transducer import DATA, cases

TOLERANCES = {torch.float64: 1e-9, torch.float32: 1e-5, torch.float16: 1e-2, torch.bfloat16: 1e-2}
RAGGED = DATA["loss_cases"][1]


def variable(values, dtype=torch.float64):
    return torch.tensor(values, dtype=dtype, requires_grad=True)


def integers(case, *keys):
    return [torch.tensor(case[key], dtype=torch.int32) for key in keys]


def assert_close(got, expected, tolerance=1e-9):
    expected = torch.as_tensor(expected, dtype=torch.float64)
    torch.testing.assert_close(got.double(), expected, rtol=tolerance, atol=tolerance)


def test_signatures():
    def parameters(function):
        found = inspect.signature(function).parameters.values()
        return ", ".join(p.name if p.default is p.empty else f"{p.name}={p.default}" for p in found)

    assert parameters(TransducerJoint) == (
        "pack_output=False, relu=False, dropout=False, opt=1, fwd_tile_size=4, dropout_prob=0, "
        "probe_mask=False"
    )
    assert (
        parameters(TransducerJoint().forward)
        == "f, g, f_len, g_len, batch_offset=None, packed_batch=0"
    )
    assert parameters(TransducerLoss).startswith(
        "fuse_softmax_backward=True, opt=1, packed_input=False"
    )
    assert parameters(TransducerLoss().forward) == (
        "x, label, f_len, y_len, blank_idx, batch_offset=None, max_f_len=None, debug_list=None"
    )
    assert parameters(rnnt_loss).startswith(
        "logits, targets, logit_lengths, target_lengths, blank=-1, clamp=-1, reduction=mean, "
        "fused_log_softmax=True"
    )


@cases("loss_cases")
@pytest.mark.parametrize("dtype", TOLERANCES)
@pytest.mark.parametrize("fused", [True, False])
def test_loss(case, dtype, fused):
    rest = [*integers(case, "label", "f_len", "y_len"), case["blank_idx"]]
    for layout in [case, case["packed"]] if "packed" in case else [case]:
        packed = layout is not case
        module = TransducerLoss(fused, int(fused), packed, case["fastemit_lambda"])
        # Without packed_input, these two are ignored.
        offsets = torch.tensor(layout.get("batch_offset", [-1]))
        x, lattice = variable(layout["x"], dtype), []
        loss = module(x, *rest, offsets, layout.get("max_f_len", -1), debug_list=lattice)
        loss.backward(torch.tensor(case["loss_grad"], dtype=loss.dtype))
        assert loss.dtype == (torch.float64 if dtype == torch.float64 else torch.float32)
        for got, name in zip([loss, *lattice], ["loss", "alpha", "beta"], strict=True):
            assert_close(got, case[name], TOLERANCES[loss.dtype])
        assert_close(x.grad, layout["x_grad"], TOLERANCES[dtype])


@pytest.mark.parametrize("case", DATA["joint_cases"][:3], ids=lambda case: case["name"])
@pytest.mark.parametrize("dtype", TOLERANCES)
def test_joint(case, dtype):
    joint = TransducerJoint(case["pack_output"], case["relu"], opt=0, probe_mask=True)
    f, g = variable(case["f"], dtype), variable(case["g"], dtype)
    offsets = torch.tensor(case.get("batch_offset", [-1]))
    h = joint(f, g, *integers(case, "f_len", "g_len"), offsets, case.get("packed_batch", 7))
    h.backward(torch.tensor(case["h_grad"], dtype=dtype))
    for got, name in [(h, "h"), (f.grad, "f_grad"), (g.grad, "g_grad")]:
        assert_close(got, case[name], TOLERANCES[dtype])
    if case["relu"]:
        assert torch.equal(joint.mask_probe[0], torch.tensor(case["mask"], dtype=torch.uint8))
    else:
        assert joint.mask_probe is None


@pytest.mark.parametrize("pack_output", [False, True])
def test_dropout(pack_output):
    joint = TransducerJoint(pack_output, dropout=True, dropout_prob=0.25, probe_mask=True)
    f, g = torch.ones(1, 10, 200, requires_grad=True), torch.ones(1, 4, 200)
    arguments = [f, g, torch.tensor([10]), torch.tensor([4]), torch.tensor([40]), 40]
    torch.manual_seed(0)
    h = joint(*arguments)
    joint(*arguments)
    h.sum().backward()
    mask, other = joint.mask_probe
    assert mask.float().mean() == pytest.approx(0.75, abs=0.03) and not torch.equal(mask, other)
    torch.testing.assert_close(h, 2 * mask / 0.75)
    torch.testing.assert_close(f.grad, mask.view(1, 10, 4, 200).sum(2) / 0.75)
    torch.manual_seed(0)
    assert torch.equal(joint(*arguments), h)
    assert (joint.eval()(*arguments) == 2).all() and len(joint.mask_probe) == 3
    assert not TransducerJoint(pack_output, dropout=True, dropout_prob=1)(*arguments).any()
    assert (TransducerJoint(pack_output, dropout_prob=0.5)(*arguments) == 2).all()


def test_rnnt_loss_options():
    x, rest = variable(RAGGED["x"]), integers(RAGGED, "label", "f_len", "y_len")
    d = torch.tensor(RAGGED["loss_grad"], dtype=torch.float64)
    assert_close(rnnt_loss(x, *rest), sum(RAGGED["loss"]) / 3)
    assert_close(rnnt_loss(x, *rest, blank=4, reduction="sum"), sum(RAGGED["loss"]))
    (dx,) = torch.autograd.grad(rnnt_loss(x, *rest, clamp=0.1), x)
    assert_close(dx, (torch.tensor(RAGGED["x_grad"]) / d.view(3, 1, 1, 1)).clamp(-0.1, 0.1) / 3)
    rnnt_loss(x.log_softmax(-1), *rest, reduction="none", fused_log_softmax=False).backward(d)
    assert_close(x.grad, RAGGED["x_grad"])


def test_tensors_need_not_be_contiguous():
    x = variable(RAGGED["x"].transpose(3, 1, 2, 0).copy()).permute(3, 1, 2, 0)
    rest = integers(RAGGED, "label", "f_len", "y_len")
    assert_close(rnnt_loss(x, *rest, reduction="none"), RAGGED["loss"])


def test_piecewise_loss():
    case = DATA["chain"]
    f, g, w = (variable(case[name]) for name in "fgw")
    loss = piecewise_loss(f, g, w, None, *integers(case, "label", "f_len", "y_len"), 0, relu=True)
    loss.mean().backward()
    for got, name in [(loss, "loss"), (f.grad, "f_grad"), (g.grad, "g_grad"), (w.grad, "w_grad")]:
        assert_close(got, case[name])


def test_mistakes_are_refused_by_name():
    f, lengths = torch.ones(1, 2, 3), [torch.tensor([2]), torch.tensor([2])]
    x, rest = variable(RAGGED["packed"]["x"]), integers(RAGGED, "label", "f_len", "y_len")
    joint, loss = TransducerJoint(pack_output=True), TransducerLoss(packed_input=True)
    offsets = torch.tensor(RAGGED["packed"]["batch_offset"])
    for call, message in [
        (lambda: joint(f, f, *lengths), "needs batch_offset and packed_batch"),
        (lambda: joint(f, f, *lengths, torch.tensor([4])), "needs batch_offset and packed_batch"),
        (lambda: joint(f, f, *lengths, torch.tensor([4]), 5), "packed_batch is 5"),
        (lambda: joint(f, f, *lengths, torch.tensor([5]), 5), r"batch_offset\[0\] is 5"),
        (lambda: TransducerJoint(dropout_prob=1.5), "dropout_prob"),
        (lambda: loss(x, *rest, 4, offsets), "needs batch_offset and max_f_len"),
        (lambda: loss(x, *rest, 4, offsets, 3), "max_f_len is 3"),
        (lambda: loss(x, *rest, -1, offsets, 4), "blank_idx is -1"),
        (lambda: rnnt_loss(variable(RAGGED["x"]), *rest, reduction="all"), "reduction"),
    ]:
        with pytest.raises(plait.Error, match=message):
            call()


def test_peak_memory():
    def peak(form):
        command = [sys.executable, ROOT / "bench/transducer.py", "measure", form]
        return float(subprocess.check_output(command).split()[0])

    logits = 8 * 200 * 50 * 1024 * 4 / 2**20
    assert 0.9 * logits < peak("loss") < 1.1 * logits  # dx, and little else
    assert peak("piecewise") < 2 * logits / 4  # the plain form holds at least x and dx
