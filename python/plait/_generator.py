"""From a language model's folder to text."""

from __future__ import annotations

import functools
import operator
import threading
from collections.abc import Iterable, Sequence
from typing import Any, SupportsIndex

from plait import _core
from plait._chat_template import ChatTemplate, Message
from plait._core import Usage
from plait._types import Path
from plait.bpe import Tokenizer


class Reply:
    """The text that follows a prompt. Iterating generates it, in pieces of whole characters."""

    def __init__(self, core: _core.Reply) -> None:
        self._core = core
        self._message = {"role": "assistant", "content": ""}
        self._lock = threading.RLock()

    def __iter__(self) -> Reply:
        return self

    def __next__(self) -> str:
        with self._lock:
            piece = self._core.next()
            if piece is None:
                raise StopIteration
            self._message["content"] += piece
            return piece

    def __str__(self) -> str:
        return self.text()

    def text(self) -> str:
        """Generate the rest, and return all of the text. str() does the same."""
        for _ in self:
            pass
        return self._message["content"]

    @property
    def ids(self) -> list[int]:
        """The tokens so far, without one that ended the reply."""
        with self._lock:
            return self._core.ids

    @property
    def is_cut_short(self) -> bool:
        """Whether max_tokens or the end of the context has ended it."""
        return self._core.is_cut_short

    @property
    def usage(self) -> Usage:
        """What it has cost so far."""
        return self._core.usage


class Generator:
    """A decoder with its tokenizer.

    It keeps the cache of the last text, and reads of a prompt only what differs from that.
    `messages` is the conversation that chat() goes on with: a list that may be changed freely.
    """

    def __init__(
        self, path: Path, device: str = "cpu", threads: int | None = None, precision: str = "fp32"
    ) -> None:
        """Load a folder from onnxruntime-genai's builder or Optimum, or an ONNX file in one.

        The other options are those of Session.
        """
        self._core = _core.Generator(path, device, threads, precision)
        self.messages: list[Message] = []

    @functools.cached_property
    def tokenizer(self) -> Tokenizer:
        """The folder's tokenizer."""
        tokenizer = Tokenizer.__new__(Tokenizer)
        tokenizer._core = self._core.tokenizer
        return tokenizer

    @property
    def context_length(self) -> int | None:
        """The most tokens of a prompt and its reply, if the folder says."""
        return self._core.context_length

    @property
    def chat_template(self) -> str:
        """The folder's Jinja template for conversations, or an empty string."""
        return self._core.chat_template

    def generate(
        self,
        prompt: str | Iterable[SupportsIndex],
        *,
        max_tokens: int | None = None,
        temperature: float | None = None,
        top_k: int | None = None,
        top_p: float | None = None,
        seed: int | None = None,
        stop: str | Iterable[str] = (),
        stop_ids: Iterable[int] = (),
    ) -> Reply:
        """Continue a text, which may name control tokens, or some ids.

        max_tokens: the end of the model's context ends a reply too.
        temperature: 0 takes the likeliest token. That is the default, unless top_k or top_p is
            given: then it is 1.
        top_k: draws from this many of the likeliest tokens.
        top_p: of those, draws from the fewest whose probabilities sum to this.
        seed: without one, each reply draws other tokens.
        stop, stop_ids: the reply ends before any of these, as before the model's own end of text.
        """
        if isinstance(prompt, str | bytes):
            prompt = self.tokenizer.encode(prompt)
        ids = [operator.index(each) for each in prompt]
        texts = [stop] if isinstance(stop, str) else list(stop)
        seed = None if seed is None else operator.index(seed) % 2**64
        return Reply(
            self._core.generate(
                ids, max_tokens, temperature, top_k, top_p, seed, texts, [*stop_ids]
            )
        )

    def chat(self, message: str | Sequence[Message], **options: Any) -> Reply:
        """Answer a user's next message, or a whole conversation, with the options of generate().

        `messages` becomes the conversation with the reply, as far as that has been generated.
        """
        if isinstance(message, str):
            message = [*self.messages, {"role": "user", "content": message}]
        reply = self.generate(self.chat_ids(message), **options)
        self.messages = [*message, reply._message]
        return reply

    def chat_ids(self, messages: Sequence[Message]) -> list[int]:
        """The ids of a conversation, in which no message makes a control token.

        Each message has a "role" and a "content". Unless the last is the assistant's, the ids end
        with the start of a reply. It needs Jinja2.
        """
        return self._template.ids(messages)

    @functools.cached_property
    def _template(self) -> ChatTemplate:
        return ChatTemplate(self.chat_template, self._core.named_tokens, self.tokenizer)
