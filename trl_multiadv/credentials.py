"""Tell credentials from other settings, to keep them out of files and logs. When in doubt, it is a credential."""

import os
import re
from collections.abc import Iterator, Mapping
from itertools import pairwise
from typing import Any
from urllib.parse import unquote

# The keys and positions that lead to a value.
Place = tuple[str | int, ...]

_SECRET_NAME = re.compile(
    r"(token|(^|_|api|access|secret|private)keys?|secrets?|passw(or)?d|passphrase|credentials?|authorization"
    r"|(^|_)(auth|bearer|cookies?|pwd|pat|dsn)|conn(ection)?_?str(ing)?|(access|api|auth)_tokens)(_?\d+)?$"
)
# A tokenizer's tokens and a record's keys.
_HARMLESS_NAME = re.compile(
    r"(^|_)(bos|eos|pad|unk|sep|mask|stop|start|end|think|special|first|last|per|answer|label|prompt|gold|solution"
    r"|reference|target|input|output|text|score|sort|json|field|column|required|expected)_(token|keys?)$"
)
# At any depth beneath these, a key is the user's name for a field, a column, a reward or a task.
_HOLDS_NAMES = re.compile(
    r"(^|_)schema$|^(properties|column_mapping|reward_(schedules|noise|targets)|task_shares|at_least|at_most)$"
)
# Each pattern's group `secret` is what gets masked. A password may hold / and @, so a login runs to the last @ that
# a host's name follows; failing that, to the last @ before the path.
_LOGIN = re.compile(
    r"://(?P<secret>[^/\s:@\[]{0,256}:\S{0,256}(?=@(localhost|[\w-]{1,63}(\.[a-z]|:\d)|\d+\.\d+\.\d+\.\d))"
    r"|[^/\s]+(?=@)|[^/\s:@\[]{0,256}:(?!\d+/)[^\s@]{1,256}(?=@))"
)
_PARAMETER = re.compile(r"(?<=[?&])(?P<name>[\w.-]+)=(?P<secret>[^&#\s'\"]+)")
# As in a connection string. A bare `key` or `token` is too common in code and prose to count here.
_ASSIGNMENT = re.compile(
    r"(?i)(passw(or)?d|\bpwd|passphrase|secret|(api|access|account|secret|private)[_-]?key|(api|access|auth)[_-]?token)"
    r"""=(?P<secret>'[^'\n]{0,256}'|"[^"\n]{0,256}"|\{[^}\n]{0,256}\}|(?!\*\*\*)[^\s;'"=][^\s;'"]*)"""
)
_WELL_KNOWN = re.compile(r"\b(?P<secret>(hf_|gh[opsu]_)[A-Za-z0-9]{20,}|(sk-|Bearer )[\w.~+/=-]{20,})")
_SHORTEST = 6  # Anything shorter turns up in text by chance.
_VAGUE_NAME = re.compile(r"(?i)(?<!api.)(?<!api)(keys?|token|auth)$")  # A plain word under such a name is no secret.

_KEY_RUN = re.compile(r"[\w%+/=.~-]{8,}")
_KEY_LIKE, _PIECE = 16, 8  # Of a secret this long, so many characters mark an echo, however it was cut or escaped.

_remembered: set[str] = set()
_pieces: set[str] = set()


def is_secret(name: object, value: object) -> bool:
    words = re.sub(r"(?<=[a-z])(?=[A-Z])|\W+", "_", str(name)).lower()
    if words in ("env", "headers") or words.endswith("_headers"):
        return isinstance(value, Mapping)  # Any variable or header may hold one.
    if value is None or isinstance(value, bool | float):
        return False
    return bool(_SECRET_NAME.search(words)) and not _HARMLESS_NAME.search(words)


def remember(*secrets: str) -> None:
    """Have `masked` hide these."""
    for secret in {each for each in (*secrets, *map(unquote, secrets)) if len(each) >= _SHORTEST} - _remembered:
        _remembered.add(secret)
        if len(secret) >= _KEY_LIKE and _KEY_RUN.fullmatch(secret):  # Words and numbers alone occur in any text.
            _pieces.update(each for each in _pieces_of(secret) if re.search(r"[a-zA-Z]\d|\d[a-zA-Z]", each))


def _pieces_of(text: str) -> Iterator[str]:
    return (text[start : start + _PIECE] for start in range(len(text) - _PIECE + 1))


def remember_secrets(settings: object = None) -> None:
    """Have `masked` hide the credentials of these nested settings, and of the environment, wherever they are echoed."""

    def visit(value: object, place: Place) -> None:
        if isinstance(value, Mapping):
            for key, item in value.items():
                visit(item, (*place, key))
        elif isinstance(value, list | tuple):
            for item in value:
                visit(item, place)
        elif isinstance(value, str):
            found = list[str]()
            _by_shape(value, found)
            word = _VAGUE_NAME.search(str(place[-1])) and re.fullmatch(r"[a-z_ ]{1,19}", value)
            if is_secret(place[-1], value) and not (word or holds_names(place[:-1]) or os.path.exists(value)):
                found += [value.strip(), re.sub(r"^(Bearer|Basic|Token) ", "", value)]
            remember(*found)

    visit([settings, os.environ], ("",))


def masked(text: str) -> str:
    """`text` with *** for each credential that was remembered, or that its shape gives away."""
    for secret in sorted(_remembered, key=len, reverse=True):
        text = text.replace(secret, "***")
    if _pieces:
        text = _KEY_RUN.sub(lambda run: run[0] if _pieces.isdisjoint(_pieces_of(run[0])) else "***", text)
    return _by_shape(text, [])


def _by_shape(text: str, found: list[str]) -> str:
    """Mask logins, secret parameters and keys of a well-known shape. `found` gains each password or key."""

    def hide(match: re.Match[str]) -> str:
        name = match.groupdict().get("name")
        if name and not (is_secret(name, "") or name.lower().endswith(("sig", "signature", "code"))):
            return match[0]
        found.append(match["secret"].split(":", 1)[-1] if match.re is _LOGIN else match["secret"].strip("'\"{}"))
        return match[0].removesuffix(match["secret"]) + "***"

    for pattern in (_LOGIN, _PARAMETER, _ASSIGNMENT, _WELL_KNOWN):
        text = pattern.sub(hide, text)
    return text


def holds_names(place: Place) -> bool:
    """Whether the keys of the mapping at `place` are the user's own names."""
    if place[-1:] == ("mixture",):
        return True
    return any(_HOLDS_NAMES.search(str(key)) for above, key in pairwise(("", *place)) if above != "mixture")


def without_credentials(value: Any, removed: list[Place] | None = None, place: Place = ()) -> Any:
    """A copy of nested settings with secret keys left out and text masked. `removed` gains the place of each."""
    removed = [] if removed is None else removed
    if isinstance(value, Mapping):
        names = holds_names(place)
        secret = [key for key, item in value.items() if not names and is_secret(key, item)]
        removed += [(*place, key) for key in secret]
        kept = {key: item for key, item in value.items() if key not in secret}
        return {key: without_credentials(item, removed, (*place, key)) for key, item in kept.items()}
    if type(value) in (list, tuple):
        return type(value)(without_credentials(item, removed, (*place, index)) for index, item in enumerate(value))
    if isinstance(value, str) and (hidden := _by_shape(value, [])) != value:
        removed.append(place)
        return hidden
    return value
