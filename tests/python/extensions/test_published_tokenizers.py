"""Each part of a published tokenizer.json, against Hugging Face's tokenizers."""

import json
import random

import pytest
from huggingface_hub import hf_hub_download
from tokenizers import AddedToken, Regex, Tokenizer, models, normalizers, processors, trainers
from tokenizers import pre_tokenizers as pre

import plait
from bpe_references import DATA, DOCUMENTS
from plait import bpe

PARTS = [
    *"    \n\r\t'sSa_1234²٣-.,!$|(é東。🙂\0\x04\u180e\xa0ﬁ\u212a",
    "e\u0301",
    "'LL",
    "walk",
    "ing",
]
PARTS += ["<s>", "</s>", "<mask>", "<|im_end|>", "<|endoftext|>", "＜s＞", "한", "\u1112\u1161"]
RNG = random.Random(0)
TEXTS = ["".join(RNG.choices(PARTS, k=RNG.randrange(25))) for _ in range(400)]
LLAMA_3 = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}|"
    r" ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)
BYTES = pre.ByteLevel(add_prefix_space=False)
BYTES_ONLY = pre.ByteLevel(add_prefix_space=False, use_regex=False)
BEHAVIORS = ["isolated", "removed", "merged_with_previous", "merged_with_next", "contiguous"]


def trained(alphabet=True, **settings):
    """Its merges cross all the boundaries that a pre-tokenizer might make."""
    tokenizer = Tokenizer(models.BPE(**settings))
    tokenizer.pre_tokenizer = BYTES_ONLY
    trainer = trainers.BpeTrainer(
        vocab_size=900,
        initial_alphabet=BYTES.alphabet() if alphabet else [],
        special_tokens=["<s>", "</s>"],
        show_progress=False,
    )
    tokenizer.train_from_iterator(TEXTS if alphabet else DOCUMENTS[:3], trainer)
    tokenizer.pre_tokenizer = BYTES
    return tokenizer


def assert_same_ids(theirs, folder, texts=TEXTS):
    """Alone, and as an op of a saved graph."""
    theirs.save(str(folder / "tokenizer.json"))
    ours = bpe.Tokenizer(folder)
    expected = [encoding.ids for encoding in theirs.encode_batch(texts)]
    assert ours.encode_batch(texts) == expected
    b = plait.Builder()
    ids, mask = ours.add_encode(b, b.input("text", "string", ["n"]), pad_id=-1)
    b.output("ids", ids)
    rows = plait.Session(b.build().to_bytes()).run({"text": texts})["ids"]
    assert [row[row >= 0].tolist() for row in rows] == expected
    return ours


@pytest.mark.parametrize(
    "steps",
    [
        [pre.Digits(individual_digits=True), BYTES],
        [pre.Digits(), pre.ByteLevel(add_prefix_space=True)],
        [pre.Punctuation(), pre.ByteLevel(add_prefix_space=True, use_regex=False)],
        [pre.Split(Regex(LLAMA_3), "isolated"), BYTES_ONLY],
        [pre.Split(Regex(r" ?[^(\s|[.,!?…。])]+"), "isolated"), BYTES_ONLY],
        [pre.Split(Regex(r"\s+$|^[[:alpha:]]|(?=\d)"), "isolated"), BYTES_ONLY],
        [
            pre.Punctuation("contiguous"),
            BYTES,
            pre.Digits(),
            pre.Split(Regex("[0-9]{2}"), "isolated"),
        ],
        [pre.Split(".", "removed"), BYTES_ONLY],
        *([pre.Split(Regex(r"[\sa]"), behavior), BYTES_ONLY] for behavior in BEHAVIORS),
        *(
            [pre.Split(Regex(r"\p{L}"), behavior, invert=True), BYTES_ONLY]
            for behavior in BEHAVIORS
        ),
    ],
)
def test_pre_tokenizers(steps, tmp_path):
    theirs = trained()
    theirs.pre_tokenizer = pre.Sequence(steps)
    assert_same_ids(theirs, tmp_path)


@pytest.mark.parametrize("forms", [[], ["NFC"], ["NFD"], ["NFKC"], ["NFKD", "NFC"]])
def test_normalizers_and_added_tokens(forms, tmp_path):
    theirs = trained()
    theirs.normalizer = normalizers.Sequence([getattr(normalizers, form)() for form in forms])
    theirs.add_special_tokens(
        [AddedToken("<mask>", lstrip=True), AddedToken("<|im_end|>", lstrip=True, rstrip=True)]
    )
    theirs.add_tokens(["  ", "   ", "é東", "walk<", AddedToken("ing", single_word=True)])
    assert_same_ids(theirs, tmp_path)


@pytest.mark.parametrize(
    "settings", [{}, {"unk_token": "<s>"}, {"unk_token": "<s>", "fuse_unk": True}]
)
def test_incomplete_alphabets(settings, tmp_path):
    assert_same_ids(trained(alphabet=False, **settings), tmp_path)


