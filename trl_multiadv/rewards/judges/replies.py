"""Read the one verdict that a reply states. Nothing is guessed, and nothing that quotes a completion counts."""

import json
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cached_property

from ..text import after_thinking
from .questions import Question, ReplyFormat, Value, Verdict

_MOST_BROKEN_OBJECTS = 100
_LONGEST_REASON = 2000
_WORDS_OF_A_BARE_VERDICT = 5  # "Score: 1 out of 10"
_KEYS = {
    "score": ("score", "rating", "grade"),
    "met": ("met", "criteria_met", "verdict", "answer"),
    "scores": ("scores",),
}
_ESCAPE = re.compile(r'\\(["\\/bfnrt]|u[0-9a-fA-F]{4})?')
_FENCE = re.compile(r"```(?:json)?(.*)```", re.DOTALL | re.IGNORECASE)
_OBJECT_START = re.compile(r'\{\s*+"')
_FLAT_OBJECT = re.compile(r"\{[^{}]*+\}")
_SENTENCE_END = re.compile(r"\n|(?<=[.!?])\s")
_WORDS = {"yes": True, "true": True, "no": False, "false": False}
_NUMBER = r"[-+]?\d++(?:\.\d++)?"
_LABEL = r"(?:the |my )?(?:final |overall )?(?:{})(?: ?[:=]| is:?) ?"
_SCORE = rf"(?P<value>{_NUMBER})(?: ?(?:/|out of) ?(?P<scale>{_NUMBER}))?"
_YES_OR_NO = r"(?P<value>yes|no|true|false)"
_THEN_A_REASON = r"(?:[.!]?|(?:[,:;]| [-–—(]|—).*)"
# What a whole sentence must be, to state a verdict.
_STATED = {
    "score": re.compile(_LABEL.format("score|rating|grade") + _SCORE + r"[.!]?"),
    "met": re.compile(f"(?:{_LABEL.format('verdict|answer|met')})?{_YES_OR_NO}{_THEN_A_REASON}"),
    "scores": re.compile(_LABEL.format("scores") + r"(?P<value>\[[^\[\]]*+\])\.?"),
}
_BARE = {"score": re.compile(_SCORE + r"\.?"), "met": re.compile(_YES_OR_NO + "[.!]?")}
# As MT-Bench, Prometheus and prompts with tags ask for a verdict.
_MARKED = re.compile(
    r"\[\[([^\[\]]{1,20})\]\]|\[result\]:?\s*+([\w.]*\w(?: ?/ ?\d+)?)"
    r"|<(?:score|rating|grade|verdict|answer|met)>\s*+([^<>]{1,20})</\w+>",
    re.IGNORECASE,
)
# Words that take a stated yes or no back.
_CONTRADICTS = {
    True: re.compile(r"(?:not|n't) (?:meet|met|satisf)|\bunmet\b|[,:] no(?:[.!,]|$)"),
    False: re.compile(r"\b(?:is|are) (?:met|satisfied)\b|[,:] yes(?:[.!,]|$)"),
}


class Unclear(ValueError):
    """The judge replied, but not with one verdict."""


def read_reply(reply: object, question: Question) -> Verdict:
    """`reply` is the judge's text, or from a function also the value or the object itself."""
    form = question.form
    try:
        if isinstance(reply, str):
            verdicts = list(_stated(reply.strip(), form, _Quoted(question.responses)))
            if not verdicts and form.count == 1 and len(_words(reply).split()) <= _WORDS_OF_A_BARE_VERDICT:
                # With no reason, it cannot be told from a copy. Listing low verdicts must not void a low one.
                verdicts = [each for each in _stated(reply.strip(), form, _Quoted(())) if _is_low(each.value, form)]
        else:
            verdicts = [_verdict(reply if isinstance(reply, Mapping) else {form.key: reply}, form)]
    except (ValueError, TypeError, KeyError, OverflowError):
        verdicts = []
    if not verdicts or any(each.value != verdicts[0].value for each in verdicts):
        raise Unclear(f"the reply states no clear verdict: {reply!r}")
    return Verdict(verdicts[0].value, verdicts[0].reason[:_LONGEST_REASON])


def _is_low(value: Value, form: ReplyFormat) -> bool:
    return not isinstance(value, list) and form.share(value) <= 0.5


class _Quoted:
    """Tells whether a part of a reply could have been copied from a completion."""

    def __init__(self, responses: Sequence[str]) -> None:
        self.text = "\n".join(responses)

    def has_object(self, found: Mapping[str, object]) -> bool:
        written = [self.text, *_FLAT_OBJECT.findall(self.text)]
        return any(found == _parsed(each) for each in written)

    def has_words(self, text: str) -> bool:
        """A single word is in too many texts, so it must be a sentence of its own there too."""
        words = _words(text)
        return f" {words} " in self._words if " " in words else words in self._sentences

    @cached_property
    def _words(self) -> str:
        return f" {_words(self.text)} "

    @cached_property
    def _sentences(self) -> set[str]:
        return set(map(_words, _SENTENCE_END.split(self.text)))


