"""The plait-chat command. It exits with 1 after an error, and with 2 after a mistake of usage."""

import argparse
import io
import signal
import sys
from collections.abc import Iterator

import plait

_INTERRUPTED = 130
_OPTIONS = ("max_tokens", "temperature", "top_k", "top_p", "seed", "stop")


def _whole_number(text: str) -> int:
    if not text.isdecimal() or int(text) >= 2**31:
        raise argparse.ArgumentTypeError(f"needs a whole number below 2^31, got '{text}'")
    return int(text)


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="plait-chat",
        description="Answer a prompt with a language model, or converse. Replies go to standard "
        "output, and their speed to standard error. A model without a chat template continues "
        "the text.",
    )
    add = parser.add_argument
    add("folder", help="as onnxruntime-genai's builder or Optimum writes it, or a model in one")
    add("prompt", nargs="?", help="without one, each line of standard input is a message")
    add("--system", metavar="TEXT", help="a system message, to start the conversation")
    add("--max-tokens", type=_whole_number, default=1024, metavar="N", help="of a reply (1024)")
    add("--temperature", type=float, metavar="T", help="0, or 1 with --top-k or --top-p")
    add("--top-k", type=_whole_number, metavar="K", help="draw from the K likeliest tokens")
    add("--top-p", type=float, metavar="P", help="draw from the fewest whose chances sum to P")
    add("--seed", type=int, metavar="N", help="draw the same tokens each time")
    add("--stop", action="append", default=[], metavar="TEXT", help="end a reply before this")
    add("--device", default="cpu", help="cpu or cuda")
    add("--threads", type=_whole_number, metavar="N", help="by default, every core")
    return parser


def _say(text: str, end: str = "\n") -> None:
    print(text, end=end, file=sys.stderr, flush=True)


def _lines() -> Iterator[str]:
    while True:
        if sys.stdin.isatty():
            _say("> ", end="")
        line = sys.stdin.readline()
        if not line:
            return
        if line.strip():
            yield line.rstrip("\n")


def _report(reply: plait.Reply) -> str:
    usage = reply.usage
    report = f"read {usage.prompt_tokens} tokens"
    if usage.prompt_tokens:
        report += f" at {usage.prompt_tokens / usage.prompt_seconds:.1f} tokens/s"
    report += f", wrote {len(reply.ids)}"
    if usage.steps:
        report += f" at {usage.steps / usage.step_seconds:.1f} tokens/s"
    return report + "; cut short by --max-tokens or the context length" * reply.is_cut_short


def _answer(generator: plait.Generator, message: str, arguments: argparse.Namespace) -> None:
    options = {name: getattr(arguments, name) for name in _OPTIONS}
    if generator.chat_template:
        reply = generator.chat(message, **options)
    else:
        ids = generator.tokenizer.encode(message, control_tokens=False)
        reply = generator.generate(ids, **options)
    try:
        for piece in reply:
            print(piece, end="", flush=True)
    finally:
        print(flush=True)
    _say(_report(reply))


def _converse(arguments: argparse.Namespace) -> None:
    generator = plait.Generator(arguments.folder, arguments.device, arguments.threads)
    if arguments.system is not None:
        if not generator.chat_template:
            raise plait.Error("--system needs a chat template, which the model's folder lacks")
        generator.messages = [{"role": "system", "content": arguments.system}]
    if not generator.chat_template:
        _say("the model has no chat template, so it continues each text by itself")
    is_interactive = arguments.prompt is None and sys.stdin.isatty()
    for message in _lines() if arguments.prompt is None else [arguments.prompt]:
        try:
            _answer(generator, message, arguments)
        except (plait.Error, KeyboardInterrupt) as error:
            # At a terminal, neither a message that is too long nor Ctrl-C loses the conversation.
            if not is_interactive:
                raise
            _say(f"plait-chat: {str(error) or 'interrupted'}")


def main() -> int:
    """Run the command on sys.argv, and return its exit status."""
    arguments = _parser().parse_intermixed_args()
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    if isinstance(sys.stdin, io.TextIOWrapper):
        sys.stdin.reconfigure(encoding="utf-8-sig", errors="replace", newline=None)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")
    try:
        _converse(arguments)
    except (plait.Error, OSError) as error:
        _say(f"plait-chat: {error}")
        return 1
    except KeyboardInterrupt:
        _say("plait-chat: interrupted")
        return _INTERRUPTED
    return 0


if __name__ == "__main__":
    sys.exit(main())
