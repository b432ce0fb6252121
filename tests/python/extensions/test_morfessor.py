"""Morfessor Baseline, against the values of an independent implementation."""

import json
import subprocess

import pytest

import plait
from bpe_references import (
    CORPUS,
    DATA,
    boundary_scores,
    count_by_hugging_face,
    read_lexicon,
    read_merges,
    train_by_brute_force,
)
from plait import bpe

REFERENCE = json.loads((DATA / "morfessor.json").read_text())
MORPHS = read_lexicon()


@pytest.fixture
def words(tmp_path):
    """A corpus of the lexicon's words. Their only spelled letters are those of Latin-1."""
    (tmp_path / "words.txt").write_text("\n".join(MORPHS), encoding="latin-1")
    return tmp_path / "words.txt"


def model_file(folder, **contents):
    (folder / "model.json").write_text(json.dumps(contents))
    return folder / "model.json"


def saved(model, folder):
    model.save(folder / "saved.json")
    return json.loads((folder / "saved.json").read_text())


def f1_of(model, lexicon=MORPHS):
    return boundary_scores(lambda word: model.segment(word).morphs, lexicon)[2]


@pytest.mark.parametrize("file", ["morfessor.json", "morfessor_v1.json"])
def test_viterbi_and_cost(file):
    model = bpe.Morfessor(DATA / file)
    for case in REFERENCE["viterbi"]:
        found = model.segment(case["word"])
        assert (found.morphs, found.accepted) == (case["morphs"], case["accepted"])
        assert found.cost == pytest.approx(case["cost"], abs=1e-8)
    assert model.cost() == pytest.approx(REFERENCE["cost_of_morph_counts"], abs=1e-5)
    assert model.segment("cafés").morphs == ["cafÃ©", "s"]


def test_the_cost_of_unsplit_words(tmp_path):
    path = model_file(tmp_path, word_count=len(MORPHS), morph_counts=dict.fromkeys(MORPHS, 1))
    assert bpe.Morfessor(path).cost() == pytest.approx(REFERENCE["cost_unsplit"], abs=1e-5)


def test_ties_go_to_the_earliest_start_and_long_morphs_are_not_used(tmp_path):
    counts = {"aa": 1, "aaa": 1, "b" * 30: 1, "b" * 31: 1}
    model = bpe.Morfessor(model_file(tmp_path, word_count=4, morph_counts=counts))
    assert model.segment("aaaaa").morphs == ["aa", "aaa"]
    assert sorted(model.segment("b" * 31).morphs) == ["b", "b" * 30]


@pytest.mark.parametrize("seed", range(20))
def test_training_meets_the_thresholds(seed, words):
    model = bpe.train_morfessor(words, seed=seed, progress=False)
    assert model.cost() <= 6250
    assert f1_of(model) >= 0.9


def test_options_of_training(words, tmp_path):
    def trained(corpus=words, **options):
        return saved(bpe.train_morfessor(corpus, **options), tmp_path)

    usual = trained()
    assert usual["word_count"] == len(MORPHS)
    assert trained(threads=1) == usual
    assert trained(corpus_weight=100)["morph_counts"] == dict.fromkeys(MORPHS, 1)
    (tmp_path / "repeats.txt").write_text("walk walk-walk")
    assert trained(tmp_path / "repeats.txt")["word_count"] == 2
    assert trained(tmp_path / "repeats.txt", use_counts=True)["word_count"] == 4
    with pytest.raises(plait.Error, match="above 0"):
        trained(corpus_weight=0)


def test_known_segmentations_guide_the_other_words(words, tmp_path):
    """At this corpus weight, most words stay whole without them."""
    known = dict(list(MORPHS.items())[::5])
    others = {word: morphs for word, morphs in MORPHS.items() if word not in known}
    lines = [f"{word}\t{' '.join(morphs)}\n" for word, morphs in known.items()]
    (tmp_path / "known.tsv").write_text("".join([*lines, "zebras\tzebra s\n"]))
    guided = bpe.train_morfessor(words, lexicon=tmp_path / "known.tsv", corpus_weight=5)
    assert f1_of(guided, known) > 0.95
    assert f1_of(guided, others) > f1_of(bpe.train_morfessor(words, corpus_weight=5), others) + 0.2
    assert guided.segment("zebras").morphs == ["zebra", "s"]


def test_the_command_trains_a_segmenter_for_train(tmp_path):
    path = tmp_path / "models" / "morphs.json"
    for arguments in (
        ["morfessor", CORPUS, "--out", path, "--cache", tmp_path],
        ["train", CORPUS, "--out", tmp_path, "--morfessor", path, "--alpha", "0.5"],
    ):
        done = subprocess.run(["plait-bpe", *arguments], capture_output=True, text=True, check=True)
    assert "using the cached word counts" in done.stderr
    assert json.loads(path.read_text()) == saved(bpe.train_morfessor(CORPUS), tmp_path)


def test_rejected_words_are_merged_at_alpha_0(tmp_path):
    text = " ".join(case["word"] for case in REFERENCE["viterbi"] if case["word"].isascii())
    (tmp_path / "corpus.txt").write_text(text)
    (folder,) = bpe.train(
        tmp_path / "corpus.txt", tmp_path, 999, 0.7, invert=True, morfessor=DATA / "morfessor.json"
    )
    accepted = {case["word"]: case["morphs"] for case in REFERENCE["viterbi"] if case["accepted"]}
    expected = train_by_brute_force(count_by_hugging_face([text]), accepted, 0.7, invert=True)
    assert read_merges(folder) == expected


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"version": 2}, "models of version 1, got 2"),
        ({"word_count": 0}, "count of 'word_count'"),
        ({"morph_counts": {"a": -1}}, "count of 'a'"),
        ({"morph_counts": {"a": 2**63}}, "count of 'a'"),
        ({"morph_counts": {"東": 1}}, "not spelled in the byte alphabet"),
        ({"morph_counts": {}}, "no morphs"),
        ({"morph_counts": [1]}, "is not a model"),
    ],
)
def test_a_bad_model_is_refused(changes, message, tmp_path):
    path = model_file(tmp_path, **{"word_count": 1, "morph_counts": {"a": 1}, **changes})
    with pytest.raises(plait.Error, match=message):
        bpe.Morfessor(path)
