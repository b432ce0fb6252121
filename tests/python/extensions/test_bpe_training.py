"""Training tokenizers: the merges, the caches and the command."""

import itertools
import json
import os
import random
import shutil
import subprocess
import types

import pytest
import tokenizers

import plait
from bpe_references import (
    ALPHABET,
    CASES,
    CORPUS,
    DATA,
    DOCUMENTS,
    LEXICON,
    boundary_scores,
    count_by_hugging_face,
    read_counts,
    read_lexicon,
    read_merges,
    train_by_brute_force,
    write_rows,
)
from plait import bpe

UNLIMITED = 2**19


def command(*arguments, status=0, **options):
    done = subprocess.run(
        ["plait-bpe", *map(str, arguments)], capture_output=True, text=True, **options
    )
    assert done.returncode == status, done.stderr
    return done


def activities(corpus, out, *arguments, **options):
    """Trains, and returns the work that was done and not found in the cache."""
    seen = {}

    def note(activity, fraction):
        if fraction < 1 or activity.startswith("counted"):
            seen[activity.split()[-1] if "merging" in activity else activity[:5]] = None

    bpe.train(corpus, out, *arguments, threads=1, progress=note, **options)
    return list(seen)


def assert_same_files(folder, reference):
    for name in ("vocab.json", "merges.txt"):
        assert (folder / name).read_bytes() == (reference / name).read_bytes()


@pytest.mark.parametrize("corpus", [CORPUS, DATA / "parquet"], ids=["jsonl", "parquet"])
def test_the_command_writes_the_reference_files(corpus, tmp_path):
    common = ["train", corpus, "--out", tmp_path, "--vocab-size", UNLIMITED, "--lexicon", LEXICON]
    done = command(*common, "--alpha", 0, 0.5, 1)
    assert done.stdout.splitlines() == [str(tmp_path / name) for name in ("m000", "m050", "m100")]
    assert "m050 has 1465 tokens" in done.stderr
    assert command(*common, "--alpha", 0.5, 1, "--invert", "--quiet").stderr == ""
    assert (tmp_path / "dict.txt").read_bytes() == (DATA / "dict.txt").read_bytes()
    for run in CASES["runs"]:
        assert_same_files(tmp_path / run["dir"], DATA / run["dir"])


def test_a_smaller_vocabulary_is_a_prefix(tmp_path):
    for size in (300, 256):
        (folder,) = bpe.train(CORPUS, tmp_path, size, 0.5, lexicon=LEXICON)
        assert read_merges(folder) == read_merges(DATA / "m050")[: size - 256]
        assert bpe.Tokenizer(folder).vocab_size == size


def random_words(rng, letters, count):
    """Few letters give many ties and overlaps, and over 17 of them weights that are rounded."""
    return ["".join(rng.choices(letters, k=rng.choice([1, 3, 6, 9, 24]))) for _ in range(count)]


@pytest.mark.parametrize("seed", range(24))
def test_merges_are_those_of_brute_force(seed, tmp_path):
    rng = random.Random(seed)
    words = random_words(rng, "aabcd"[: 2 + seed % 4], 25)
    lexicon = {
        word: "".join(letter + " " * (rng.random() < 0.25) for letter in word).split()
        for word in words[:20]
    }
    lines = [f"{word}\t{' '.join(morphs)}\n" for word, morphs in lexicon.items()]
    (tmp_path / "lexicon.tsv").write_text("".join(lines))
    documents = ["".join(rng.choice("  -") + word for word in rng.choices(words, k=80))]
    alpha, invert = rng.choice([0.001, 0.333, 0.5, 0.9, 1]), seed % 3 == 0

    corpus = write_rows(tmp_path / "corpus.jsonl", documents)
    (folder,) = bpe.train(
        corpus, tmp_path, UNLIMITED, alpha, invert=invert, lexicon=tmp_path / "lexicon.tsv"
    )
    counts = count_by_hugging_face(documents)
    assert read_merges(folder) == train_by_brute_force(counts, lexicon, alpha, invert)


def test_alpha_0_gives_the_merges_of_hugging_face(tmp_path):
    from pydoc_data.topics import topics

    documents = [*topics.values(), *random_words(random.Random(0), "ab é", 500)]
    peer = tokenizers.Tokenizer(tokenizers.models.BPE())
    peer.pre_tokenizer = tokenizers.pre_tokenizers.ByteLevel()
    trainer = tokenizers.trainers.BpeTrainer(
        vocab_size=6000, initial_alphabet=ALPHABET, show_progress=False
    )
    peer.train_from_iterator(documents, trainer)
    peer.model.save(str(tmp_path))
    (folder,) = bpe.train(write_rows(tmp_path / "corpus.jsonl", documents), tmp_path / "out", 6000)
    assert len(read_merges(folder)) == 6000 - 256
    assert read_merges(folder) == read_merges(tmp_path)