def _stated(reply: str, form: ReplyFormat, quoted: _Quoted) -> Iterator[Verdict]:
    if _parsed(reply) is None:  # Within a reason, the tags are only mentioned.
        reply = after_thinking(reply).partition("<think>")[0].strip()
    fenced = _FENCE.fullmatch(reply)
    if (whole := _parsed(fenced[1] if fenced else reply)) is not None:
        yield from () if quoted.has_object(whole) else [_verdict(whole, form)]
    elif objects := [(found, text) for found, text in _objects(_escaped(reply)) if found.keys() & _KEYS[form.key]]:
        own = [found for found, text in objects if not (quoted.has_object(found) or quoted.has_words(text))]
        yield from (_verdict(found, form) for found in own)
    elif form.key in _BARE and (bare := _BARE[form.key].fullmatch(_plain(reply))):
        yield Verdict(_matched(bare, form), "")
    elif marked := list(_marked(reply, form)):
        copied = {bare["value"] for bare in _marked(quoted.text, form)}
        yield from (Verdict(_matched(bare, form), reply) for bare in marked if bare["value"] not in copied)
    else:
        for sentence in _SENTENCE_END.split(re.sub(r":[\s*]*\n\s*", ": ", reply)):
            if (stated := _STATED[form.key].fullmatch(_plain(sentence))) and not quoted.has_words(sentence):
                value = _matched(stated, form)
                if isinstance(value, bool) and _CONTRADICTS[value].search(_plain(reply)):
                    raise ValueError
                yield Verdict(value, reply)


def _marked(text: str, form: ReplyFormat) -> Iterator[re.Match[str]]:
    for found in _MARKED.finditer(text) if form.key in _BARE else ():
        if bare := _BARE[form.key].fullmatch(_plain(found[found.lastindex or 0])):
            yield bare


def _escaped(text: str) -> str:
    """A judge that quotes LaTeX often leaves its backslashes single."""
    return _ESCAPE.sub(lambda found: found[0] if found[1] else "\\\\", text)


def _objects(text: str) -> Iterator[tuple[dict[str, object], str]]:
    """The outermost JSON objects in prose, each with its text."""
    end = broken = 0
    while opening := _OBJECT_START.search(text, end):
        try:
            found, end = _DECODER.raw_decode(text, opening.start())
            yield found, text[opening.start() : end]
        except (json.JSONDecodeError, RecursionError):
            end, broken = opening.end(), broken + 1
            if broken > _MOST_BROKEN_OBJECTS:
                raise ValueError from None


def _fields(pairs: list[tuple[str, object]]) -> dict[str, object]:
    """A key that is given twice, with two values, has neither."""
    fields: dict[str, object] = {}
    for key, value in pairs:
        fields[key.lower()] = value if fields.get(key.lower(), value) == value else None
    return fields


_DECODER = json.JSONDecoder(object_pairs_hook=_fields, strict=False)


def _parsed(text: str) -> dict[str, object] | None:
    with suppress(ValueError, RecursionError):
        if isinstance(found := _DECODER.decode(_escaped(text)), dict):
            return found
    return None


def _verdict(found: Mapping[str, object], form: ReplyFormat) -> Verdict:
    key = next((key for key in _KEYS[form.key] if key in found), form.key)
    return Verdict(_value(found[key], form), str(found.get("reason") or found.get("explanation") or ""))


def _matched(stated: re.Match[str], form: ReplyFormat) -> Value:
    if float(stated.groupdict().get("scale") or form.high) != form.high:
        raise ValueError
    return _value(json.loads(stated["value"]) if form.key == "scores" else stated["value"], form)


def _value(given: object, form: ReplyFormat) -> Value:
    if form.key == "met":
        given = _WORDS[given.lower()] if isinstance(given, str) else given
        if given not in (True, False):
            raise ValueError
        return bool(given)
    if form.key == "score":
        return _number(given, form)
    if not isinstance(given, list | tuple) or len(given) != form.count:
        raise ValueError
    return [_number(each, form) for each in given]


def _number(given: object, form: ReplyFormat) -> float:
    if isinstance(given, bool) or not isinstance(given, int | float | str) or not form.low <= float(given) <= form.high:
        raise ValueError
    return float(given)


def _plain(text: str) -> str:
    """In lower case, and without Markdown's emphasis. Quotation marks stay, since they mark another's words."""
    return " ".join(re.sub(r"[*_#]", "", text).lower().split())


def _words(text: str) -> str:
    return " ".join(re.findall(r"[^\W_]+", text.lower()))
