"""The compact form of a forest, against a walk in Python."""

import operator

import numpy as np
import pytest
from numpy.testing import assert_allclose
from skl2onnx import to_onnx
from sklearn import ensemble

import plait

TESTS = [operator.le, operator.lt, operator.ge, operator.gt, operator.eq, operator.ne]
MEMBER = len(TESTS)
TINY, HUGE = np.finfo(np.float32).smallest_subnormal, np.finfo(np.float32).max
VALUES = np.float32([-np.inf, -HUGE, -1, -TINY, -0.0, 0, TINY, 0.1, 0.3, 1, 2, HUGE, np.inf])
# Most of those that are added lie between two float32.
THRESHOLDS = np.concatenate([VALUES.astype(float), [0.1, 0.3, -1e300, 1e300, 1e-60, -1e-60]])


class Forest:
    def __init__(self, rng, trees, depth, targets):
        self.rng, self.targets = rng, targets
        self.branches, self.leaves = [], []
        self.roots = [self.grow(depth, is_root=True)[0] for _ in range(trees)]

    def grow(self, depth, is_root=False):
        """Returns the node's index, and whether it is a leaf."""
        rng = self.rng
        if depth == 0 or (not is_root and rng.random() < 0.15):
            self.leaves.append((rng.integers(self.targets), rng.normal()))
            return len(self.leaves) - 1, True
        children = self.grow(depth - 1), self.grow(depth - 1)
        mode = rng.integers(MEMBER + 1)
        split = rng.choice(VALUES, 3) if mode == MEMBER else rng.choice(THRESHOLDS)
        self.branches.append((rng.integers(4), mode, split, rng.integers(2), *children))
        return len(self.branches) - 1, False

    def scores(self, sample):
        scores = np.zeros(self.targets)
        for index in self.roots:
            is_leaf = False
            while not is_leaf:
                feature, mode, split, missing, if_true, if_false = self.branches[index]
                x = float(sample[feature])
                passes = x in split if mode == MEMBER else TESTS[mode](x, split)
                index, is_leaf = if_true if (missing if np.isnan(x) else passes) else if_false
            scores[self.leaves[index][0]] += self.leaves[index][1]
        return scores

    def model(self):
        features, modes, splits, missing, if_true, if_false = zip(*self.branches, strict=True)
        sets = [[*split, np.nan] for split in splits if np.ndim(split)]
        b = plait.Builder()
        scores = b.op(
            "ai.onnx.ml.TreeEnsemble",
            [b.input("x", "float32", ["rows", 4])],
            n_targets=self.targets,
            tree_roots=self.roots,
            nodes_featureids=list(features),
            nodes_modes=np.uint8(modes),
            nodes_splits=np.float64([0 if np.ndim(split) else split for split in splits]),
            membership_values=np.ravel(sets).astype(float),
            nodes_missing_value_tracks_true=list(missing),
            nodes_truenodeids=[index for index, _ in if_true],
            nodes_trueleafs=[int(is_leaf) for _, is_leaf in if_true],
            nodes_falsenodeids=[index for index, _ in if_false],
            nodes_falseleafs=[int(is_leaf) for _, is_leaf in if_false],
            leaf_targetids=[target for target, _ in self.leaves],
            leaf_weights=np.float64([weight for _, weight in self.leaves]),
        )
        b.output("y", scores)
        return b.build()


@pytest.mark.parametrize(("trees", "depth", "targets"), [(19, 2, 1), (9, 5, 3), (3, 11, 2)])
def test_every_test_sends_extreme_and_missing_values_the_right_way(trees, depth, targets):
    rng = np.random.default_rng(depth)
    forest = Forest(rng, trees, depth, targets)
    samples = rng.choice(np.float32([*VALUES, np.nan, -np.nan]), (270, 4))
    expected = np.array([forest.scores(sample) for sample in samples])
    session = plait.Session(forest.model())
    for rows in (0, 1, 11, 13, 70, 131, 270):
        scores = session.run({"x": samples[:rows]})["y"]
        assert_allclose(scores, expected[:rows], rtol=1e-6, atol=1e-7)


@pytest.mark.filterwarnings("ignore::FutureWarning", "ignore::DeprecationWarning")
def test_a_unanimous_forest_gives_no_negative_probability():
    x = np.float32([[0], [1]] * 20)
    forest = ensemble.RandomForestClassifier(3, random_state=0).fit(x, [0, 1] * 20)
    model = to_onnx(forest, x[:1], options={"zipmap": False})
    assert plait.Session(model).run({"X": x[:2]})["probabilities"].tolist() == [[1, 0], [0, 1]]
