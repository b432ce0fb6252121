"""Ops with bodies. A body is lowered anew for each use, with the types of its arguments."""

import math
from collections.abc import Sequence

import numpy as np
import onnx

import plait
from popart._lowering.nodes import add_body
from popart._lowering.randomness import derived_key
from popart._lowering.scope import Scope
from popart._lowering.site import Outputs, Rule, Site, checked_axis
from popart._lowering.tensors import Tensor, shape_of, static_shape
from popart._protos import GRAPHCORE, declared_info, formal_inputs
from popart._tensor_info import to_numpy_type


def _call(site: Site) -> Outputs:
    site.is_pure = False
    arguments = [site.operand(i) for i in range(len(site.operands))]
    return add_body(site.scope.inner(), site.attribute("callee"), arguments)


def _body_scope(site: Site) -> Scope:
    site.is_pure = False
    return site.scope.inner(site.b.subgraph())


def _formal(scope: Scope, source: Tensor, shape: Sequence[int] | None = None) -> Tensor:
    """An input of a body, which is given the source, or parts of it of that shape."""
    value = source.value
    formal_type = value.type if shape is None else plait.Type(value.dtype, shape)
    return Tensor(scope.b.input("", formal_type), sources=[source])


def _close(scope: Scope, results: Sequence[plait.Value]) -> plait.Builder:
    for result in results:
        scope.b.output("", result)
    return scope.b


def _carry(site: Site, formals: Sequence[Tensor], results: Sequence[Tensor]) -> list[Tensor]:
    """Feeds results back into formals. Returns the results, with what they may depend on."""
    site.require(len(results) >= len(formals), f"the body needs {len(formals)} carried outputs")
    for formal, result in zip(formals, results, strict=False):
        before, after = static_shape(formal.value), static_shape(result.value)
        site.require(before == after, f"a carried tensor changes shape, from {before} to {after}")
        formal.sources.append(result)
    # If the body never runs, the last value is the first.
    return [*formals, *results[len(formals) :]]


def _dependent(values: Sequence[plait.Value], sources: Sequence[Tensor]) -> list[Tensor]:
    return [Tensor(value, sources=[source]) for value, source in zip(values, sources, strict=True)]


def _if(site: Site) -> Outputs:
    scopes = [_body_scope(site), _body_scope(site)]
    results = [
        add_body(scope, site.attribute(name), [])
        for scope, name in zip(scopes, ("then_branch", "else_branch"), strict=True)
    ]
    branches = [
        _close(scope, [tensor.value for tensor in tensors])
        for scope, tensors in zip(scopes, results, strict=True)
    ]
    values = site.b.if_(site.cast(site.input(0), bool), *branches)
    return [Tensor(value, sources=both) for value, *both in zip(values, *results, strict=True)]


def _as_declared(b: plait.Builder, value: plait.Value, formal: onnx.ValueInfoProto) -> Tensor:
    """The iteration or the condition, in the type and rank that the body takes it in."""
    if info := declared_info(formal):
        value = b.reshape(b.cast(value, to_numpy_type(info.dataType())), info.shape())
    return Tensor(value)


def _loop(site: Site) -> Outputs:
    body, scope = site.attribute("body"), _body_scope(site)
    inner = scope.b
    declared = formal_inputs(body)
    site.require(len(declared) >= 2, "the body needs the iteration and the condition as inputs")
    iteration, condition = inner.input("", np.int64, []), inner.input("", bool, [])
    scope.key = derived_key(inner, derived_key(inner, scope.key, iteration), iteration)
    arguments = [site.operand(i) for i in range(2, len(site.operands))]
    # Arguments for which the body has no output are the same in every iteration.
    initial = arguments[: len(body.output) - 1]
    carried = [_formal(scope, tensor) for tensor in initial]
    counters = [
        _as_declared(inner, iteration, declared[0]),
        _as_declared(inner, condition, declared[1]),
    ]
    results = add_body(scope, body, [*counters, *carried, *arguments[len(initial) :]])
    site.require(results, "the body needs the condition as an output")
    goes_on = inner.reshape(inner.cast(results[0].value, bool), [])
    sources = _carry(site, carried, results[1:])

    most_trips = site.known(0)
    site.settle(0, np.int64, [])
    site.settle(1, bool, [])
    trips, starts = [*site.inputs, None, None][:2]
    closed = _close(scope, [goes_on, *(tensor.value for tensor in results[1:])])
    values = site.b.loop(closed, trips, starts, [tensor.value for tensor in initial])
    if most_trips is not None:
        for i in range(len(carried), len(values)):
            shape = [max(most_trips.item(), 0), *shape_of(sources[i].value)]
            values[i] = _padded_rows(site.b, values[i], shape)
    return _dependent(values, sources)


def _padded_rows(b: plait.Builder, rows: plait.Value, shape: list[int]) -> plait.Value:
    """Shapes are static, so the iterations that a loop did not reach give zeros."""
    if static_shape(rows) == shape:
        return rows
    return b.dynamic_update(b.init(shape, rows.dtype), [0], rows)


def _without_axis(shape: Sequence[int], axis: int) -> list[int]:
    return [*shape[:axis], *shape[axis + 1 :]]


def _with_axis(scope: Scope, row: Tensor, axis: int) -> Tensor:
    return Tensor(scope.b.unsqueeze(row.value, [axis]), sources=[row])