@pytest.mark.parametrize("parts", [["a"], ["walk", "ing", "re", "open", "ed", "un", "paint"]])
def test_a_megabyte_without_a_space_becomes_one_token(parts, tmp_path):
    """At a cost that grew with the square of its size, this would take hours."""
    word = "".join(random.Random(0).choices(parts, k=10**6 // len(parts[0])))
    (tmp_path / "corpus.txt").write_text(f"{word}\nwalking")
    bpe.train_morfessor(tmp_path / "corpus.txt")
    (folder,) = bpe.train(
        tmp_path / "corpus.txt", tmp_path, UNLIMITED, 0.5, morfessor=DATA / "morfessor.json"
    )
    tokenizer = bpe.Tokenizer(folder)
    (only,) = tokenizer.encode(word)
    assert tokenizer.decode([only]) == word


def test_folders_are_named_by_alpha(tmp_path):
    folders = bpe.train(CORPUS, tmp_path, 260, [0.07, 0.125, 0.13, 0.1 + 0.2, 0.3], lexicon=LEXICON)
    assert [folder.name for folder in folders] == ["m007", "m012.5", "m013", "m030"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"alpha": 1.5, "lexicon": LEXICON}, "from 0 to 1, got 1.5"),
        ({"alpha": [0, float("nan")], "lexicon": LEXICON}, "from 0 to 1"),
        ({"alpha": []}, "at least one alpha"),
        ({"alpha": 0.5}, "needs a segmenter"),
        ({"lexicon": LEXICON, "morfessor": DATA / "morfessor.json"}, "not both"),
        ({"vocab_size": 255}, "at least 256"),
        ({"lexicon": "absent.tsv"}, "cannot read 'absent.tsv'"),
        ({"morfessor": LEXICON}, "is not a model from plait-bpe morfessor"),
    ],
)
def test_bad_options_are_refused_before_any_work(options, message, tmp_path):
    with pytest.raises(plait.Error, match=message):
        bpe.train(CORPUS, tmp_path / "out", **options)
    assert not (tmp_path / "out").exists()


def test_the_command_reports_mistakes(tmp_path):
    done = command("train", CORPUS, "--out", tmp_path, "--column", "body", status=1)
    assert done.stderr == f"plait-bpe: '{CORPUS}' has no column 'body'; its columns are [text]\n"
    assert "--vocab-size" in command("train", CORPUS, "--vocab-size", "-4", status=2).stderr


def test_long_work_shows_its_progress(tmp_path, monkeypatch, capsys):
    bpe.train(CORPUS, tmp_path / "short", UNLIMITED)
    assert "%" not in capsys.readouterr().err
    clock = types.SimpleNamespace(monotonic=itertools.count(step=10).__next__)
    monkeypatch.setattr("plait._progress.time", clock)
    bpe.train(CORPUS, tmp_path / "long", 256 + 1024)
    assert "merging for m000: 25%\nmerging for m000: 50%\n" in capsys.readouterr().err


def test_a_sweep_counts_and_segments_once_and_resumes(tmp_path):
    sweep = (CORPUS, tmp_path, UNLIMITED, [tenth / 10 for tenth in range(11)])
    names = [f"m{10 * tenth:03}" for tenth in range(11)]

    def interrupt(activity, fraction):
        if activity == "merging for m050" and fraction > 0:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        bpe.train(*sweep, lexicon=LEXICON, progress=interrupt)
    assert sorted(os.listdir(tmp_path)) == ["cache.tsv", "dict.txt", *names[:5], "segments.tsv"]
    assert activities(*sweep, lexicon=LEXICON) == names[5:]
    assert activities(*sweep, lexicon=LEXICON) == []
    for name in ("m000", "m050", "m100"):
        assert_same_files(tmp_path / name, DATA / name)


@pytest.fixture
def run(tmp_path):
    """Trains again on copies of the corpus and the lexicon, which a test may have changed."""
    corpus, lexicon = shutil.copy(CORPUS, tmp_path), shutil.copy(LEXICON, tmp_path)

    def train_again(size=UNLIMITED, **options):
        segmenter = {} if "morfessor" in options else {"lexicon": lexicon}
        return activities(corpus, tmp_path / "out", size, [0, 0.5], **segmenter, **options)

    assert train_again() == ["count", "m000", "segme", "m050"]
    return train_again


