"""Models from scikit-learn, maps, and damaged attributes of ai.onnx.ml."""

import numpy as np
import onnxruntime
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from skl2onnx import to_onnx
from skl2onnx.common import data_types
from sklearn import ensemble, linear_model, preprocessing, svm, tree
from sklearn.compose import ColumnTransformer
from sklearn.feature_extraction import DictVectorizer
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.impute import SimpleImputer
from sklearn.naive_bayes import GaussianNB
from sklearn.neighbors import KNeighborsRegressor
from sklearn.pipeline import make_pipeline

import plait
from op_cases.ml import SAMPLES, old_trees

pytestmark = pytest.mark.filterwarnings("ignore::FutureWarning", "ignore::DeprecationWarning")

RNG = np.random.default_rng(0)
TRAIN, TEST = RNG.standard_normal((2, 300, 5), np.float32)
TARGET = TRAIN[:, 0] * TRAIN[:, 1] + TRAIN[:, 2] + RNG.normal(0, 0.3, 300)
LABELS = {
    "binary": np.where(TARGET > 0, 7, 3),
    "named": np.array(["low", "mid", "high", "top"])[np.digitize(TARGET, [-1, 0, 1])],
}
FEW = {"n_estimators": 8, "random_state": 0}


def run_everywhere(model, feeds):
    """The results of the fast path, the reference path, and the file that plait saves."""
    saved = plait.load(model).to_bytes()
    onnxruntime.InferenceSession(saved)
    for source, optimize in ((model, True), (model, False), (saved, True)):
        yield list(plait.Session(source, optimize=optimize).run(feeds).values())


def check_classifier(classifier, model, feeds, samples):
    for labels, maps in run_everywhere(model, feeds):
        assert labels.tolist() == classifier.predict(samples).tolist()
        assert list(maps[0]) == classifier.classes_.tolist()
        probabilities = [list(row.values()) for row in maps]
        assert_allclose(probabilities, classifier.predict_proba(samples), atol=1e-5)


@pytest.mark.parametrize("labels", LABELS)
@pytest.mark.parametrize(
    "classifier",
    [
        linear_model.LogisticRegression(),
        tree.DecisionTreeClassifier(random_state=0),
        ensemble.RandomForestClassifier(n_estimators=7, min_samples_leaf=3, random_state=0),
        ensemble.GradientBoostingClassifier(**FEW),
        GaussianNB(),
    ],
    ids=lambda classifier: type(classifier).__name__,
)
def test_a_classifier_agrees_with_scikit_learn(classifier, labels):
    classifier.fit(TRAIN, LABELS[labels])
    check_classifier(classifier, to_onnx(classifier, TRAIN[:1]), {"X": TEST}, TEST)