def _like_state(scope: Scope, result: Tensor, state: Tensor) -> Tensor:
    """A state that meets a slice gains the slice's axis of size 1, which it must not keep."""
    before, after = shape_of(state.value), shape_of(result.value)
    if before == after or [n for n in before if n != 1] != [n for n in after if n != 1]:
        return result
    return Tensor(scope.b.reshape(result.value, before), sources=[result])


def _joined(b: plait.Builder, stack: plait.Value, axis: int) -> plait.Value:
    """Merges the axis of the iterations with the next, which is that axis of each one's result."""
    shape = shape_of(stack)
    shape[axis : axis + 2] = [math.prod(shape[axis : axis + 2])]
    return b.reshape(stack, shape, allowzero=True)


def _scan_tensors(site: Site, operands: Sequence[Tensor], attrs: dict[str, object]) -> list[Tensor]:
    """PopART's slices keep the scanned axis, with size 1, and its results are joined, not stacked.

    A body that declares its slices without that axis was written for ONNX's meaning, and gets it.
    """
    scope, body, count = (
        _body_scope(site),
        site.attribute("body"),
        site.attribute("num_scan_inputs"),
    )
    site.require(0 < count <= len(operands), f"cannot scan {count} of its inputs")
    # The random key is one more state, which changes with each iteration.
    scope.key = scope.b.input("", np.uint64, [])
    next_key = derived_key(scope.b, scope.key, scope.b.constant(np.int64(-1)))
    states = [_formal(scope, tensor) for tensor in operands[:-count]]
    axes = site.attrs.get("scan_input_axes") or [0] * count
    site.require(len(axes) == count, f"scan_input_axes needs {count} entries")
    shapes = [shape_of(tensor.value) for tensor in operands[-count:]]
    axes = [checked_axis(axis, len(shape)) for axis, shape in zip(axes, shapes, strict=True)]
    rows = list(map(_without_axis, shapes, axes))
    slices = [_formal(scope, *pair) for pair in zip(operands[-count:], rows, strict=True)]
    declared = map(declared_info, formal_inputs(body)[len(states) :])
    keeps_axis = not any(
        row and info and info.shape() == row for info, row in zip(declared, rows, strict=False)
    )
    if keeps_axis:
        slices = [_with_axis(scope, *pair) for pair in zip(slices, axes, strict=True)]

    results = add_body(scope, body, [*states, *slices])
    results[: len(states)] = [_like_state(scope, *p) for p in zip(results, states, strict=False)]
    sources = _carry(site, states, results)
    scanned = results[len(states) :]
    output_axes = site.attrs.get("scan_output_axes") or [0] * len(scanned)
    site.require(len(output_axes) == len(scanned), f"scan_output_axes needs {len(scanned)} entries")
    if keeps_axis:
        output_axes = [
            checked_axis(axis, max(len(shape_of(result.value)), 1))
            for axis, result in zip(output_axes, scanned, strict=True)
        ]
    closed = _close(scope, [next_key, *(tensor.value for tensor in results)])
    inputs = [site.scope.key, *(tensor.value for tensor in operands)]
    attrs = {
        **attrs,
        "body": closed,
        "num_scan_inputs": count,
        "scan_output_axes": output_axes or None,
    }
    values = site.engine_op("Scan", inputs, attrs, 1 + len(results))[1:]
    for position, axis in enumerate(output_axes if keeps_axis else [], len(states)):
        values[position] = _joined(site.b, values[position], axis)
    return _dependent(values, sources)


def _scan_each_sample(site: Site) -> Outputs:
    """In opset 8 every input and output has a batch axis."""
    site.require(not site.has(0), "sequence_lens is not supported")
    b = site.b
    batches = [site.operand(i) for i in range(1, len(site.operands))]
    attrs = {"scan_input_directions": site.attrs.get("directions") or None}
    samples = [
        _scan_tensors(site, [Tensor(b.gather(t.value, i), sources=[t]) for t in batches], attrs)
        for i in range(site.shape(1)[0])
    ]
    return [
        Tensor(b.concat([b.unsqueeze(part.value, [0]) for part in parts], 0), sources=list(parts))
        for parts in zip(*samples, strict=True)
    ]


def _scan(site: Site) -> Outputs:
    if site.opset <= 8:
        return _scan_each_sample(site)
    attrs = {name: value or None for name, value in site.attrs.items() if name.startswith("scan_")}
    return _scan_tensors(site, [site.operand(i) for i in range(len(site.operands))], attrs)


def _packed_data_block(site: Site) -> Outputs:
    scope, batch = _body_scope(site), site.attribute("callbackBatchSize")
    formals = [
        _formal(scope, site.operand(3 * i), [batch, length, *site.shape(3 * i)[1:]])
        for i, length in enumerate(site.attribute("maxSequenceLengths"))
    ]
    results = add_body(scope, site.attribute("callback"), formals)
    values = site.standard(callback=_close(scope, [tensor.value for tensor in results]))
    return [Tensor(value, sources=results) for value in values]


RULES: dict[str, Rule] = {
    "If": _if,
    "Loop": _loop,
    "Scan": _scan,
    f"{GRAPHCORE}.Call": _call,
    f"{GRAPHCORE}.PackedDataBlock": _packed_data_block,
}
