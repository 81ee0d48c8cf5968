"""Bring the many ways of writing one answer to one form, without changing its value."""

import math
import re
from fractions import Fraction

TEXT = r"\\(?:text|textrm|textnormal|mbox|mathrm)\s*"
FUNCTIONS = "sqrt|arcsin|arccos|arctan|sin|cos|tan|cot|sec|csc|log|ln|exp|pi"
GREEK = (
    "(?:var)?(?:alpha|beta|gamma|delta|epsilon|zeta|eta|theta|kappa|lambda|mu|nu|xi|rho|sigma|tau|phi|chi|psi|omega)"
)
MULTIPLIERS = {"hundred": 10**2, "thousand": 10**3, "million": 10**6, "billion": 10**9, "trillion": 10**12, "dozen": 12}

_DECIMAL = r"(?:\d+\.?\d*|\.\d+)"
_NUMBER = re.compile(rf"[-+]?{_DECIMAL}(?:[eE][-+]?\d{{1,3}})?")
_RATIO = re.compile(r"(-?\d+) ?/ ?(\d+)|(-?) ?\\frac\{(-?\d+)\}\{(\d+)\}")
_SUPERSCRIPTS = str.maketrans("⁰¹²³⁴⁵⁶⁷⁸⁹⁻", "0123456789-")
_VULGAR = {"½": (1, 2), "⅓": (1, 3), "⅔": (2, 3), "¼": (1, 4), "¾": (3, 4)}
_SYMBOLS = str.maketrans(
    {"−": "-", "–": "-", "×": r"\times ", "·": r"\cdot ", "÷": r"\div ", "π": r"\pi ", "∞": r"\infty ", "±": r"\pm "}
    | {"≤": r"\le ", "≥": r"\ge ", "≠": r"\ne ", "∪": r"\cup ", "∛": r"\sqrt[3]"}
    | {"∈": r"\in ", "ℝ": r"\mathbb{R}", "∅": r"\emptyset ", "ℏ": r"\hbar ", "⩽": r"\le ", "⩾": r"\ge "}
    | dict(zip("，、；：∶（）％＝＋－＜＞", ",,;::()%=+-<>", strict=True))
    | {"。": "", "￥": ""}
    | {sign: rf"\frac{{{top}}}{{{bottom}}}" for sign, (top, bottom) in _VULGAR.items()}
)
_REWRITES = [
    (re.compile(pattern), replacement)
    for pattern, replacement in [
        (r"\$\s*,\s*\$", ", "),
        (r"\\[$]|[$€£¥₹]|\\displaystyle|\\!|^\\[(\[]|\\[)\]]\.?$|\\(?:left|right|[bB]igg?[lr]?)\b", ""),
        (r"\\le(?:q|qslant)(?![A-Za-z])|<=", r"\\le "),
        (r"\\ge(?:q|qslant)(?![A-Za-z])|>=", r"\\ge "),
        (r"\\lt\b", "<"),
        (r"\\gt\b", ">"),
        (r"\\neq(?![A-Za-z])", r"\\ne "),
        (r"\\varnothing|^\\\{ ?\\\}$", r"\\emptyset"),
        (r"\{:\}|\\colon\b", ":"),
        (r"\\(?:mathbf|boldsymbol|bm)\s*\{([^{}]*)\}", r"\1"),
        (r"\\textbf\b", r"\\text"),
        (rf"{TEXT}\{{\s*(-?[\d.,]+|[ei])\s*\}}", r"\1"),
        (rf"{TEXT}\{{\s*(-?[\d.,]+) ([^\W\d_](?:[^\W\d_]| )*)\}}", r"\1 \2"),
        (r"\\[dt]frac", r"\\frac"),
        (r"\\frac ?(?:(\d)|\{(\d+)\}) ?(?:(\d)|\{(\d+)\})", r"\\frac{\1\2}{\3\4}"),
        (r"(?<=\d)(?:\{,\}|\\,)(?=\d{3}(?!\d))", ""),
        (r"(?<!\\)\\[,;: ]|~|\\q?quad", " "),
        (rf"\s*(?:\\%|%|{TEXT}\{{\s*(?:percent|\\?%)\s*\}}|percent\b)", "%"),
        (r"(?<![A-Za-z\\])(" + FUNCTIONS + r")(?![A-Za-z])", r"\\\1"),
        ("√", r"\\sqrt"),
        (r"\\sqrt\s*\(([^()]*)\)", r"\\sqrt{\1}"),
        (r"\*\*", "^"),
        (rf"^(\d+)\^?\{{?(?:{TEXT}\{{)?(?:(?<=1)st|(?<=2)nd|(?<=3)rd|th)\}}*$", r"\1"),
        (r"\^(-?\d+)", r"^{\1}"),
        (r"(?<=[A-Za-z])(\^\{[^{}]*\})(_(?:\w|\{[^{}]*\}))", r"\2\1"),
        (r"\s+", " "),
    ]
]
# Words after a value are its unit, unless they change the value.
_NOT_A_UNIT = re.compile(
    rf"\b(?:or|and|not|plus|minus|times(?= \w)|over|squared|cubed|factorial|root|quarters? of|{FUNCTIONS}"
    r"|(?:half|halves|third|(?:four|fif|six|seven|eigh|nin|ten|twelf|\w+teen|\w+tie|hundred|thousand|\w+illion)th)s?"
    r"(?= of| ?$)|january|february|march|april|may|june|july|august|september|october|november|december)\b"
    r"|\b(?:тыс|миллио|миллиард|млн|млрд|millionen|millones|milliard|milh|tausend|mil(?:le)?\b|[천만억])"
    r"|^ ?[abcdknrtxyzα-ω] ?$",
    re.IGNORECASE,
)
# Brackets hold a unit, and not a factor, if they hold a word or the letter of a common unit.
_UNIT_WORDS = r"(?=[^()]*[A-Za-z]{2}| ?[mgsLl] ?\))(?:[A-Za-z ./']|(?<=\w)-(?=[A-Za-z]{2}))+"
# Latin with accents, Cyrillic to Thai, kana and Hangul. Greek letters are variables, except in text.
_LETTERS = "A-Za-zÀ-ÖØ-öø-\u024f\u0400-\u065f\u0900-\u0965\u0e00-\u0e4f\u1e00-\u1eff\u3040-\u30ff\uac00-\ud7a3"
_UNIT = re.compile(
    rf"(?:(?<=[\d}})])|(?<=pi)) ?"
    rf"(?:{TEXT}\{{(?P<text>[{_LETTERS}Ά-ώ ./'()-]+)\}}"
    rf"| (?P<bare>[{_LETTERS}]{{2}}(?:[{_LETTERS} ./']|(?<=\w)-(?=\w\w))*)"
    rf"|(?<= )\((?P<bracketed>{_UNIT_WORDS})\)|(?:[ckm]m|kg|mph))"
    r"(?:\^\{[23]\})?$"
)
_DEGREES = re.compile(rf"(?<=[\d}}]) ?(?:\^ ?\{{? ?\\circ ?\}}?|°|\\degree)(?: ?(?:[CF]|{TEXT}\{{ ?[CF]\}}))?$")
# 万 and 亿 multiply, as 千 and 百 do unless they begin a unit such as 千米, the kilometre.
CHINESE_MULTIPLIER = "(?:[万萬亿億]|[千百](?![米克瓦卡帕焦升赫分]))"
_CHINESE_FACTORS = {"百": 10**2, "千": 10**3, "万": 10**4, "萬": 10**4, "亿": 10**8, "億": 10**8}
_CHINESE_UNIT = re.compile(rf"(?:(?<=[\d}})])|(?<=pi)) ?\(?({CHINESE_MULTIPLIER}{{0,3}}+)([一-鿿/]*)\)?$")
_NOT_A_CHINESE_UNIT = re.compile("[或和与加减乘除的之半多不]|以[上下内]|左右|[平立]方$|次方|^[成折]$")
_TIME = re.compile(
    rf"(\d\d?(?: ?: ?\d\d){{0,2}}) ?(?:{TEXT}\{{ ?)?([ap])\.? ?m\.? ?\}}?"
    rf"|{TEXT}\{{ ?(\d\d?(?::\d\d){{1,2}}) ?(?:([ap])\.? ?m\.?)? ?\}}",
    re.IGNORECASE,
)
MIXED = re.compile(r"(?<![\d.])(\d+)(?: (\d+)/(\d+)| ?\\frac\{(\d+)\}\{(\d+)\})")
_THOUSANDS = re.compile(r"(?:\w ?= ?)?-?[1-9]\d{0,2}(?:(?:,\d{3})+|(?: \d{3})+)(?:\.\d+)?%?")


