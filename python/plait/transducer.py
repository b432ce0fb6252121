"""The joint and the loss of the RNN transducer, for PyTorch.

B is the batch, T the frames, U the labels plus one, H the hidden size and V the classes.
"""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

import plait
import plait.torch
from plait._torch_tensors import dtype_name, run

__all__ = ["TransducerJoint", "TransducerLoss", "piecewise_loss", "rnnt_loss"]

_Attributes = dict[str, Any]
# For each input, its element type and rank, or None if it is absent.
_Types = tuple[tuple[str, int] | None, ...]


@functools.lru_cache(maxsize=16)
def _function(op: str, types: _Types, outputs: int, **attributes: Any) -> plait.torch._Function:
    b = plait.Builder()
    inputs = [
        None if type_ is None else b.input(str(position), type_[0], [None] * type_[1])
        for position, type_ in enumerate(types)
    ]
    results = b.op(f"ai.plait.transducer.{op}", inputs, outputs=outputs, **attributes)
    names = [f"result {position}" for position in range(outputs)]
    for name, result in zip(names, results if outputs > 1 else [results], strict=True):
        b.output(name, result)
    return plait.torch._Function(b.build(), names, {})


def _prepare(
    op: str, inputs: Sequence[Tensor | None], outputs: int, attributes: _Attributes
) -> tuple[plait.torch._Function, dict[str, Tensor]]:
    """One node of the op, and its feeds."""
    types = tuple(None if x is None else (dtype_name(x), x.ndim) for x in inputs)
    feeds = {str(position): x for position, x in enumerate(inputs) if x is not None}
    return _function(op, types, outputs, **attributes), feeds


def _run(
    op: str, inputs: Sequence[Tensor | None], outputs: int, attributes: _Attributes
) -> list[Tensor]:
    function, feeds = _prepare(op, inputs, outputs, attributes)
    return run(function.session, feeds)


class _Joint(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, attributes: _Attributes, outputs: int, *inputs: Tensor | None) -> Any:
        ctx.attributes = attributes
        ctx.save_for_backward(*inputs)
        return tuple(_run("MaskedJoint", inputs, outputs, attributes))

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, dh: Tensor, *_: Tensor) -> Any:
        df, dg = _run("JointGrad", [*ctx.saved_tensors, dh], 2, ctx.attributes)
        return None, None, df, dg, *[None] * (len(ctx.saved_tensors) - 2)


class _Loss(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, attributes: _Attributes, debugs: bool, *inputs: Tensor | None) -> Any:
        loss, summaries, *lattice = _run("Align", inputs, 4 if debugs else 2, attributes)
        ctx.attributes = attributes
        ctx.save_for_backward(*inputs, summaries)
        ctx.mark_non_differentiable(*lattice)
        return loss, *lattice

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, dloss: Tensor, *_: Tensor) -> Any:
        (dx,) = _run("LossGrad", [*ctx.saved_tensors, dloss], 1, ctx.attributes)
        return None, None, dx, *[None] * (len(ctx.saved_tensors) - 2)


def _apply(function: Any, *arguments: Any) -> tuple[Tensor, ...]:
    results: tuple[Tensor, ...] = function.apply(*arguments)
    return results


def _require_choice(name: str, value: object, choices: Sequence[object]) -> None:
    if value not in choices:
        raise plait.Error(f"{name} must be one of {list(choices)}, got {value!r}")


class TransducerJoint(torch.nn.Module):
    """h[b, t, u] = f[b, t] + g[b, u], with the arguments of NVIDIA apex's module.

    pack_output: h holds only the valid cells, as [packed_batch, H]. Otherwise the others are -1.
    relu, dropout, dropout_prob: applied to the sum; dropout only in training mode.
    probe_mask: each call with ReLU or dropout appends its uint8 mask to the list `mask_probe`.
    opt, fwd_tile_size: these tune apex's kernels, and change nothing here.
    """

    def __init__(
        self,
        pack_output: bool = False,
        relu: bool = False,
        dropout: bool = False,
        opt: int = 1,
        fwd_tile_size: int = 4,
        dropout_prob: float = 0,
        probe_mask: bool = False,
    ) -> None:
        super().__init__()
        _require_choice("opt", opt, (0, 1))
        _require_choice("fwd_tile_size", fwd_tile_size, (1, 2, 4))
        if not 0 <= dropout_prob <= 1:
            raise plait.Error(f"dropout_prob must be in [0, 1], got {dropout_prob}")
        self.pack_output, self.relu = pack_output, relu
        self.dropout, self.dropout_prob = dropout, dropout_prob
        self.opt, self.fwd_tile_size = opt, fwd_tile_size
        self.mask_probe: list[Tensor] | None = [] if probe_mask and (relu or dropout) else None

    def forward(
        self,
        f: Tensor,
        g: Tensor,
        f_len: Tensor,
        g_len: Tensor,
        batch_offset: Tensor | None = None,
        packed_batch: int = 0,
    ) -> Tensor:
        """Take f [B, T, H] and g [B, U, H]. g_len is the number of labels plus one.

        For pack_output, batch_offset is cumsum(f_len * g_len), and packed_batch its last element.
        """
        if not self.pack_output:
            batch_offset = None
        elif batch_offset is None or packed_batch == 0:
            raise plait.Error("pack_output needs batch_offset and packed_batch")
        elif (end := batch_offset.flatten()[-1:].tolist()) != [int(packed_batch)]:
            raise plait.Error(f"packed_batch is {packed_batch}, but batch_offset ends with {end}")
        attributes: _Attributes = {"pack_output": self.pack_output, "relu": self.relu}
        inputs = [f, g, f_len, g_len, batch_offset]
        keep = None
        if self.dropout and self.training:
            cells = [int(packed_batch)] if self.pack_output else [*f.shape[:2], *g.shape[1:2]]
            keep = torch.empty(*cells, f.shape[-1], dtype=torch.bool)
            keep.bernoulli_(1 - self.dropout_prob)
            attributes["scale"] = 1 / (1 - self.dropout_prob) if self.dropout_prob < 1 else 0.0
        probes = self.mask_probe is not None and (self.relu or keep is not None)
        h, *mask = _apply(_Joint, attributes, 2 if probes else 1, *inputs, keep)
        if self.mask_probe is not None:
            self.mask_probe += mask
        return h


