"""Byte-level BPE tokenizers: train them with a regard for morphs, and run them alone or in a graph.

A corpus is a file or a folder of Parquet, JSON Lines or plain text, and `column` says where the
first two have their text. Parquet needs pyarrow. `threads` is by default every core.

`progress` is True to print to standard error, False for silence, or a function of what is being
done and how much of it, from 0 to 1. A report with 1 is an outcome. The function may raise, to
stop the work.
"""

from __future__ import annotations

import dataclasses
import functools
import operator
import pathlib
from collections.abc import Callable, Iterable
from typing import SupportsIndex, TypeAlias

from plait import _core
from plait._builder import Builder, _checked
from plait._core import Error, Morfessor, Segmentation, Value
from plait._progress import ProgressPrinter
from plait._types import Path

__all__ = [
    "Evaluation",
    "Morfessor",
    "Segmentation",
    "Tokenizer",
    "evaluate",
    "train",
    "train_morfessor",
]

_Report: TypeAlias = Callable[[str, float], object]


def train(
    corpus: Path,
    out: Path,
    vocab_size: int = 32768,
    alpha: float | Iterable[float] = 0,
    *,
    invert: bool = False,
    lexicon: Path | None = None,
    morfessor: Path | None = None,
    column: str = "text",
    threads: int | None = None,
    progress: bool | _Report = True,
) -> list[pathlib.Path]:
    """Write a tokenizer's folder in `out` for each alpha, and return their paths.

    Alpha, from 0 to 1, is how much morphs matter. Above 0 it needs the file of a segmenter:
    `lexicon` or `morfessor`. `invert` favours the pairs that cross a boundary between morphs. Work
    that an earlier call left in `out` is not done again.
    """
    folders = _core.train_bpe(
        corpus=corpus,
        column=column,
        out=out,
        vocab_size=vocab_size,
        alphas=[float(a) for a in (alpha if isinstance(alpha, Iterable) else [alpha])],
        invert=invert,
        lexicon=lexicon,
        morfessor=morfessor,
        threads=threads or 0,
        progress=_reporter(progress),
    )
    return [pathlib.Path(folder) for folder in folders]


def train_morfessor(
    corpus: Path,
    *,
    lexicon: Path | None = None,
    corpus_weight: float = 1,
    use_counts: bool = False,
    seed: int = 0,
    cache: Path | None = None,
    column: str = "text",
    threads: int | None = None,
    progress: bool | _Report = True,
) -> Morfessor:
    """Learn the morphs of a corpus's words.

    `lexicon` holds known segmentations, which guide the rest. A larger `corpus_weight` splits less.
    With `use_counts` a word weighs as much as it occurs, and otherwise 1. `cache` is a folder for
    the word counts, which train() uses too if it is its `out`.
    """
    return _core.train_morfessor(
        corpus=corpus,
        column=column,
        lexicon=lexicon,
        corpus_weight=corpus_weight,
        use_counts=use_counts,
        seed=seed,
        cache=cache,
        threads=threads or 0,
        progress=_reporter(progress),
    )


@dataclasses.dataclass(frozen=True)
class Evaluation:
    """A tokenizer's scores. The last three compare its cuts with those between known morphs."""

    name: str
    vocab_size: int
    tokens_per_word: float
    precision: float
    recall: float
    f1: float


def evaluate(
    folder: Path,
    lexicon: Path,
    *,
    corpus: Path | None = None,
    column: str = "text",
    threads: int | None = None,
    progress: bool | _Report = True,
) -> list[Evaluation]:
    """Score each tokenizer that train() wrote in `folder`, or the one that `folder` is.

    Tokens per word are counted on `corpus`. By default that is the training corpus, by its cached
    counts, or where those are gone the lexicon's words.
    """
    rows = _core.evaluate_bpe(folder, lexicon, corpus, column, threads or 0, _reporter(progress))
    return [Evaluation(*row) for row in rows]


class Tokenizer:
    """Turns text into ids and back. Any number of threads may share one."""

    def __init__(self, path: Path, add_prefix_space: bool | None = None) -> None:
        """Load a tokenizer.json, a vocab.json with its merges.txt, or a folder with either.

        Unless it is given, add_prefix_space is what tokenizer.json says, and else True.
        """
        self._core = _core.Tokenizer(path, add_prefix_space)

    @property
    def vocab_size(self) -> int:
        """The number of tokens."""
        return self._core.vocab_size

    @functools.cached_property
    def vocabulary(self) -> tuple[str, ...]:
        """The tokens by id, with a character for each byte."""
        return tuple(self._core.vocabulary)

    def encode(
        self, text: str | bytes, *, add_special_tokens: bool = True, control_tokens: bool = True
    ) -> list[int]:
        """A text's ids.

        add_special_tokens: whether the post-processor adds its tokens, such as one that begins
            every text.
        control_tokens: whether the text may name the added tokens that are special, or look like
            <this> or [this]. Without it they are encoded as text, as a stranger's should be.
        """
        return self._core.encode(text, add_special_tokens, control_tokens)

    def encode_batch(
        self,
        texts: Iterable[str | bytes],
        *,
        add_special_tokens: bool = True,
        control_tokens: bool = True,
    ) -> list[list[int]]:
        """The ids of each text, worked out on every core."""
        if isinstance(texts, str | bytes):
            raise Error("encode_batch needs several texts, got one; use encode")
        return self._core.encode_batch(texts, add_special_tokens, control_tokens)

    def split_at_control_tokens(self, text: str | bytes) -> list[tuple[str, int | None]]:
        """The control tokens that a text names, with their ids, and the text between, with None."""
        return self._core.split_at_control_tokens(text)

    def decode(self, ids: Iterable[SupportsIndex]) -> str:
        """The text of some ids. With add_prefix_space, a space at its start is dropped."""
        return self._core.decode([operator.index(each) for each in ids])

    def add_encode(
        self, b: Builder, text: Value, *, pad_id: int = 0, max_length: int | None = None
    ) -> tuple[Value, Value]:
        """Add a node from strings to their padded ids and a mask, which have one more axis."""
        return self._core.add_encode(b._core, _checked(text, "text"), pad_id, max_length)

    def add_decode(self, b: Builder, ids: Value, mask: Value | None = None) -> Value:
        """Add a node from ids to strings, which have one axis less."""
        return self._core.add_decode(b._core, _checked(ids, "ids"), mask)


def _reporter(progress: bool | _Report) -> _Report:
    if callable(progress):
        return progress
    return ProgressPrinter() if progress else lambda activity, fraction: None
