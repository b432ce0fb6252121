"""From a conversation to ids, through a model's Jinja template.

Only the template may write control tokens. So a message goes through it with stand-ins, characters
for private use, in place of those that it names, and gets its text back once the template's own
have been found. A template could still make one of a message, say by lowering its case. That shows
against a rendering in which each message is a single stand-in, which is then used instead.
"""

import datetime
import json
import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NoReturn, TypeAlias

from plait._core import Error
from plait.bpe import Tokenizer

Message: TypeAlias = Mapping[str, str]
_Parts: TypeAlias = list[tuple[str, int | None]]
_Treatment: TypeAlias = Callable[[str], str]

_PRIVATE_USE = range(0xF0000, 0x110000)
# transformers marks a model's own words with this tag, which changes no text.
_GENERATION_TAG = re.compile(r"(\{%[-+]?\s*)(end)?generation(?=\s*[-+]?%\})")


class _StandIns:
    def __init__(self, taken: str) -> None:
        used = set(taken)
        self._free = (chr(code) for code in _PRIVATE_USE if chr(code) not in used)
        self._of_text = {"": ""}

    def hide(self, text: str) -> str:
        if text not in self._of_text:
            self._of_text[text] = next(self._free, "")
            if not self._of_text[text]:
                raise Error("the conversation has too many characters for private use")
        return self._of_text[text]

    def table(self) -> dict[int, str]:
        """For str.translate, to bring the texts back."""
        return {ord(stand_in): text for text, stand_in in self._of_text.items() if text}


def _refuse(reason: str) -> NoReturn:
    raise ValueError(reason)


def _to_json(value: object, ensure_ascii: bool = False, **options: Any) -> str:
    """As templates expect it. Jinja's own filter escapes HTML."""
    return json.dumps(value, ensure_ascii=ensure_ascii, **options)


def _control_ids(parts: _Parts) -> list[int]:
    return [id_ for _, id_ in parts if id_ is not None]


class ChatTemplate:
    def __init__(self, source: str, named_tokens: Mapping[str, str], tokenizer: Tokenizer) -> None:
        if not source:
            raise Error("the model's folder has no chat template; generate() continues a text")
        try:
            from jinja2 import TemplateError, ext, sandbox
        except ImportError:
            raise Error("chat templates need Jinja2: pip install jinja2") from None
        environment = sandbox.ImmutableSandboxedEnvironment(
            trim_blocks=True, lstrip_blocks=True, extensions=[ext.loopcontrols]
        )
        environment.filters["tojson"] = _to_json
        # One time for all renderings, so that a date does not make the whole past be read again.
        now = datetime.datetime.now()
        names = {**named_tokens, "raise_exception": _refuse, "strftime_now": now.strftime}
        plain = _GENERATION_TAG.sub(lambda tag: tag[1] + ("endif" if tag[2] else "if true"), source)
        try:
            self._template = environment.from_string(plain, names)
        except (TemplateError, SyntaxError, RecursionError, UnicodeError) as error:
            raise Error(f"the chat template is malformed: {error}") from None
        self._own_text = source + "".join(named_tokens.values())
        self._tokenizer = tokenizer

    def ids(self, messages: Sequence[Message]) -> list[int]:
        roles, contents = _fields(messages)
        stand_ins = _StandIns("".join([self._own_text, *roles, *contents]))

        def guarded(text: str) -> str:
            parts = self._tokenizer.split_at_control_tokens(text)
            return "".join(part if id_ is None else stand_ins.hide(part) for part, id_ in parts)

        def rendered(usual: _Treatment, **by_role: _Treatment) -> _Parts:
            shown = [
                {"role": guarded(role), "content": by_role.get(role, usual)(content)}
                for role, content in zip(roles, contents, strict=True)
            ]
            return self._tokenizer.split_at_control_tokens(self._render(shown))

        # A system message may hold switches that the template is meant to see.
        parts = rendered(stand_ins.hide, system=guarded)
        # Some templates cut a model's earlier thoughts out, at the control tokens around them.
        for seen in (rendered(guarded, assistant=str), rendered(guarded)):
            if _control_ids(seen) == _control_ids(parts):
                parts = seen
                break

        table = stand_ins.table()
        ids = []
        for text, id_ in parts:
            if id_ is None:
                text = text.translate(table)
                ids += self._tokenizer.encode(text, add_special_tokens=False, control_tokens=False)
            else:
                ids.append(id_)
        return ids

    def _render(self, messages: list[dict[str, str]]) -> str:
        asks = messages[-1]["role"] != "assistant"
        try:
            return self._template.render(
                messages=messages, add_generation_prompt=asks, tools=None, documents=None
            )
        except Exception as error:  # A template can raise whatever Python can.
            raise Error(f"the chat template refuses this conversation: {error}") from None


def _fields(messages: Sequence[Message]) -> tuple[list[str], list[str]]:
    if not messages:
        raise Error("a conversation needs at least one message")
    for message in messages:
        is_whole = isinstance(message, Mapping) and set(message) == {"role", "content"}
        if not is_whole or not all(isinstance(value, str) for value in message.values()):
            raise Error(f"a message needs just the strings 'role' and 'content', got {message!r}")
    return [each["role"] for each in messages], [each["content"] for each in messages]
