"""A case or more for each ONNX op that popart's Builder offers, with a reference in PyTorch."""

from popart_onnx_cases import discrete, elementwise, flow, layers, movement

CASES = [*elementwise.CASES, *movement.CASES, *layers.CASES, *discrete.CASES, *flow.CASES]