def normalise(answer: str, listed: bool = False) -> str:
    """LaTeX without decoration, currency, thousands separators or a trailing unit. If `listed`, 100,200 is a list."""
    answer = answer.strip().removesuffix(".").strip("*` ").removesuffix(".")
    answer = re.sub(r",\\! ?(?=\d{3})", "", answer)
    answer = re.sub("[⁰¹²³⁴⁵⁶⁷⁸⁹⁻]+", lambda power: f"^{{{power[0].translate(_SUPERSCRIPTS)}}}", answer)
    # LaTeX reads \sqrt13 as \sqrt{1}3, but √13 means all of it.
    answer = re.sub(r"(√|∛|(?<!\\)sqrt) ?(\d+(?:\.\d+)?)", r"\1{\2}", answer).translate(_SYMBOLS)
    for pattern, replacement in _REWRITES:
        answer = pattern.sub(replacement, answer)
    answer = re.sub(rf"{TEXT}\{{ ?(\(?[\d. ]*[一-鿿/]+\)?) ?\}}", r"\1", answer).strip()
    if time := _TIME.fullmatch(answer):
        half = time[2] or time[4]
        return (time[1] or time[3]).replace(" ", "") + (f"{half.lower()}m" if half else "")
    answer, factor = _without_unit(_DEGREES.sub("", answer))
    if _THOUSANDS.fullmatch(answer) and not listed:
        answer = re.sub("[, ]", "", answer)
    if MIXED.fullmatch(answer.removeprefix("-").removesuffix("%")):
        answer = MIXED.sub(improper, answer)
    if factor == 1:
        return answer
    number = as_number(answer)
    return rf"({answer}) \cdot {factor}" if number is None else str(number * factor)


