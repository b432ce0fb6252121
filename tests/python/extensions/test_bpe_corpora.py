"""Corpora and lexicons as people save them, and splitting them into words."""

import codecs
import gzip
import json
import random
import shutil
import subprocess
import sys

import pyarrow
import pyarrow.parquet
import pytest

import plait
from bpe_references import (
    CASES,
    CORPUS,
    DATA,
    DOCUMENTS,
    LEXICON,
    count_by_hugging_face,
    read_counts,
    read_merges,
    write_rows,
)
from plait import bpe

LINES = ["The café's open", "  東京 🙂 twice  ", '"quoted" \\ 12']
COUNTS = count_by_hugging_face(LINES)
TEXT = "\n".join(LINES)
ROWS = "".join(json.dumps({"text": line}, ensure_ascii=False) + "\n" for line in LINES)


@pytest.fixture
def count(tmp_path):
    def count_words(corpus, **options):
        bpe.train(corpus, tmp_path / "out", 256, progress=False, **options)
        return read_counts(tmp_path / "out")

    return count_words


def written(path, content):
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return path


def test_the_reference_texts_split_into_their_words(count, tmp_path):
    for case in CASES["texts"]:
        counts = count(write_rows(tmp_path / "one.jsonl", [case["text"], "x"]))
        words = [*case["words"], "Ġx"]
        assert counts == {word: words.count(word) for word in words}


def test_random_text_splits_as_in_hugging_face(count, tmp_path):
    rng = random.Random(0)
    common = [*"   \n\r\t'''stdmrevlS1!\0\x1c\x85\xa0\u180e\u2028\u200b\u3000\ufeff²é\u0301", "'ll"]
    codes = [code for code in range(0, 0x32000, 17) if not 0xD800 <= code < 0xE000]
    documents = ["".join(rng.choices(common, k=rng.randrange(12))) for _ in range(3000)]
    documents += [f"a{chr(code)}1{chr(code)}!" for code in codes]
    counts = count(write_rows(tmp_path / "corpus.jsonl", documents))
    expected = count_by_hugging_face(documents)
    assert list(counts.items()) == sorted(expected.items(), key=lambda item: (-item[1], item[0]))


def test_each_invalid_byte_is_replaced(count, tmp_path):
    raw = b"a\xe2\x82b \xff \xed\xa0\x80 \xc0\xaf \xf4\x90\x80\x80 \xf0\x9f"
    expected = count_by_hugging_face(["a??b ? ??? ?? ???? ??".replace("?", "\ufffd")])
    assert count(written(tmp_path / "corpus.txt", raw)) == expected
    assert count(written(tmp_path / "corpus.jsonl", b'{"text": "%s"}' % raw)) == expected


SAVED_FORMS = {
    "plain": str.encode,
    "mark": lambda text: text.encode("utf-8-sig"),
    "crlf": lambda text: text.replace("\n", "\r\n").encode(),
    "cr": lambda text: text.replace("\n", "\r").encode(),
    "blank lines": lambda text: ("\n" + text.replace("\n", "\n\r\n\n")).encode(),
    "utf-16": lambda text: codecs.BOM_UTF16_LE + text.encode("utf-16-le"),
    "utf-16 big-endian": lambda text: codecs.BOM_UTF16_BE + text.encode("utf-16-be"),
    "gzip": lambda text: gzip.compress(text.encode()),
}


@pytest.mark.parametrize("form", SAVED_FORMS)
def test_saved_forms_of_text_files(form, count, tmp_path):
    save, suffix = SAVED_FORMS[form], ".gz" if form == "gzip" else ""
    assert count(written(tmp_path / f"é a.txt{suffix}", save(TEXT))) == COUNTS
    assert count(written(tmp_path / f"é a.JSONL{suffix}", save(ROWS))) == COUNTS
    lexicon = written(tmp_path / "lexicon.tsv", save(LEXICON.read_text()))
    (folder,) = bpe.train(CORPUS, tmp_path / "out", 2**19, 1, lexicon=lexicon)
    assert read_merges(folder) == read_merges(DATA / "m100")


@pytest.mark.parametrize("separator", ["\r\n", " "])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
def test_files_of_several_megabytes_are_cut_between_words(separator, encoding, count, tmp_path):
    line, copies = "🙂🙂🙂 ab  c!", 150_000
    corpus = written(tmp_path / "corpus.txt", separator.join([line] * copies).encode(encoding))
    assert count(corpus) == {word: copies for word in count_by_hugging_face([line])}


def test_threads_count_as_one_does(count, tmp_path):
    """There are more distinct words than a thread keeps to itself."""
    numbers = [number % 200_000 for number in range(500_000)]
    corpus = written(tmp_path / "corpus.txt", "\n".join(map(str, numbers)))
    expected = {f"Ġ{number}": 2 + (number < 100_000) for number in range(200_000)}
    for threads in (1, 4):
        assert count(corpus, threads=threads) == expected
        shutil.rmtree(tmp_path / "out")


