"""A graph of seeded random operands, whose fast kernels are compared with the reference."""

import numpy as np

import plait
from pattern_checks import Sample
from plait import _core


class Graph(Sample):
    def __init__(self, seed=0):
        super().__init__()
        self.numbers = np.random.default_rng(seed)

    def weight(self, *shape):
        return self.b.constant(self.array(*shape))

    def either(self, *shape):
        return (self.input if self.numbers.integers(2) else self.weight)(*shape)

    def size(self, *choices):
        return int(self.numbers.choice(choices))

    def check(self, *outputs, disabled=(), threads=None):
        """Compare with the reference kernels, and return the ops that ran."""
        model = self.build(outputs)
        expected = plait.Session(model, optimize=False).run(self.feeds)
        session = plait.Session(model, disabled_patterns=disabled, threads=threads)
        for _ in range(2):  # the second run finds its kernels' state made
            for name, got in session.run(self.feeds).items():
                scale = np.abs(np.nan_to_num(expected[name].astype(float), posinf=0, neginf=0))
                np.testing.assert_allclose(got, expected[name], 1e-5, 3e-6 * scale.max(initial=0))
        counts = _core.op_counts(_core.lower(model, disabled))
        return {op: n for op, n in counts.items() if op not in ("Constant", "Reshape", "DimValues")}


def matrix_product(b, x, w, constant, transposed):
    """x @ w and its feeds, with the operands at the positions `transposed` stored that way."""
    feeds = {}

    def operand(position, array, known):
        stored = np.ascontiguousarray(array.T) if position in transposed else array
        if not known:
            feeds[f"x{position}"] = stored
        value = b.constant(stored) if known else b.input(f"x{position}", "float32", stored.shape)
        return b.transpose(value, [1, 0]) if position in transposed else value

    return operand(0, x, False) @ operand(1, w, constant), feeds