def test_whole_words_and_unused_ids(tmp_path):
    file = json.loads(trained(ignore_merges=True).to_str())
    file["model"]["merges"] = file["model"]["merges"][::2]
    file["model"]["vocab"]["Ġwalking"] = 1000
    ours = assert_same_ids(Tokenizer.from_str(json.dumps(file)), tmp_path, [*TEXTS, "a walking"])
    assert ours.vocab_size == 1001


TEMPLATE = processors.TemplateProcessing(
    "<s> <s> $A </s>", special_tokens=[("<s>", 0), ("</s>", 1)]
)


@pytest.mark.parametrize(
    "processor",
    [
        TEMPLATE,
        processors.Sequence([processors.ByteLevel(), TEMPLATE]),
        processors.RobertaProcessing(("</s>", 1), ("<s>", 0)),
    ],
)
def test_post_processors(processor, tmp_path):
    theirs = trained()
    theirs.post_processor = processor
    ours, text = assert_same_ids(theirs, tmp_path), "walking and talking and so on"
    bare = theirs.encode(text, add_special_tokens=False).ids
    assert ours.encode(text, add_special_tokens=False) == bare

    b = plait.Builder()
    b.output("ids", ours.add_encode(b, b.input("text", "string", []), max_length=5)[0])
    theirs.enable_truncation(5)
    assert plait.Session(b.build()).run({"text": text})["ids"].tolist() == theirs.encode(text).ids


def test_plain_text_makes_no_control_token(tmp_path):
    """Not by normalising, nor by merges, nor one that the file does not call special."""
    theirs = trained()
    theirs.normalizer = normalizers.NFKC()
    theirs.add_special_tokens([AddedToken("<mask>", normalized=True), "walk"])
    theirs.add_tokens(["<think>", "   "])
    theirs.save(str(tmp_path / "tokenizer.json"))
    ours, text = bpe.Tokenizer(tmp_path), "walk<s>＜mask＞<think>   "
    named = [theirs.token_to_id(token) for token in ("walk", "<s>", "<mask>", "<think>", "   ")]
    assert ours.encode(text) == named
    ids = ours.encode(text, control_tokens=False)
    assert set(ids) & set(named) == {named[-1]} and ours.decode(ids) == "walk<s><mask><think>   "
    assert ours.split_at_control_tokens("a<think>b") == [
        ("a", None),
        ("<think>", named[3]),
        ("b", None),
    ]


@pytest.mark.parametrize(
    "model",
    ["HuggingFaceTB/SmolLM2-135M-Instruct", "FacebookAI/roberta-base", "EleutherAI/pythia-70m"],
)
def test_published_files(model, tmp_path):
    try:
        path = hf_hub_download(model, "tokenizer.json")
    except OSError as error:
        pytest.skip(f"cannot download {model}: {error}")
    assert_same_ids(Tokenizer.from_file(path), tmp_path, [*TEXTS, *DOCUMENTS])


def split_by(pattern):
    return pre.Sequence([pre.Split(Regex(pattern), "isolated"), BYTES])


@pytest.mark.parametrize(
    ("part", "value", "message"),
    [
        ("normalizer", normalizers.Sequence([normalizers.Strip()]), "normalizer Strip is not"),
        ("pre_tokenizer", pre.Metaspace(), "pre-tokenizer Metaspace is not"),
        ("pre_tokenizer", pre.Sequence([pre.UnicodeScripts(), BYTES]), "UnicodeScripts is not"),
        ("pre_tokenizer", split_by("[a-z&&[^e]]"), "'&&' in the pattern"),
        ("pre_tokenizer", split_by(r"\d{1,3}+"), "'}\\+' in the pattern"),
        ("model", models.WordPiece({"a": 0}), "model WordPiece is not"),
        ("model", models.Unigram(), "model Unigram is not"),
        ("model", models.BPE({}, [], end_of_word_suffix="</w>"), "end_of_word_suffix is not"),
    ],
)
def test_what_plait_lacks_is_refused_by_name(part, value, message, tmp_path):
    theirs = Tokenizer(models.BPE())
    theirs.pre_tokenizer = BYTES
    setattr(theirs, part, value)
    theirs.save(str(tmp_path / "tokenizer.json"))
    with pytest.raises(plait.Error, match=message):
        bpe.Tokenizer(tmp_path)


def test_deep_settings_are_refused(tmp_path):
    text = (
        trained().to_str().replace('"normalizer":null', f'"normalizer":{"[" * 10**5}{"]" * 10**5}')
    )
    (tmp_path / "tokenizer.json").write_text(text)
    with pytest.raises(plait.Error, match="nested too deeply"):
        bpe.Tokenizer(tmp_path)


def test_a_stored_op_with_rules_runs():
    """Its vocabulary is <s>, a, b, 1, ab and 11. It puts <s> first, and splits digits."""
    results = plait.Session(DATA / "ops_v2.onnx").run({"text": ["ab11<s>"]})
    assert results["ids"].tolist() == [[0, 4, 3, 3, 0]]
