"""Find the one answer that a text commits to. It is taken whole, so that `2√3` is never read as 2."""

import re
from collections import deque
from typing import NamedTuple

from ..text import after_thinking, last_block
from .notation import CHINESE_MULTIPLIER, FUNCTIONS, MULTIPLIERS, TEXT, as_number, normalise
from .structure import count_values, is_condition

# These bound the work of the regular expressions, which run in the trainer's process with no time limit.
LONGEST_ANSWER = 1000
_TAIL = 4000
_MOST_BOXES = 50

_BOX = re.compile(r"\\(?:boxed|fbox)\s*+\{|\\boxed ?(\d++(?:\.\d++)?)")
_BRACES = re.compile(r"\\.|[{}]", re.DOTALL)
# What stands between two boxes of one answer, as in "$x = \boxed{4}$ or $x = \boxed{9}$".
_DELIMITERS = rf"(?:[\s$*{{}}]|\\[][(),; ]|\\q?quad|{TEXT})*+"
_BOX_JOIN = re.compile(
    rf"{_DELIMITERS}(?:(?:[,;，、和或]|and\b|or\b){_DELIMITERS})++(?:[A-Za-z](?:_\{{?\w\}}?)? ?= ?{_DELIMITERS})?"
)
MARKER = re.compile(
    r"(?i:\banswer\b(?:\*\*)?(?: (?:is|would be|will be|should be)\b:?| ?[:=]))|答案 ?[是为:：][:：]?"
    r"|^A:|####(?= *[^A-Za-z\s*#]|.*+\s*+\Z)",
    re.MULTILINE,
)
# A dollar that closes a formula is not followed by a digit, which tells `$x$` from `$5 and $6`.
_FORMULA = re.compile(
    r"\$\$(?P<a>[^$]+)\$\$|\\\[(?P<b>(?:(?!\\\[).)+?)\\\]|\\\((?P<c>(?:(?!\\\().)+?)\\\)"
    r"|(?<![\\\d])\$(?P<d>(?:\\.|[^$\\\n])+)\$(?!\d)",
    re.DOTALL,
)
_TOKEN = rf"""
    \d+(?:\.\d+)?(?:[eE][-+]?\d+)? | (?<![\w.])\.\d+ | {TEXT}\{{[^{{}}]*\}} | \\(?:begin|end)\{{\w+\}}
    | (?<=\d)[ ]?(?:[aApP]\.?[mM]\b|{CHINESE_MULTIPLIER}+)
    | \\[A-Za-z]+ | \\[^A-Za-z\n] | (?:{FUNCTIONS}|percent|{"|".join(MULTIPLIERS)}|squared|cubed)(?![A-Za-z])
    | (?<![A-Za-z'’])[A-Za-z](?![A-Za-z'’])(?:(?<=[eiknxyz])|(?<=\S\w)|(?=[ ]?[-+*/^_=<>(]))
    | (?<=[-+*/^=][ ])[A-Za-z](?![A-Za-z'’])
    | [-+/^_=<>(){{}}\[\]|&%$€£¥₹°√∛π∞±×·÷−–≤≥≠∪½⅓⅔¼¾⁰¹²³⁴⁵⁶⁷⁸⁹⁻] | \*+ | (?<=\d):(?=\d) | (?<=\d)!(?=[ ]?[-+*/=])
"""
# Alternatives and lists stay together, so that "3 or 4" is not accepted as 4.
_JOIN = (
    r",?[ ](?:or|and)[ ](?:maybe[ ]|perhaps[ ])?|[,，、][ ]?|[ ]?(?:或者?|和)[ ]?|[ ](?:plus|minus|times|over|to)[ ]"
)
_RUN = re.compile(rf"(?:{_TOKEN})(?:(?:{_JOIN}|[ ]?)(?:{_TOKEN}))*+", re.VERBOSE)
_HAS_VALUE = re.compile(r"[\dπ∞½⅓⅔¼¾]|\\[A-Za-z]|\bpi\b")
HEDGE = r"\b(?:or|maybe|perhaps|possibly|alternatively)\b"
_FOREIGN_OR = re.compile(
    r"(?<=[\s{])(?:oder|ou|oppure|или|або|lub|albo|nebo|veya|eller|atau|hoặc|または|또는|أو|या)(?=[\s}])"
    r"|(?<=[\d$}] )[ouó](?= [\d$\\])"
)
_REFUSED = "?"  # Stands for a value that the sentence denies, or offers as an alternative.