@pytest.mark.parametrize("labels", LABELS)
@pytest.mark.parametrize("probability", [False, True])
@pytest.mark.parametrize("kernel", ["linear", "poly", "rbf"])
def test_a_support_vector_classifier_agrees_with_onnxruntime(kernel, probability, labels):
    classifier = svm.SVC(kernel=kernel, probability=probability, random_state=0)
    classifier.fit(TRAIN, LABELS[labels])
    model = to_onnx(classifier, TRAIN[:1], options={"zipmap": False})
    _, expected = onnxruntime.InferenceSession(model.SerializeToString()).run(None, {"X": TEST})
    for predicted, scores in run_everywhere(model, {"X": TEST}):
        assert predicted.tolist() == classifier.predict(TEST).tolist()
        assert_allclose(scores, expected, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize(
    "regressor",
    [
        linear_model.Ridge(),
        svm.SVR(),
        KNeighborsRegressor(3),
        ensemble.ExtraTreesRegressor(**FEW),
        ensemble.GradientBoostingRegressor(**FEW),
        ensemble.AdaBoostRegressor(**FEW),
        make_pipeline(preprocessing.RobustScaler(), preprocessing.Normalizer(), svm.NuSVR()),
        make_pipeline(preprocessing.Binarizer(threshold=0.5), linear_model.Lasso(0.01)),
    ],
    ids=lambda regressor: type(regressor).__name__,
)
def test_a_regressor_agrees_with_scikit_learn(regressor):
    regressor.fit(TRAIN, TARGET)
    for (predicted,) in run_everywhere(to_onnx(regressor, TRAIN[:1]), {"X": TEST}):
        assert_allclose(predicted.ravel(), regressor.predict(TEST), atol=1e-5)


def test_a_pipeline_imputes_scales_and_encodes():
    def with_gaps_and_a_category(x):
        return np.column_stack([np.where(x > 1.5, np.nan, x)[:, :4], np.round(x[:, 4])])

    numbers = make_pipeline(SimpleImputer(), preprocessing.StandardScaler())
    category = preprocessing.OneHotEncoder(handle_unknown="ignore", sparse_output=False)
    columns = ColumnTransformer([("numbers", numbers, [0, 1, 3]), ("category", category, [4])])
    pipeline = make_pipeline(columns, linear_model.LogisticRegression())
    train, test = with_gaps_and_a_category(TRAIN), with_gaps_and_a_category(2 * TEST)
    pipeline.fit(train, LABELS["named"])
    check_classifier(pipeline, to_onnx(pipeline, train[:1]), {"X": test}, test)


def test_a_pipeline_reads_text():
    texts = ["The cat sat.", "A dog barked", "the cat purred", "Dogs, and the dog!", "?", "no cat"]
    pipeline = make_pipeline(TfidfVectorizer(), linear_model.LogisticRegression())
    pipeline.fit(texts[:4], ["cat", "dog", "cat", "cat"])
    model = to_onnx(
        pipeline,
        initial_types=[("X", data_types.StringTensorType([None]))],
        options={TfidfVectorizer: {"locale": "C"}},
    )
    check_classifier(pipeline, model, {"X": texts}, texts)


def test_a_dict_becomes_a_row():
    vectorizer = DictVectorizer(sparse=False).fit([{"a": 1, "b": 2}, {"c": 3}])
    keys, values = data_types.StringTensorType([1]), data_types.FloatTensorType([1])
    model = to_onnx(vectorizer, initial_types=[("X", data_types.DictionaryType(keys, values))])
    sample = {"c": 0.5, "unknown": 9, "a": 2}
    for (row,) in run_everywhere(model, {"X": sample}):
        assert_array_equal(row, vectorizer.transform([sample]))


def apply(op, x, x_type, **attributes):
    b = plait.Builder()
    b.output("y", b.op(f"ai.onnx.ml.{op}", [b.input("x", x_type)], **attributes))
    return plait.Session(b.build()).run({"x": x})["y"]


def test_cast_map_orders_or_places_the_values():
    entries, numbers = {3: 1.5, 0: -2.0, 9: 7.0}, plait.Type("float32", kind="map", key="int64")
    assert apply("CastMap", entries, numbers).tolist() == [[-2, 1.5, 7]]
    sparse = apply("CastMap", entries, numbers, cast_to="TO_INT64", map_form="SPARSE", max_map=5)
    assert_array_equal(sparse, np.int64([[-2, 0, 0, 1, 0]]), strict=True)
    texts = plait.Type("string", kind="map", key="int64")
    assert apply("CastMap", {2: "0.25", 1: "4"}, texts).tolist() == [[4, 0.25]]


def test_zip_map_takes_one_sample_or_none():
    labels = {"classlabels_int64s": [5, 2]}
    assert apply("ZipMap", [0.25, 0.75], "float32", **labels) == [{5: 0.25, 2: 0.75}]
    assert apply("ZipMap", np.zeros((0, 2), "f"), "float32", **labels) == []


def test_an_unknown_category_can_be_refused():
    with pytest.raises(plait.Error, match="zebra"):
        apply("OneHotEncoder", ["cat", "zebra"], "string", cats_strings=["cat"], zeros=False)


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        ({"nodes_truenodeids": [4, 0, 0, 0, 0, 0]}, "cycle"),
        ({"nodes_falsenodeids": [9, 3, 0, 0, 0, 0]}, "no node 9"),
        ({"nodes_nodeids": [0, 4, 2, 2, 1, 0]}, "two nodes 2"),
        ({"nodes_featureids": [0, 2, 0, 0, 0, 0]}, "3 features"),
        ({"nodes_featureids": [-1, 0, 0, 0, 0, 0]}, "cannot hold the index -1"),
        ({"nodes_values": [1.0]}, "nodes_values needs 6"),
        ({"nodes_modes": ["MAYBE"] * 6}, "MAYBE"),
        ({"target_ids": [0, 1, 2, 0, 0]}, "target 2"),
        ({"base_values": [1.0, 2.0, 3.0]}, "base_values"),
    ],
)
def test_a_damaged_tree_is_refused(damage, cause):
    attributes = old_trees("target", [0, 1, 0, 1, 0]) | damage
    with pytest.raises(plait.Error, match=cause):
        apply("TreeEnsembleRegressor", SAMPLES, "float32", n_targets=2, **attributes)
