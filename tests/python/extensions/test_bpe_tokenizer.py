"""Encoding and decoding, alone and in graphs, against Hugging Face's tokenizers."""

import json
import random
import runpy
import shutil
from pathlib import Path

import numpy as np
import pytest
import tokenizers
from huggingface_hub import hf_hub_download

import plait
from bpe_references import ALPHABET, CASES, CORPUS, DATA, DOCUMENTS, LEXICON
from checkout import EXAMPLES
from plait import bpe

TEXTS = [case["text"] for case in CASES["texts"]]
IDS = [case["ids_m050"] for case in CASES["texts"]]
TOKENIZER = bpe.Tokenizer(DATA / "m050")


def random_texts(count):
    rng = random.Random(0)
    parts = [*"   \n'sa1-é東🙂", "walk", "ing", "aaaa", "abab", "<|endoftext|>", "<|end"]
    return ["".join(rng.choices(parts, k=rng.randrange(30))) for _ in range(count)] + [
        "".join(rng.choices(["a", "a", "b", "re", "walk"], k=size)) for size in (20, 300, 5000)
    ]


def round_trip_model(tokenizer, shape=("batch",), **options):
    b = plait.Builder()
    ids, mask = tokenizer.add_encode(b, b.input("text", "string", shape), **options)
    b.output("ids", ids)
    b.output("mask", mask)
    b.output("decoded", tokenizer.add_decode(b, ids, mask))
    return b.build()


def unpadded(results):
    return [
        ids[mask == 1].tolist() for ids, mask in zip(results["ids"], results["mask"], strict=True)
    ]


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    return bpe.train(CORPUS, tmp_path_factory.mktemp("out"), 2**19, 0.5, lexicon=LEXICON)[0]


def test_the_reference_ids():
    assert [TOKENIZER.encode(text) for text in TEXTS] == IDS
    assert TOKENIZER.encode_batch(TEXTS) == IDS
    assert [TOKENIZER.decode(ids) for ids in IDS] == [text.removeprefix(" ") for text in TEXTS]
    assert TOKENIZER.encode(b"a\xe2\x82") == TOKENIZER.encode("a\ufffd\ufffd")


def test_hugging_face_loads_the_trained_file_and_agrees(trained):
    peer = tokenizers.Tokenizer.from_file(str(trained / "tokenizer.json"))
    texts = [*DOCUMENTS, *random_texts(1000)]
    expected = [encoding.ids for encoding in peer.encode_batch(texts)]
    for path in (trained, trained / "vocab.json", trained / "tokenizer.json"):
        assert bpe.Tokenizer(path).encode_batch(texts) == expected
    assert peer.decode(IDS[0]) == " Hello world"
    assert peer.get_vocab() == {token: id_ for id_, token in enumerate(TOKENIZER.vocabulary)}


def test_more_words_than_an_encoder_remembers():
    numbers = [str(number) for number in range(140_000)] * 2
    parts = [" ".join(numbers[start : start + 1000]) for start in range(0, len(numbers), 1000)]
    expected = [id_ for part in parts for id_ in TOKENIZER.encode(part)]
    assert TOKENIZER.encode(" ".join(numbers)) == expected


def test_gpt2_gives_the_ids_of_hugging_face():
    try:
        whole, vocab, _ = (
            hf_hub_download("openai-community/gpt2", name)
            for name in ("tokenizer.json", "vocab.json", "merges.txt")
        )
    except OSError as error:
        pytest.skip(f"cannot download GPT-2's vocabulary: {error}")
    peer = tokenizers.Tokenizer.from_file(whole)
    texts = [*DOCUMENTS, *random_texts(500)]
    expected = [encoding.ids for encoding in peer.encode_batch(texts)]

    tokenizer = bpe.Tokenizer(Path(whole).parent)
    results = plait.Session(round_trip_model(tokenizer).to_bytes()).run({"text": texts})
    assert unpadded(results) == expected
    assert results["decoded"].tolist() == texts
    # vocab.json does not say which tokens are special.
    from_pair = bpe.Tokenizer(vocab, add_prefix_space=False)
    assert from_pair.encode_batch(DOCUMENTS) == expected[: len(DOCUMENTS)]
    # These stop in the middle of characters.
    for ids in np.random.default_rng(0).integers(100, 300, (200, 6)):
        assert tokenizer.decode(ids) == peer.decode(ids.tolist())


def test_special_tokens_are_found_as_by_hugging_face(trained, tmp_path):
    peer = tokenizers.Tokenizer.from_file(str(trained / "tokenizer.json"))
    peer.add_special_tokens(["<|end", "<|endoftext|>", "東 "])
    peer.save(str(tmp_path / "tokenizer.json"))
    texts = random_texts(500)
    assert bpe.Tokenizer(tmp_path).encode_batch(texts) == [e.ids for e in peer.encode_batch(texts)]


@pytest.mark.parametrize("optimize", [False, True])
def test_a_saved_graph_pads_masks_and_decodes(optimize, tmp_path):
    round_trip_model(TOKENIZER, pad_id=-7).save(tmp_path / "model.onnx")
    session = plait.Session(tmp_path / "model.onnx", optimize=optimize)
    results = session.run({"text": TEXTS})
    width = max(map(len, IDS))
    assert results["ids"].dtype == results["mask"].dtype == np.int64
    assert results["ids"].tolist() == [ids + [-7] * (width - len(ids)) for ids in IDS]
    assert results["mask"].tolist() == [[1] * len(ids) + [0] * (width - len(ids)) for ids in IDS]
    assert results["decoded"].tolist() == [text.removeprefix(" ") for text in TEXTS]
    for texts in ([], ["", ""]):
        results = session.run({"text": texts})
        assert results["ids"].shape == (len(texts), 0)
        assert results["decoded"].tolist() == texts