class _Box(NamedTuple):
    start: int
    end: int
    inside: str


def final_answer(completion: str, words: bool = False, values: int = 1) -> str:
    """The normalised final answer, or "".

    With `words`, it need not look like mathematics. Where several `values` are asked for, each may have its own box.
    """
    text = _FOREIGN_OR.sub("or", after_thinking(completion))
    if boxes := _boxes(text):
        answers = _boxed(text, boxes, values)
    else:
        tagged = last_block(text, "answer")
        answers = [_stated((text if tagged is None else tagged).strip()[-_TAIL:], words)]
    if sum(map(len, answers)) > LONGEST_ANSWER:
        return ""
    return ", ".join(dict.fromkeys(normalise(answer, listed=values > len(answers)) for answer in answers))


def has_box(text: str) -> bool:
    return bool(_boxes(text))


def _boxes(text: str) -> list[_Box]:
    """The last closed boxes, in order. Of boxes within each other, the innermost counts."""
    boxes: list[_Box] = []
    for opening in deque(_BOX.finditer(text), _MOST_BOXES):
        end = opening.end() if opening[1] else _closing(text, opening.end())
        if end is not None:
            boxes = [box for box in boxes if box.end <= opening.start()]
            boxes.append(_Box(opening.start(), end, opening[1] or text[opening.end() : end - 1]))
    return boxes


def _closing(text: str, start: int) -> int | None:
    """Where the box ends; None if it was cut off. A box that is too long ends at the limit, so as to be refused."""
    depth, limit = 1, start + LONGEST_ANSWER + 2
    for token in _BRACES.finditer(text, start, limit):
        depth += {"{": 1, "}": -1}.get(token[0], 0)
        if not depth:
            return token.end()
    return limit if limit < len(text) else None


def _boxed(text: str, boxes: list[_Box], values: int) -> list[str]:
    """The last box, and those that are listed with it."""
    first = len(boxes) - 1
    while first and (join := _BOX_JOIN.fullmatch(text, boxes[first - 1].end, boxes[first].start)):
        if values == 1 and "=" in join[0] and not re.search(r"\bor\b|或", join[0]):
            break  # In "a = 4, b = 9", the first is a step on the way.
        first -= 1
    last = normalise(boxes[-1].inside, listed=True)
    if first == len(boxes) - 1 and count_values(last) < values and not is_condition(last):
        first = 0  # Each value has a sentence of its own.
    return [box.inside for box in boxes[first:]]


def _stated(text: str, words: bool) -> str:
    """The first value after the last "the answer is", or else the last value; in that sentence, bold wins."""
    text = re.sub(r"<<[^<>\n]*>>|</?[A-Za-z_|]+>", " ", text)
    text = re.sub(r"(?m)^ *\d+[.)] (?=[A-Z*])", "", text)  # The numbers of a list are not values.
    text = re.sub(r"(?<=\d) and a half\b", " 1/2", text)
    text = re.sub(r"[^\S\n]+", " ", _FORMULA.sub(lambda formula: formula[0].replace("\n", " "), text))
    markers = list(MARKER.finditer(text))
    if markers:
        rest = re.sub(r"^\*\*(?=[:\s]):?", "", text[markers[-1].end() :]).strip()
        sentence = _sentences(rest)[0]
        if words:
            return _emphasised(sentence) or sentence
        if values := _values(sentence):
            return "" if _hedges(sentence) and " or " not in values[0] else _bold_value(sentence) or values[0]
    sentences = _sentences(text.strip())
    if words:
        return _emphasised(sentences[-1]) or sentences[-1]
    for sentence in reversed(sentences):
        if values := _values(sentence):
            return ("" if _hedges(sentence) else _bold_value(sentence)) or values[-1]
    return text if len(text) == 1 else ""


