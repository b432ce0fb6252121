"""The tokenizer's reference data, and slow, plain implementations of its rules."""

import json
from collections import Counter

import tokenizers

from checkout import TEST_DATA

DATA = TEST_DATA / "tokenizer"
CORPUS, LEXICON = DATA / "corpus.jsonl", DATA / "lexicon.tsv"
CASES = json.loads((DATA / "cases.json").read_text())
ROWS = [json.loads(line) for line in CORPUS.read_text().split("\n") if line]
DOCUMENTS = [row["text"] for row in ROWS if row["text"] is not None]
ALPHABET = sorted(tokenizers.pre_tokenizers.ByteLevel.alphabet())
ONE = 720720000


def read_lexicon(path=LEXICON):
    rows = (line.split("\t") for line in path.read_text().splitlines())
    return {word: morphs.split(" ") for word, morphs in rows}


def read_merges(folder):
    return [tuple(line.split(" ")) for line in (folder / "merges.txt").read_text().splitlines()[1:]]


def read_counts(folder):
    rows = (line.split(" ") for line in (folder / "dict.txt").read_text().splitlines())
    return {word: int(count) for word, count in rows}


def write_rows(path, documents):
    path.write_text("".join(json.dumps({"text": text}) + "\n" for text in documents))
    return path


def count_by_hugging_face(documents):
    splitter = tokenizers.pre_tokenizers.ByteLevel(add_prefix_space=True)
    return Counter(word for text in documents for word, _ in splitter.pre_tokenize_str(text))


def cuts_between(parts):
    return {len("".join(parts[:count])) for count in range(1, len(parts))}


def weighted_pairs(tokens, cuts, alpha, invert):
    """Each pair of a word with its weight. `cuts` is None for a rejected word."""
    pairs = list(zip(tokens, tokens[1:], strict=False))
    if cuts is None:
        return [(pair, ONE) for pair in pairs]
    starts = [len("".join(tokens[:count])) for count in range(len(tokens) + 1)]
    clashes = [any(starts[i] < cut < starts[i + 2] for cut in cuts) for i in range(len(pairs))]
    clashes = [clash != invert for clash in clashes]
    n, k, scale = len(pairs), sum(clashes), 720720 * round(1000 * alpha)
    return [
        (pair, ONE - scale * (n - k + 1) // n if clash else ONE + scale * k // n)
        for pair, clash in zip(pairs, clashes, strict=True)
    ]


def merged(tokens, pair):
    result = []
    for token in tokens:
        if result and (result[-1], token) == pair:
            result[-1] += token
        else:
            result.append(token)
    return result


def train_by_brute_force(counts, lexicon, alpha, invert):
    """Every pair is weighed afresh for each merge."""
    ids = {token: number for number, token in enumerate(ALPHABET)}
    tokens = {word: list(word) for word in counts}
    cuts = {}
    for word in counts:
        if morphs := lexicon.get(word.removeprefix("Ġ")):
            cuts[word] = {cut + word.startswith("Ġ") for cut in cuts_between(morphs)}
    merges = []
    while True:
        weights = Counter()
        for word, count in counts.items():
            for pair, weight in weighted_pairs(tokens[word], cuts.get(word), alpha, invert):
                weights[pair] += count * weight
        best = min(weights, key=lambda p: (-weights[p], ids[p[0]], ids[p[1]]), default=None)
        if best is None or weights[best] < ONE:
            return merges
        merges.append(best)
        ids["".join(best)] = len(ids)
        tokens = {word: merged(parts, best) for word, parts in tokens.items()}


def boundary_scores(segment, lexicon):
    """Precision, recall and F1, pooled over the words."""
    found = {(word, cut) for word in lexicon for cut in cuts_between(segment(word))}
    true = {(word, cut) for word, morphs in lexicon.items() for cut in cuts_between(morphs)}
    shared = len(found & true)
    return shared / max(len(found), 1), shared / len(true), 2 * shared / (len(found) + len(true))
