"""The string ops against Python's own, and ImageDecoder against Pillow."""

import io
import re
import struct

import numpy as np
import pytest
from PIL import Image

import plait
from op_harness import apply


def strings(values):
    return np.array(values, object)


def test_concat_broadcasts():
    assert apply("StringConcat", strings([["a"], ["é"]]), strings(["", "z"])).tolist() == [
        ["a", "az"],
        ["é", "éz"],
    ]


@pytest.mark.parametrize("delimiter", [None, ",", ", ", "é"])
@pytest.mark.parametrize("maxsplit", [-1, 0, 1])
def test_split(delimiter, maxsplit):
    texts = ["a, b,,c", " \tone  two\nthree", "", "ééxé", "word"]
    rows = [text.split(delimiter, maxsplit) for text in texts]
    width = max(map(len, rows))
    got = apply("StringSplit", strings(texts), delimiter=delimiter, maxsplit=maxsplit)
    assert got.tolist() == [row + [""] * (width - len(row)) for row in rows]


def test_case_changes_and_stop_words_know_unicode():
    words = ["École", "ПРИВЕТ мир", "Ⱥb\nÜ", "Ωmega", "中文 ok"]
    for action, change in ("LOWER", str.lower), ("UPPER", str.upper):
        got = apply(
            "StringNormalizer", strings(words), case_change_action=action, stopwords=["éCOLE"]
        )
        assert got.tolist() == list(map(change, words[1:]))
    assert apply("StringNormalizer", strings([["a", "A"]]), stopwords=["a"]).tolist() == [[""]]


def test_turkish_keeps_the_dot_of_an_i():
    def normalized(words, action, locale, **more):
        more |= {"case_change_action": action, "locale": locale}
        return apply("StringNormalizer", strings(words), **more).tolist()

    lower, upper = ["ırmak", "izmir", "çiçek"], ["IRMAK", "İZMİR", "ÇİÇEK"]  # noqa: RUF001
    assert normalized(lower, "UPPER", "tr_TR.UTF-8") == upper
    assert normalized(upper, "LOWER", "tr-TR") == lower
    assert normalized(upper, "NONE", "az", stopwords=lower[:2]) == upper[2:]
    assert normalized(["izmir"], "UPPER", "en_US") == ["IZMIR"]


@pytest.mark.parametrize("pattern", ["a|ab", r"\w+?", "é.", "(?i)A.*", "ab$", "", r"\d{2,}"])
def test_a_pattern_matches_the_whole_string(pattern):
    texts = ["", "a", "ab", "ab\n", "abc", "é中", "123"]
    expected = [bool(re.fullmatch(pattern, text, re.ASCII)) for text in texts]
    assert apply("RegexFullMatch", strings(texts), pattern=pattern).tolist() == expected


def test_a_pattern_that_would_backtrack_for_ever():
    assert not apply("RegexFullMatch", strings(["a" * 80 + "c"]), pattern="(a|aa)*(a*)*b").any()


@pytest.mark.parametrize(("pattern", "cause"), [("a(", "malformed"), (r"(a)\1", "back-reference")])
def test_a_bad_pattern_is_refused(pattern, cause):
    with pytest.raises(plait.Error, match=cause):
        apply("RegexFullMatch", strings(["a"]), pattern=pattern)


POOL = {
    "pool_strings": ["a", "b", "a", "b", "b", "a"],
    "ngram_counts": [0, 2],
    "ngram_indexes": [3, 0, 1, 2],
    "weights": [0.5, 2.0, 3.0, 4.0],
    "min_gram_length": 1,
    "max_gram_length": 2,
    "max_skip_count": 1,
}


@pytest.mark.parametrize(
    ("mode", "expected"), [("TF", [1, 2, 0, 2]), ("IDF", [2, 3, 0, 0.5]), ("TFIDF", [2, 6, 0, 1])]
)
def test_ngrams_are_weighted_by_their_place_in_the_pool(mode, expected):
    got = apply("TfIdfVectorizer", strings([["a", "a", "b", "?"], ["?"] * 4]), mode=mode, **POOL)
    assert got.tolist() == [expected, [0, 0, 0, 0]]


@pytest.mark.parametrize(
    "fault", [{"ngram_counts": [0, 3]}, {"ngram_indexes": [0, 1, 2, -1]}, {"weights": [1.0]}]
)
def test_a_pool_that_does_not_add_up_is_refused(fault):
    with pytest.raises(plait.Error, match=next(iter(fault))):
        apply("TfIdfVectorizer", strings(["a"]), mode="TF", **POOL | fault)


def image_file(kind, mode):
    pixels = np.random.default_rng(0).integers(0, 256, (9, 13, 3), np.uint8)
    file = io.BytesIO()
    Image.fromarray(pixels).convert(mode).save(file, kind)
    return file.getvalue()


def decode(file, **attributes):
    return apply("ImageDecoder", np.frombuffer(file, np.uint8), **attributes)


MODES = {
    "BMP": ["RGB", "RGBA", "L", "P", "1"],
    "PPM": ["RGB", "L", "1"],
    "PNG": ["RGB", "RGBA", "L", "P", "1"],
    "JPEG": ["RGB", "L", "CMYK"],
    "JPEG2000": ["RGB", "L"],
    "TIFF": ["RGB", "L", "P"],
    "WEBP": ["RGB"],
}


@pytest.mark.parametrize(
    ("kind", "mode"), [(k, mode) for k, modes in MODES.items() for mode in modes]
)
def test_decoding_agrees_with_pillow(kind, mode):
    file = image_file(kind, mode)
    rgb = Image.open(io.BytesIO(file)).convert("RGB")
    np.testing.assert_array_equal(decode(file), rgb)
    np.testing.assert_array_equal(decode(file, pixel_format="BGR")[..., ::-1], rgb)
    np.testing.assert_array_equal(decode(file, pixel_format="Grayscale")[..., 0], rgb.convert("L"))


def test_pnm_as_text():
    assert decode(b"P1 # a comment\n2 1\n10")[..., 0].tolist() == [[0, 255]]
    assert decode(b"P3\n1 1\n15\n0 5 15\n").tolist() == [[[0, 85, 255]]]


@pytest.mark.parametrize("kind", MODES)
def test_a_damaged_file_gives_an_empty_image(kind):
    file = image_file(kind, "RGB")
    for length in 0, 3, 20, len(file) // 2:
        assert decode(file[:length]).shape == (0, 0, 3)


def test_a_sound_file_that_cannot_be_decoded_is_no_empty_image():
    frames = [Image.new("RGB", (4, 4), colour) for colour in ("red", "blue")]
    animation = io.BytesIO()
    frames[0].save(animation, "WEBP", save_all=True, append_images=frames[1:])
    # One row of two pixels of the first colour, then the marks that end the row and the image.
    info = struct.pack("<IiiHHIIiiII", 40, 2, 1, 1, 8, 1, 6, 0, 0, 1, 0)
    runs = b"BM" + struct.pack("<III", 64, 0, 58) + info + b"\1\2\3\0" + b"\2\0\0\0\0\1"
    for file, cause in (animation.getvalue(), "animated WebP"), (runs, "run-length"):
        assert np.asarray(Image.open(io.BytesIO(file)).convert("RGB")).any()
        with pytest.raises(plait.Error, match=cause):
            decode(file)
