"""Quantised, text and random ops."""

import numpy as np
import torch
import torch.nn.functional as F

from popart_onnx_cases.common import Case, Const, bytes_, scalar, signed, uniform


def quantized(x, scale, zero_point):
    return ((x / scale).round() + zero_point).clamp(0, 255).byte()


def quantized_over_its_range(x):
    scale = x.max() / 255
    return quantized(x, scale, 0), scale, torch.tensor(0).byte()


def between_quantized(function):
    def reference(a, a_scale, a_zero, b, b_scale, b_zero, scale, zero):
        y = function((a.float() - a_zero) * a_scale, (b.float() - b_zero) * b_scale)
        return quantized(y, scale, zero)

    return reference


GRID = [scalar(0.5), scalar(3, np.uint8)]
COARSE_GRID = [scalar(0.7), scalar(90, np.uint8)]
COUNTS_OF_2_AND_5 = {
    "mode": "TF",
    "min_gram_length": 1,
    "max_gram_length": 1,
    "max_skip_count": 0,
    "ngram_counts": [0],
    "ngram_indexes": [0, 1],
    "pool_int64s": [2, 5],
}


def count_kept_words(b, _):
    words = b.aiOnnx.constant(np.array(["a", "cat", "sat"], object))
    return b.aiOnnx.size([b.aiOnnx.stringnormalizer([words], stopwords=["a"])])


CASES = [
    Case("quantizelinear", [Const(signed(6)), *GRID], quantized),
    Case("dequantizelinear", [bytes_(6), *GRID], lambda x, scale, zero: (x.float() - zero) * scale),
    Case("dynamicquantizelinear", [Const(uniform(6))], quantized_over_its_range),
    Case("matmulinteger", [bytes_(2, 3), bytes_(3, 4)], lambda a, b: a.int() @ b.int()),
    Case(
        "convinteger",
        [bytes_(1, 2, 3, 3), bytes_(2, 2, 2, 2)],
        lambda x, w: F.conv2d(x.float(), w.float()).int(),
    ),
    Case(
        "qlinearmatmul",
        [bytes_(2, 3), *GRID, bytes_(3, 4), *GRID, *COARSE_GRID],
        between_quantized(torch.matmul),
    ),
    Case(
        "qlinearconv",
        [bytes_(1, 2, 3, 3), *GRID, bytes_(2, 2, 2, 2), *GRID, *COARSE_GRID],
        between_quantized(F.conv2d),
    ),
    Case(
        "tfidfvectorizer",
        [np.int64([5, 2, 5, 7])],
        lambda _: torch.tensor([1.0, 2.0]),
        COUNTS_OF_2_AND_5,
    ),
    Case("stringnormalizer", [], lambda: torch.tensor(2), build=count_kept_words),
    # With no spread, the draws are known. test_popart_departures.py looks at their distributions.
    Case(
        "randomnormal",
        [],
        lambda: torch.full((2, 3), 4.0),
        {"shape": [2, 3], "mean": 4, "scale": 0},
    ),
    Case(
        "randomuniform", [], lambda: torch.full((2, 3), 4.0), {"shape": [2, 3], "low": 4, "high": 4}
    ),
    Case(
        "randomnormallike", [uniform(3)], lambda _: torch.full((3,), 4.0), {"mean": 4, "scale": 0}
    ),
    Case("randomuniformlike", [uniform(3)], lambda _: torch.full((3,), 4.0), {"low": 4, "high": 4}),
    Case(
        "multinomial",
        [np.float32([[0, 99, 0]])],
        lambda _: torch.ones(1, 4).int(),
        {"sample_size": 4},
    ),
]