def test_any_rank_and_a_greatest_length():
    session = plait.Session(round_trip_model(TOKENIZER, shape=None, max_length=2))
    assert session.run({"text": TEXTS[2]})["ids"].tolist() == IDS[2][:2]
    results = session.run({"text": [[TEXTS[0]], [TEXTS[2]]]})
    assert results["ids"].tolist() == [[IDS[0]], [IDS[2][:2]]]
    assert results["decoded"].tolist() == [["Hello world"], ["two "]]


def test_a_file_of_version_1_runs():
    """It has the tokens "ab" and "Ġab", and holds Encode, Lookup and Decode."""
    results = plait.Session(DATA / "ops_v1.onnx").run({"text": ["ab cab"]})
    assert results["ids"].tolist() == results["looked_up"].tolist() == [[257, 220, 66, 256]]
    assert results["decoded"].tolist() == ["ab cab"]


def test_a_stored_tokenizer_json_loads():
    """plait-bpe wrote it, for the first 300 tokens of m050."""
    stored = bpe.Tokenizer(DATA / "tokenizer_v1.json")
    peer = tokenizers.Tokenizer.from_file(str(DATA / "tokenizer_v1.json"))
    assert stored.vocabulary == TOKENIZER.vocabulary[:300]
    assert stored.encode_batch(TEXTS) == [encoding.ids for encoding in peer.encode_batch(TEXTS)]


def test_lookup_refuses_an_empty_special_token():
    """It would be found at the start of every text, and end it there."""
    b = plait.Builder()
    tables = {"byte_ids": np.arange(256, dtype=np.int32), "merges": np.full((1, 4), -1, np.int32)}
    text = b.input("text", "string", [1])
    with pytest.raises(plait.Error, match="a special token cannot be empty"):
        b.op("ai.plait.bpe.Lookup", [text], special_tokens=[""], special_ids=[0], **tables)


def encode_with(**attributes):
    b = plait.Builder()
    text = b.input("text", "string", [1])
    b.output("ids", b.op("ai.plait.bpe.Encode", [text], **attributes)[0])
    return plait.Session(b.build()).run({"text": ["aaa"]})["ids"][0].tolist()


def test_the_op_takes_its_vocabulary_as_attributes():
    vocabulary = [*ALPHABET, "aa"]
    assert encode_with(vocabulary=vocabulary) == [220, 64, 64, 64]
    assert encode_with(vocabulary=vocabulary, merges=["a a"], add_prefix_space=False) == [256, 64]
    for attributes, message in [
        ({"vocabulary": ALPHABET, "special_tokens": ["<s>"]}, "lacks '<s>'"),
        ({"vocabulary": ALPHABET, "rules": "{"}, "settings are malformed"),
        ({"vocabulary": [*ALPHABET, "a"]}, "'a' is in the vocabulary twice"),
        ({"vocabulary": ALPHABET, "merges": ["a a"]}, "lacks 'aa'"),
        ({"vocabulary": vocabulary, "merges": ["aa"]}, "two tokens and a space"),
        ({"vocabulary": ALPHABET, "max_length": 0}, "above 0"),
    ]:
        with pytest.raises(plait.Error, match=message):
            encode_with(**attributes)


def test_bad_ids_are_refused():
    for id_ in (-1, 1465):
        with pytest.raises(plait.Error, match=f"id {id_} is outside a vocabulary of 1465"):
            TOKENIZER.decode([id_])
    b = plait.Builder()
    with pytest.raises(plait.Error, match="mask needs the shape of ids"):
        TOKENIZER.add_decode(b, b.input("ids", "int32", [2, 3]), b.input("mask", "bool", [2, 4]))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda file: file.update(pre_tokenizer=None), "no pre-tokenizer"),
        (lambda file: file["model"].update(dropout=0.1), "dropout"),
        (lambda file: file["model"]["vocab"].update(a=10**12), "id of 'a' must be a whole number"),
        (lambda file: file["model"]["vocab"].update(a=0), "the same id"),
        (lambda file: file["model"].update(merges=[7]), "is not a tokenizer.json"),
        (lambda file: file["model"]["merges"].append("q q"), "lacks 'qq'"),
    ],
)
def test_a_tokenizer_that_would_give_other_ids_is_refused(change, message, trained, tmp_path):
    file = json.loads((trained / "tokenizer.json").read_text())
    change(file)
    (tmp_path / "tokenizer.json").write_text(json.dumps(file))
    with pytest.raises(plait.Error, match=message):
        bpe.Tokenizer(tmp_path)


def test_missing_files_are_named(tmp_path):
    with pytest.raises(plait.Error, match="has no tokenizer.json or vocab.json"):
        bpe.Tokenizer(tmp_path)
    shutil.copy(DATA / "m050" / "vocab.json", tmp_path)
    with pytest.raises(plait.Error, match="merges.txt': No such file"):
        bpe.Tokenizer(tmp_path)


def test_the_example_learns_to_continue_its_text(tmp_path):
    example = runpy.run_path(str(EXAMPLES / "language_model.py"))
    sentence = "the quick brown fox jumps over the lazy dog ."
    (tmp_path / "corpus.txt").write_text(f"{sentence} " * 50)
    path = example["train"](tmp_path / "corpus.txt", tmp_path, steps=40)
    assert example["generate"](path, "the quick", tokens=8, temperature=0.05) == sentence