def improper(mixed: re.Match[str]) -> str:
    """A mixed number as one fraction. With a fraction of 1 or more it is no number, and stays as it is."""
    whole, top, bottom = (int(digits) for digits in mixed.groups() if digits)
    return rf"\frac{{{whole * bottom + top}}}{{{bottom}}}" if top < bottom else mixed[0]


def _without_unit(answer: str) -> tuple[str, int]:
    """The value, and the factor that a word such as "million" stands for."""
    unit = _UNIT.search(answer)
    words = (unit["text"] or unit["bare"] or unit["bracketed"] or "").strip(" ()") if unit else ""
    if unit and not _NOT_A_UNIT.search(words):
        factors = [MULTIPLIERS.get(word.removesuffix("s"), 1) for word in words.lower().split()]
    elif (unit := _CHINESE_UNIT.search(answer)) and (unit[1] or unit[2].strip("/")):
        if _NOT_A_CHINESE_UNIT.search(unit[2]):
            return answer, 1
        factors = [_CHINESE_FACTORS[character] for character in unit[1]]
    else:
        return answer, 1
    return answer[: unit.start()].strip(), math.prod(factors)


def as_number(answer: str) -> Fraction | None:
    """The exact value of a plain decimal or fraction."""
    if _NUMBER.fullmatch(answer):
        return Fraction(answer)
    if (ratio := _RATIO.fullmatch(answer)) and int(ratio[2] or ratio[5]):
        return Fraction(int(ratio[1] or ratio[4]), int(ratio[2] or ratio[5])) * (-1 if ratio[3] else 1)
    return None


def as_words(answer: str) -> str | None:
    r"""An answer such as `east`, `\text{no solution}` or `(C)`, in lower case."""
    found = re.fullmatch(rf"{TEXT}\{{ ?\(?([A-Za-z][A-Za-z' -]*?)[).]? ?\}}|\(?([A-Za-z]{{2,}}|[A-Z])\)?", answer)
    return (found[1] or found[2]).lower() if found else None


def as_phrase(answer: str) -> tuple[list[str], list[str]] | None:
    """The words and the numbers of a name or a date, such as `Harbour 7` or `May 9th, 1987`, each in their order."""
    plain = re.sub(rf"{TEXT}\{{([^{{}}]*)\}}", r" \1 ", answer).lower().replace("’", "'")
    if not re.fullmatch(r"[\w\s.,:'-]+", plain) or re.search(r"_| - ", plain):
        return None
    plain = re.sub(r"(?<=\d)(?:st|nd|rd|th)\b|\b(?:the|of)\b|\.(?!\d)", "", plain)
    words, numbers = re.findall(r"[^\W\d]+", plain), re.findall(r"-?\d+(?:\.\d+)?", plain)
    is_phrase = len(words + numbers) > 1 and re.search(r"(?<!\S)(?!and\b)[^\W\d]{3,}(?![\w-])", plain)
    return (words, numbers) if is_phrase else None


def rounding_error(answer: str) -> Fraction:
    """Half a unit in the last place of a decimal with six places and six significant digits; otherwise 0."""
    found = re.fullmatch(r"-?(\d*)\.(\d{6,})", answer)
    if not found or len((found[1] + found[2]).lstrip("0")) < 6:
        return Fraction(0)
    return Fraction(1, 2 * 10 ** len(found[2]))