def test_rows_of_json_lines(count, tmp_path):
    rows = [
        r'{"id": 1, "meta": {"body": "no", "list": [1, "]}\\", {}]}, "body": "a\tb\/\u00e9"}',
        r'  {"score":NaN,"\u0062ody":"\ud83d\ude42 \ud83d. \ude42\\"}  ',
        '{"body": null}',
        '{"body": NaN}',
        '{"id": 2}',
        "{}",
        "null",
        "  ",
        '\ufeff{"body": "last"}',
    ]
    corpus = written(tmp_path / "rows", "\n".join(rows))
    expected = count_by_hugging_face(["a\tb/é", "🙂 \ufffd. \ufffd\\", "last"])
    assert count(corpus, column="body") == expected


PARQUET_TYPES = {
    "string": pyarrow.string(),
    "large": pyarrow.large_string(),
    "view": pyarrow.string_view(),
    "binary": pyarrow.binary(),
    "dictionary": pyarrow.dictionary(pyarrow.int32(), pyarrow.string()),
    "small dictionary": pyarrow.dictionary(pyarrow.int8(), pyarrow.string()),
}


@pytest.mark.parametrize("kind", PARQUET_TYPES)
def test_columns_of_parquet(kind, count, tmp_path):
    rows = [None, *LINES, "", "x", None] * 5
    table = pyarrow.table(
        {"id": range(len(rows)), "body": pyarrow.array(rows, PARQUET_TYPES[kind])}
    )
    pyarrow.parquet.write_table(table, tmp_path / "data", row_group_size=11)
    assert count(tmp_path / "data", column="body") == count_by_hugging_face(filter(None, rows))


def count_and_reports(corpus, out):
    said = []
    bpe.train(corpus, out, 256, progress=lambda text, fraction: said.append(text))
    return read_counts(out), [text for text in said if text.startswith("left out")]


def test_a_folder_is_read_whole_and_what_is_left_out_is_reported(tmp_path):
    folder = tmp_path / "corpus"
    corpus = {
        "a.txt": "text",
        "b.json": '{"text": "json"}',
        "2024/05/c.jsonl": '{"text": "inner"}\n{"body": "never"}\n{"body": "never"}',
        "AA/wiki_00": "bare",
        "AA/wiki_01": '{"id": 1, "text": "rows"}',
        "chapter.md": "markdown",
        "empty.txt": "",
    }
    others = {
        "README.txt": "never",
        ".git/HEAD": "never",
        "dataset_info.json": '{\n  "text": "never"\n}',
        "logo.png": b"\x89PNG" + bytes(100),
        "more.jsonl.zst": b"\x28\xb5\x2f\xfd....",
        "lexicon.tsv": "never\tne ver",
    }
    for name, content in (corpus | others).items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        written(folder / name, content)
    (folder / "2024" / "circle").symlink_to(folder)
    counts, reports = count_and_reports(folder, tmp_path / "out")
    assert counts == count_by_hugging_face(["text json inner bare rows markdown"])
    assert all(name.split("/")[0] in " ".join(reports) for name in others)
    assert reports[len(others) :] == ["left out 2 rows that lack the column 'text'"]


def test_files_beside_parquet_are_taken_for_notes(tmp_path):
    folder = tmp_path / "corpus"
    shutil.copytree(DATA / "parquet", folder / "train", copy_function=shutil.copyfile)
    (folder / "train").chmod(0o755)
    pyarrow.parquet.write_table(pyarrow.table({"text": [None]}), folder / "nulls.parquet")
    written(folder / "sources.txt", "never")
    counts, reports = count_and_reports(folder, tmp_path / "out")
    assert counts == count_by_hugging_face(DOCUMENTS)
    assert reports == ["left out [sources.txt]: beside Parquet files"]


def test_a_column_may_be_named_in_capitals(count, tmp_path):
    rows = '{"TEXT": "a"}\n{"Text": "never", "text": "b"}\n{"text": "c", "TEXT": "never"}'
    assert count(written(tmp_path / "a.jsonl", rows)) == count_by_hugging_face(["a b c"])
    pyarrow.parquet.write_table(pyarrow.table({"TEXT": LINES}), tmp_path / "a.parquet")
    assert count(tmp_path / "a.parquet") == COUNTS


def test_no_output_replaces_an_input(tmp_path):
    corpus = written(tmp_path / "corpus.txt", TEXT)
    lexicon = written(tmp_path / "segments.tsv", "cats\tcat s")
    with pytest.raises(plait.Error, match="would replace the input"):
        bpe.train(corpus, tmp_path, 256, 1, lexicon=lexicon)
    for source, out in [(corpus, corpus), (corpus, lexicon), (tmp_path, corpus)]:
        line = ["plait-bpe", "morfessor", source, "--lexicon", lexicon, "--out", out]
        assert "would replace" in subprocess.run(line, capture_output=True, text=True).stderr
    assert (corpus.read_text(), lexicon.read_text()) == (TEXT, "cats\tcat s")


