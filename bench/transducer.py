"""Time the transducer loss and its backward pass, and measure the piecewise form's memory.

usage: ./dev exec python bench/transducer.py [speed | memory | large]

speed   against torchaudio's rnnt_loss, or if that cannot be imported, against the same loss
        written in PyTorch
memory  the peak that each form adds to a fresh process
large   one case with more than 2^31 logits, checked against the closed form; it needs 9 GB
"""

import math
import re
import subprocess
import sys
import time
from pathlib import Path

import torch

from plait import transducer

B, T, U, V, H = 8, 200, 50, 1024, 256
MIB = 2**20


def labels_and_lengths(batch=B, frames=T, width=U, classes=V):
    label = torch.randint(1, classes, (batch, width - 1), dtype=torch.int32)
    f_len = torch.full((batch,), frames, dtype=torch.int32)
    return label, f_len, torch.full_like(f_len, width - 1)


def loss_in_pytorch(x, label, f_len, y_len, blank):
    """For full lengths. Within a frame, alpha is a cumulative log-sum-exp."""
    lp = x.log_softmax(-1)
    blanks = lp[..., blank]
    index = label.long()[:, None, :, None].expand(-1, x.shape[1], -1, 1)
    emitted = torch.nn.functional.pad(lp[:, :, :-1].gather(3, index)[..., 0].cumsum(2), (1, 0))
    alpha = emitted[:, 0]
    for t in range(1, x.shape[1]):
        alpha = emitted[:, t] + (alpha + blanks[:, t - 1] - emitted[:, t]).logcumsumexp(1)
    return -(alpha[:, -1] + blanks[:, -1, -1]).mean()


def baseline():
    try:
        import torchaudio
    except (ImportError, OSError):
        return "PyTorch with autograd", loss_in_pytorch
    return f"torchaudio {torchaudio.__version__}", torchaudio.functional.rnnt_loss


def speed():
    x, rest = torch.randn(B, T, U, V, requires_grad=True), labels_and_lengths()
    best, gradients = [], []
    for name, loss in [baseline(), ("plait", transducer.rnnt_loss)]:
        times = []
        while len(times) < 5 and sum(times) < 8:
            x.grad = None
            start = time.perf_counter()
            loss(x, *rest, blank=0).backward()
            times.append(time.perf_counter() - start)
        best.append(min(times))
        gradients.append(x.grad)
        print(f"{name:24} {min(times):6.3f} s, the best of", *(f"{t:.3f}" for t in times))
    difference = (gradients[0] - gradients[1]).abs().max()
    print(f"{best[0] / best[1]:.1f} times as fast; the gradients differ by {difference:.1e}")


def resident(field):
    return int(re.search(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[1]) * 1024


def make_step(form, batch, frames):
    label, f_len, y_len = labels_and_lengths(batch, frames)
    f, g = torch.randn(batch, frames, H), torch.randn(batch, U, H)
    f, g, weight = (x.requires_grad_() for x in (f, g, torch.randn(H, V) / H**0.5))
    if form == "loss":
        x = torch.randn(batch, frames, U, V, requires_grad=True)
        return lambda: transducer.rnnt_loss(x, label, f_len, y_len, blank=0)
    if form == "plain":
        joint = transducer.TransducerJoint(relu=True)
        return lambda: transducer.rnnt_loss(
            joint(f, g, f_len, y_len + 1) @ weight, label, f_len, y_len, blank=0
        )
    return lambda: transducer.piecewise_loss(
        f, g, weight, None, label, f_len, y_len, 0, relu=True
    ).mean()


def measure(form):
    make_step(form, 1, 1)().backward()  # so that code and threads are loaded
    step = make_step(form, B, T)
    before, start = resident("VmRSS"), time.perf_counter()
    step().backward()
    print((resident("VmHWM") - before) / MIB, time.perf_counter() - start)


def memory():
    print(f"the logits take {4 * B * T * U * V / MIB:.0f} MiB; H = {H}")
    peaks = {}
    for form, about in [
        ("loss", "loss, given x"),
        ("plain", "joint, projection, loss"),
        ("piecewise", "piecewise"),
    ]:
        printed = subprocess.check_output([sys.executable, __file__, "measure", form], text=True)
        peaks[form], seconds = map(float, printed.split())
        print(f"{about:24} peak {peaks[form]:5.0f} MiB, {seconds:.2f} s")
    print(f"piecewise / plain = {peaks['piecewise'] / peaks['plain']:.3f}")


def large():
    """With constant logits, all C(F + Y - 1, Y) alignments have the probability V^-(F + Y)."""
    batch, frames, width, classes = 33, 256, 64, 4096
    x = torch.zeros(batch, frames, width, classes, dtype=torch.bfloat16, requires_grad=True)
    label, f_len, y_len = labels_and_lengths(batch, frames, width, classes)
    label[-1] = label[0]
    losses = transducer.rnnt_loss(x, label, f_len, y_len, blank=0, reduction="none")
    losses.sum().backward()
    steps = frames + width - 1
    expected = steps * math.log(classes) - math.log(math.comb(steps - 1, width - 1))
    torch.testing.assert_close(losses, torch.full_like(losses, expected))
    # The last sequence lies wholly beyond element 2^31. Every alignment ends with the last blank.
    assert torch.equal(x.grad[-1], x.grad[0]) and x.grad[-1, -1, -1, 0] < -0.99
    print(f"{x.numel():,} logits: every loss is {losses[-1]:.3f}, and {expected:.3f} is right")


if __name__ == "__main__":
    torch.manual_seed(0)
    commands = {"speed": speed, "memory": memory, "large": large, "measure": measure}
    if len(sys.argv) == 1:
        speed()
        memory()
    elif sys.argv[1] in commands:
        commands[sys.argv[1]](*sys.argv[2:])
    else:
        sys.exit(__doc__)
