"""The plait-bpe command. It exits with 1 after an error, and with 2 after a mistake of usage."""

import argparse
import dataclasses
import json
import sys
from pathlib import Path

import plait
from plait import bpe

_INTERRUPTED = 130
_CORPUS = "a file or folder of Parquet, JSON Lines or plain text with a document on each line"
_LEXICON = "a line of word, tab and morphs for each word"


def _whole_number(text: str) -> int:
    if not text.isdecimal() or int(text) >= 2**31:
        raise argparse.ArgumentTypeError(f"needs a whole number below 2^31, got '{text}'")
    return int(text)


def _train(arguments: argparse.Namespace) -> None:
    folders = bpe.train(
        arguments.corpus,
        arguments.out,
        arguments.vocab_size,
        arguments.alpha or 0,
        invert=arguments.invert,
        lexicon=arguments.lexicon,
        morfessor=arguments.morfessor,
        column=arguments.column,
        threads=arguments.threads,
        progress=not arguments.quiet,
    )
    print(*folders, sep="\n")


def _would_replace(out: Path, source: Path) -> bool:
    """Whether `out` is the file `source`, or one in that folder other than an earlier model."""
    if not out.is_file() or not source.exists():
        return False
    if not source.is_dir():
        return out.samefile(source)
    try:
        bpe.Morfessor(out)
    except plait.Error:
        return any(path.is_file() and out.samefile(path) for path in source.rglob("*"))
    return False


def _morfessor(arguments: argparse.Namespace) -> None:
    out = Path(arguments.out)
    # Found out now, and not after the training.
    if out.is_dir():
        raise plait.Error(f"--out needs the name of a file, but '{out}' is a folder")
    for source in map(Path, filter(None, [arguments.corpus, arguments.lexicon])):
        if _would_replace(out, source):
            raise plait.Error(f"--out '{out}' would replace the input '{source}'")
    out.parent.mkdir(parents=True, exist_ok=True)
    model = bpe.train_morfessor(
        arguments.corpus,
        lexicon=arguments.lexicon,
        corpus_weight=arguments.corpus_weight,
        use_counts=arguments.use_counts,
        seed=arguments.seed,
        cache=arguments.cache,
        column=arguments.column,
        threads=arguments.threads,
        progress=not arguments.quiet,
    )
    model.save(out)
    print(f"Wrote {out}: {model.size} morphs, cost {model.cost(arguments.corpus_weight):.3f}")


def _evaluate(arguments: argparse.Namespace) -> None:
    results = bpe.evaluate(
        arguments.folder,
        arguments.lexicon,
        corpus=arguments.corpus,
        column=arguments.column,
        threads=arguments.threads,
        progress=not arguments.quiet,
    )
    if arguments.json:
        print(json.dumps([dataclasses.asdict(result) for result in results], indent=2))
        return
    width = max(len("tokenizer"), *(len(result.name) for result in results))
    print(f"{'tokenizer':{width}}  vocabulary  tokens per word  precision  recall     F1")
    for result in results:
        print(
            f"{result.name:{width}}  {result.vocab_size:10}  {result.tokens_per_word:15.3f}  "
            f"{result.precision:9.3f}  {result.recall:6.3f}  {result.f1:5.3f}"
        )


def _add_train_options(command: argparse.ArgumentParser) -> None:
    add = command.add_argument
    add("corpus", metavar="CORPUS", help=_CORPUS)
    add(
        "-o", "--out", metavar="DIR", required=True, help="gets a folder for each alpha, and caches"
    )
    add("--vocab-size", metavar="N", type=_whole_number, default=32768, help="default: %(default)s")
    add(
        "--alpha",
        metavar="A",
        type=float,
        nargs="+",
        action="extend",
        help="how much morphs matter, from 0 (the default) to 1; above 0 it needs a segmenter",
    )
    add("--invert", action="store_true", help="favour the pairs that cross a boundary")
    segmenter = command.add_mutually_exclusive_group()
    segmenter.add_argument("--lexicon", metavar="FILE", help=f"the segmenter: {_LEXICON}")
    segmenter.add_argument("--morfessor", metavar="FILE", help="the segmenter: a Morfessor model")


def _add_morfessor_options(command: argparse.ArgumentParser) -> None:
    add = command.add_argument
    add("corpus", metavar="CORPUS", help=_CORPUS)
    add("-o", "--out", metavar="FILE", required=True, help="the model, as JSON")
    add("--lexicon", metavar="FILE", help=f"known segmentations, to guide the rest: {_LEXICON}")
    add(
        "--corpus-weight", metavar="X", type=float, default=1, help="larger splits less; default: 1"
    )
    add("--use-counts", action="store_true", help="weigh each word by its count, and not by 1")
    add("--seed", metavar="N", type=_whole_number, default=0, help="for the order of the words")
    add("--cache", metavar="DIR", help="keep the word counts here, for train --out DIR")


def _add_evaluate_options(command: argparse.ArgumentParser) -> None:
    add = command.add_argument
    add("folder", metavar="DIR", help="what train wrote, or one tokenizer's folder")
    add("--lexicon", metavar="FILE", required=True, help=f"the true morphs: {_LEXICON}")
    add("--corpus", help="the text for tokens per word; by default, the training corpus")
    add("--json", action="store_true", help="print JSON, and not a table")


def _add_shared_options(command: argparse.ArgumentParser) -> None:
    add = command.add_argument
    add("--column", metavar="NAME", default="text", help="the corpus's column; default: text")
    add("--threads", metavar="N", type=_whole_number, help="by default, every core")
    add("-q", "--quiet", action="store_true", help="show no progress")


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser("plait-bpe", description="Train and score BPE tokenizers.")
    parser.add_argument("--version", action="version", version=f"plait-bpe {plait.__version__}")
    commands = parser.add_subparsers(metavar="COMMAND", required=True)
    for name, summary, add_options, run in [
        ("train", "train a tokenizer for each alpha", _add_train_options, _train),
        (
            "morfessor",
            "train a Morfessor model, to find morphs",
            _add_morfessor_options,
            _morfessor,
        ),
        ("evaluate", "score tokenizers against known morphs", _add_evaluate_options, _evaluate),
    ]:
        command = commands.add_parser(name, help=summary, description=summary)
        add_options(command)
        _add_shared_options(command)
        command.set_defaults(run=run)
    return parser


def main() -> int:
    """Run the command on sys.argv, and return its exit status."""
    arguments = _parser().parse_args()
    try:
        arguments.run(arguments)
    except (plait.Error, OSError) as error:
        print(f"plait-bpe: {error}", file=sys.stderr)
        return 1
    except MemoryError:
        print("plait-bpe: out of memory", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        print("plait-bpe: interrupted", file=sys.stderr)
        return _INTERRUPTED
    return 0


if __name__ == "__main__":
    sys.exit(main())