def test_the_corpus_may_share_its_folder_with_the_output(tmp_path):
    written(tmp_path / "corpus.txt", TEXT)
    for _ in range(2):
        bpe.train(tmp_path, tmp_path, 256)
        assert read_counts(tmp_path) == COUNTS
    with pytest.raises(plait.Error, match="would replace"):
        bpe.train(tmp_path / "dict.txt", tmp_path, 256)


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.jsonl", '{"id": 1}\n{"body": "x"}', r"no column 'text'; its columns are \[id, body\]"),
        ("a.jsonl", '{"text": "x"}\n\n{"text": 7}', "line 3: the column 'text' needs strings"),
        ("a.jsonl", '{"text": "x"}\r\n{"text": "y', "line 2: a string has no closing quote"),
        ("a.jsonl", '{"text": "x"}\n' * 100_000 + "{", "line 100001: the object does not end"),
        ("a.jsonl", '{"text": "x"} {"text": "y"}', "nothing after it"),
        ("a.jsonl", '{"text": "\\q"}', "no escape"),
        ("a.jsonl", '{"text": "\\u12"}', "four hexadecimal digits"),
        ("a.jsonl", '{"a": [[1], "text": "x"', "not closed"),
        ("a.json", '[{"text": "x"}]', "an object on each line"),
        ("a.txt", "\n\n", "holds no text"),
        ("a.txt", TEXT.encode("utf-16-le"), "null bytes"),
        ("a.txt.gz", gzip.compress(TEXT.encode())[:-12], "cut short"),
        ("a.zst", b"\x28\xb5\x2f\xfd....", "Zstandard"),
        ("a.parquet", "PAR1 and no more", "cannot read .* as Parquet"),
    ],
    ids=lambda value: value[:20] if isinstance(value, str) else "bytes",
)
def test_a_bad_corpus_is_refused(name, content, message, count, tmp_path):
    with pytest.raises(plait.Error, match=message):
        count(written(tmp_path / name, content))
    assert not (tmp_path / "out" / "dict.txt").exists()


def test_what_is_missing_is_named(count, tmp_path, monkeypatch):
    with pytest.raises(plait.Error, match="has no Parquet, JSON Lines or text files"):
        count(tmp_path)
    with pytest.raises(plait.Error, match="absent.txt': No such file"):
        count(tmp_path / "absent.txt")
    with pytest.raises(plait.Error, match="plain text, so it has no column 'body'"):
        count(written(tmp_path / "a.txt", TEXT), column="body")
    pyarrow.parquet.write_table(pyarrow.table({"id": [1], "body": ["x"]}), tmp_path / "a.parquet")
    with pytest.raises(plait.Error, match=r"no column 'text'; its columns are \[id, body\]"):
        count(tmp_path)
    with pytest.raises(plait.Error, match="needs strings, got int64"):
        count(tmp_path, column="id")
    monkeypatch.setitem(sys.modules, "pyarrow", None)
    with pytest.raises(plait.Error, match="needs pyarrow"):
        count(tmp_path, column="body")


@pytest.mark.parametrize(
    "lexicon",
    [
        "cafÃ©s\tcafÃ© s\nÄįasy\tÄįas y",
        "cafés\tcafé s\nčasy\tčas y",
        "# a comment\nword\tmorphs\tnote\n cafés \t café  s \tplural\n\t\nčasy\tčas y\nčasy\tčas y",
        '"cafés"\t"café s"\n"časy"\t"čas y"',
        "WORD\tMORPHS\ncafés\tcafé s\nčasy\tčas y",
        "Words\tTheir Morphs\ncafés\tcafé s\nčasy\tčas y",
    ],
    ids=["spelled", "plain", "untidy", "quoted", "heading in capitals", "long heading"],
)
def test_forms_of_a_lexicon(lexicon, tmp_path):
    corpus = written(tmp_path / "corpus.txt", "cafés časy")
    bpe.train(corpus, tmp_path, 256, 1, lexicon=written(tmp_path / "lexicon.tsv", lexicon))
    assert (tmp_path / "segments.tsv").read_text() == "6\t1\n5\t1\n"


@pytest.mark.parametrize(
    ("lexicon", "message"),
    [
        ("cats\tcat s\ndogs dog s", "line 2: needs a word, a tab"),
        ("flies\tfly s", "line 1: the morphs 'fly s' do not make up the word 'flies'"),
        ("cats\tcat s\ncats\tca ts", "line 2: the word 'cats' was listed before"),
        ("Ġcats\tĠcat s", "without its leading Ġ"),
        ("cafés\tcafé s".encode("latin-1"), "not UTF-8"),
        ("\n", "lists no words"),
    ],
)
def test_a_bad_lexicon_is_refused(lexicon, message, tmp_path):
    with pytest.raises(plait.Error, match=message):
        bpe.train(CORPUS, tmp_path, 256, 1, lexicon=written(tmp_path / "lexicon.tsv", lexicon))