class TransducerLoss(torch.nn.Module):
    """The loss of each sequence, from raw logits, with the arguments of NVIDIA apex's module.

    packed_input: x holds only the valid cells, as [rows, V].
    fastemit_lambda: FastEmit's weight. It changes the gradient, and not the loss.
    fuse_softmax_backward, opt: these tune apex's kernels. Here the softmax is always fused.
    """

    def __init__(
        self,
        fuse_softmax_backward: bool = True,
        opt: int = 1,
        packed_input: bool = False,
        fastemit_lambda: float = 0,
    ) -> None:
        super().__init__()
        _require_choice("opt", opt, (0, 1))
        self.fuse_softmax_backward, self.opt = fuse_softmax_backward, opt
        self.packed_input, self.fastemit_lambda = packed_input, fastemit_lambda

    def forward(
        self,
        x: Tensor,
        label: Tensor,
        f_len: Tensor,
        y_len: Tensor,
        blank_idx: int,
        batch_offset: Tensor | None = None,
        max_f_len: int | None = None,
        debug_list: list[Tensor] | None = None,
    ) -> Tensor:
        """Take x [B, T, U, V] and label [B, U - 1], and return [B].

        For packed_input, batch_offset is cumsum(f_len * (y_len + 1)), and max_f_len stands for T.
        An empty debug_list receives alpha and beta, each [B, T, U].
        """
        if blank_idx < 0:
            raise plait.Error(f"blank_idx is {blank_idx}, but must not be negative")
        packing: list[Tensor | None] = [None, None]
        if self.packed_input:
            if batch_offset is None or max_f_len is None:
                raise plait.Error("packed_input needs batch_offset and max_f_len")
            packing = [batch_offset, torch.tensor(int(max_f_len))]
        attributes = {
            "blank_idx": int(blank_idx),
            "packed_input": self.packed_input,
            "fastemit_lambda": self.fastemit_lambda,
        }
        debugs = debug_list == []
        loss, *lattice = _apply(_Loss, attributes, debugs, x, label, f_len, y_len, *packing)
        if debug_list is not None:
            debug_list += lattice
        return loss


def _reduce(losses: Tensor, reduction: str) -> Tensor:
    _require_choice("reduction", reduction, ("none", "mean", "sum"))
    if reduction == "none":
        return losses
    return losses.mean() if reduction == "mean" else losses.sum()


def rnnt_loss(
    logits: Tensor,
    targets: Tensor,
    logit_lengths: Tensor,
    target_lengths: Tensor,
    blank: int = -1,
    clamp: float = -1,
    reduction: str = "mean",
    fused_log_softmax: bool = True,
    *,
    fastemit_lambda: float = 0,
) -> Tensor:
    """The loss of logits [B, T, U, V] against targets [B, U - 1], with torchaudio's arguments.

    blank: a negative one counts from the end.
    clamp: if positive, limits each element of a sequence's gradient, before the chain rule.
    fused_log_softmax: without it, `logits` are log-probabilities already.
    """
    attributes = {
        "blank_idx": int(blank),
        "clamp": clamp,
        "fused_log_softmax": fused_log_softmax,
        "fastemit_lambda": fastemit_lambda,
    }
    inputs = [logits, targets, logit_lengths, target_lengths, None, None]
    return _reduce(_apply(_Loss, attributes, False, *inputs)[0], reduction)


def piecewise_loss(
    f: Tensor,
    g: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    label: Tensor,
    f_len: Tensor,
    y_len: Tensor,
    blank_idx: int,
    *,
    relu: bool = False,
    fastemit_lambda: float = 0,
    piece_cells: int = 1024,
) -> Tensor:
    """The loss [B] of the logits joint(f, g) @ weight + bias, which never exist all at once.

    weight: [H, V], the transpose of a Linear's.
    piece_cells: about how many cells' logits exist at a time.
    """
    inputs = [f, g, weight, bias, label, f_len, y_len]
    attributes = {"blank_idx": int(blank_idx), "relu": relu, "piece_cells": piece_cells}
    function, feeds = _prepare(
        "PiecewiseLoss", inputs, 1, {**attributes, "fastemit_lambda": fastemit_lambda}
    )
    return function(feeds)[0]