def _sentences(text: str) -> list[str]:
    return re.split(r"\s*\n\s*|(?<=[.!?])(?<![MD]r\.)(?<!Mrs\.)(?<!Ms\.) (?=[A-Z])|。(?=.)", text)


_BOLD = re.compile(r"(?<![\w)])\*\*(?=\S)([^*]+)\*\*")


def _hedges(sentence: str) -> bool:
    """Whether the sentence offers a second, different value after an "or" or a "maybe"."""
    before, *after = re.split(HEDGE, sentence, maxsplit=1)
    first, second = _values(before.rstrip("( ")), _values("".join(after))
    if not first or not second:
        return False
    texts = [normalise(value) for value in (first[-1], second[0])]
    one, other = (as_number(text.replace("%", "e-2")) for text in texts)
    if before.endswith("(") and re.search(r"\.\d\d", texts[1]) and (one is None or one.denominator > 1):
        return one is not None and other is not None and abs(one - other) * 200 > 1  # "1/3 (or 0.33)" rounds it.
    return one != other


def _emphasised(sentence: str) -> str:
    return " or ".join(_BOLD.findall(sentence))


def _bold_value(sentence: str) -> str:
    spans = [span for span in _BOLD.findall(sentence) if not re.match(r"(?i)step \d|.*:$", span) and _values(span)]
    return _values(spans[0])[-1] if len(spans) == 1 else ""


def _values(sentence: str) -> list[str]:
    """Each stretch of mathematics in a sentence, in order."""
    formulas: list[tuple[int, int]] = []
    plain = ""
    for index, part in enumerate(_split_formulas(_BOLD.sub(r"\1", sentence))):
        if index % 2:
            formulas.append((len(plain), len(plain) + len(part)))
        plain += part
    # Digits stand in for a formula's text, so that it is one token, which joins its neighbours as any other does.
    masked = plain
    for start, end in formulas:
        masked = masked[:start] + "0" * (end - start) + masked[end:]
    values = []
    for run in _RUN.finditer(masked):
        if _HAS_VALUE.search(run[0]) or re.search(r"[A-Za-z] ?[-+^] ?[A-Za-z]", run[0]):
            denied = re.search(
                r"(?:\bnot|n['’]t|\bthan|\broot of|\bor) $", plain[max(run.start() - 10, 0) : run.start()]
            )
            sign = "-" if plain.endswith(("negative ", "minus "), 0, run.start()) else ""
            values.append(_REFUSED if denied else sign + _trimmed(plain[run.start() : run.end()]))
    return values


def _split_formulas(sentence: str) -> list[str]:
    """Prose and the insides of formulas, alternating."""
    parts, position = [], 0
    for formula in _FORMULA.finditer(sentence):
        parts += [sentence[position : formula.start()], formula[formula.lastindex or 0].strip()]
        position = formula.end()
    return [*parts, sentence[position:]]


def _trimmed(run: str) -> str:
    """Drop the punctuation of the surrounding prose, and the working before a last `=`."""
    run = re.sub(r"^(?:[-*] |[=*_>) ])+", "", run)
    run = re.sub(r"(?:,? (?:and|or))?(?:[-(\[*_=,/ ]|(?<=[, ])[aI]$)+$", "", run[: LONGEST_ANSWER + 1])
    opened = sum(map(run.count, "([")) - sum(map(run.count, ")]"))
    if opened > 0 and run.startswith(("(", "[")):
        run = run[1:]
    elif opened < 0 and run.endswith((")", "]")):
        run = run[:-1]
    working, _, result = run.rpartition("=")
    is_arithmetic = working and not re.search(r"[,<>≤≥!]|[A-Za-z]", re.sub(r"\\[A-Za-z]+| x ", "", working))
    return result if is_arithmetic else run
