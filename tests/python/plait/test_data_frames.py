"""A Session takes a pandas DataFrame that has a column for each input."""

import numpy as np
import pandas as pd
import pytest
from skl2onnx import to_onnx
from skl2onnx.common.data_types import FloatTensorType, Int64TensorType, StringTensorType
from sklearn.compose import make_column_transformer
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LinearRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder

import plait
import plait.onnxruntime as ort
from onnx_files import floats, parse

PEOPLE = pd.DataFrame(
    {
        "age": [22.5, np.nan, 40, 31, 58, 7] * 2,
        "home.town": ["Ayr", np.nan, "Bath", "Ayr", np.nan, "Bath"] * 2,
        "rooms": [1, 2, 3, 4] * 3,
        "target": floats(12),
    }
)


@pytest.mark.parametrize("text_type", [object, "str", "string", "category"])
def test_a_pipeline_predicts_as_scikit_learn_does(text_type):
    columns = make_column_transformer(
        (SimpleImputer(), ["age"]), (OneHotEncoder(), ["home.town"]), (OneHotEncoder(), ["rooms"])
    )
    features = PEOPLE.drop(columns="target")
    pipeline = make_pipeline(columns, LinearRegression()).fit(features, PEOPLE["target"])
    types = [FloatTensorType, StringTensorType, Int64TensorType]
    inputs = [(name, kind([None, 1])) for name, kind in zip(features, types, strict=True)]
    model = to_onnx(pipeline, initial_types=inputs).SerializeToString()

    frame = PEOPLE.astype({"home.town": text_type, "age": "Float64", "rooms": "Int32"}).iloc[
        ::-1, ::-1
    ]
    expected = pipeline.predict(features)[::-1, None]
    (got,) = plait.Session(model).run(frame).values()
    np.testing.assert_allclose(got, expected, atol=1e-4)
    np.testing.assert_array_equal(ort.InferenceSession(model).run(None, frame)[0], got)


ECHO = parse("""net (string[n] word, int32[n] count) => (string[n] same, int32[n] again) {
    same = Identity(word)
    again = Identity(count)
}""")


@pytest.mark.parametrize(
    ("words", "expected"),
    [(np.array([None, pd.NA], object), ["None", "nan"]), ([np.nan, np.nan], ["nan", "nan"])],
)
def test_missing_strings(words, expected):
    frame = pd.DataFrame(
        {"word": pd.Series(words, dtype=np.asarray(words).dtype), "count": [1.0, 2]}
    )
    results = plait.Session(ECHO).run(frame)
    assert (results["same"].tolist(), results["again"].tolist()) == (expected, [1, 2])
    assert frame["word"].isna().all()


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        ({"word": ["a"]}, r"input 'count' is missing: the DataFrame has the columns \['word'\]"),
        ({"word": ["a"], "count": [np.nan]}, "input 'count': needs int32, but row 0 has no value"),
        ({"word": ["a"], "count": [1.5]}, "row 0 has 1.5"),
        ({"word": ["a"], "count": [2**31]}, "row 0 has 2147483648"),
        ({"word": ["a"], "count": ["1"]}, "input 'count': needs int32, got a column of"),
        ({"word": [1], "count": [1]}, "input 'word': .* needs a string"),
    ],
)
def test_a_column_that_does_not_suit_its_input_is_refused(columns, message):
    with pytest.raises(plait.Error, match=message):
        plait.Session(ECHO).run(pd.DataFrame(columns))