def test_another_corpus_of_the_same_size_and_date_is_noticed(run, tmp_path):
    corpus = tmp_path / CORPUS.name
    before = corpus.stat()
    corpus.write_text(corpus.read_text().replace("walk", "wulk"))
    os.utime(corpus, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert run() == ["count", "m000", "segme", "m050"]
    assert "Ġwulk" in read_counts(tmp_path / "out")


def test_another_column_is_noticed(run):
    with pytest.raises(plait.Error, match="no column 'title'"):
        run(column="title")
    assert run() == []


def test_another_segmenter_or_size_is_noticed(run, tmp_path):
    lexicon = tmp_path / LEXICON.name
    lexicon.write_text(lexicon.read_text().replace("bright er", "brigh ter"))
    assert run() == ["segme", "m050"]
    assert run(morfessor=DATA / "morfessor.json") == ["segme", "m050"]
    assert run(300, morfessor=DATA / "morfessor.json") == ["m000", "m050"]


@pytest.mark.parametrize(
    ("name", "redone"),
    [
        ("dict.txt", ["count", "m050"]),
        ("segments.tsv", ["segme", "m050"]),
        ("m000/tokenizer.json", ["m000", "m050"]),
    ],
)
def test_a_damaged_file_is_made_again(run, tmp_path, name, redone):
    path = tmp_path / "out" / name
    whole = path.read_text()
    path.write_text(whole[: whole.rfind("\n", 0, -1) + 1])
    shutil.rmtree(tmp_path / "out" / "m050")
    assert run() == redone
    assert path.read_text() == whole
    assert_same_files(tmp_path / "out" / "m050", DATA / "m050")


def test_a_cache_of_another_version_is_rebuilt(run, tmp_path):
    manifest = tmp_path / "out" / "cache.tsv"
    manifest.write_text(manifest.read_text().replace("version 1", "version 2"))
    assert run() == ["count", "m000", "segme", "m050"]


def test_the_corpus_may_go_once_it_is_counted(run, tmp_path):
    (tmp_path / CORPUS.name).unlink()
    assert run(300) == ["m000", "m050"]
    with pytest.raises(plait.Error, match="No such file"):
        bpe.train(tmp_path / "another.jsonl", tmp_path / "out")


def test_a_cache_of_version_1_is_used(tmp_path):
    """Its corpus was /nonexistent/corpus.jsonl, a copy of the reference one."""
    shutil.copytree(DATA / "cache_v1", tmp_path, dirs_exist_ok=True)
    shutil.copy(DATA / "dict.txt", tmp_path)
    done = activities("/nonexistent/corpus.jsonl", tmp_path, UNLIMITED, 0.5, lexicon=LEXICON)
    assert done == ["m050"]
    assert_same_files(tmp_path / "m050", DATA / "m050")


def test_a_write_that_fails_leaves_the_earlier_files(tmp_path):
    bpe.train(CORPUS, tmp_path, 300)
    before = {path: path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()}
    # vocab.json and merges.txt fit in 25 KiB, and tokenizer.json does not.
    limited = ["bash", "-c", 'ulimit -f 25; exec plait-bpe train "$0" --out "$1"', CORPUS, tmp_path]
    done = subprocess.run(limited, capture_output=True, text=True)
    assert done.returncode == 1 and "tokenizer.json': File too large" in done.stderr
    assert {path: path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()} == before


def test_a_pipe_is_read_each_time(tmp_path):
    for word in ("one", "two"):
        command("train", "/dev/stdin", "--out", tmp_path, input=word)
        assert read_counts(tmp_path) == {f"Ġ{word}": 1}


def test_evaluation_agrees_with_the_tokens_of_hugging_face(tmp_path):
    folders = bpe.train(CORPUS, tmp_path, 500, [0, 1], lexicon=LEXICON)
    # Hugging Face takes plain text, which for these words is their spelling too.
    lexicon = {word: morphs for word, morphs in read_lexicon().items() if word.isascii()}
    path = tmp_path / "ascii.tsv"
    path.write_text("".join(f"{word}\t{' '.join(morphs)}\n" for word, morphs in lexicon.items()))
    results = json.loads(command("evaluate", tmp_path, "--lexicon", path, "--json").stdout)
    held_out = write_rows(tmp_path / "held_out.jsonl", DOCUMENTS[:3])

    for folder, result in zip(folders, results, strict=True):
        peer = tokenizers.Tokenizer.from_file(str(folder / "tokenizer.json"))

        def tokens_per_word(documents, peer=peer):
            tokens = sum(len(peer.encode(text).ids) for text in documents)
            return pytest.approx(tokens / count_by_hugging_face(documents).total())

        def segment(word, peer=peer):
            return " ".join(peer.encode(word).tokens).removeprefix("Ġ").split()

        assert (result["name"], result["vocab_size"]) == (folder.name, 500)
        assert result["tokens_per_word"] == tokens_per_word(DOCUMENTS)
        scores = (result["precision"], result["recall"], result["f1"])
        assert scores == pytest.approx(boundary_scores(segment, lexicon))
        (alone,) = bpe.evaluate(folder, path, corpus=held_out)
        assert alone.tokens_per_word == tokens_per_word(DOCUMENTS[:3])
        (copied,) = bpe.evaluate(shutil.copytree(folder, folder / "copy"), path)
        assert copied.tokens_per_word == tokens_per_word(list(lexicon))

    assert results[1]["f1"] > results[0]["f1"]
    table = command("evaluate", tmp_path, "--lexicon", path).stdout.splitlines()
    assert table[2].split()[:3] == ["m100", "500", f"{results[1]['tokens_per_word']:.3f}"]
