"""Tell credentials from other settings, to keep them out of files and logs. When in doubt, it is a credential."""

import re
from collections.abc import Mapping
from typing import Any

# The keys and positions that lead to a value.
Place = tuple[str | int, ...]

_SECRET_NAME = re.compile(
    r"(token|(^|_|api|access|secret|private)keys?|secrets?|passw(or)?d|passphrase|credentials?|authorization"
    r"|(^|_)(auth|bearer|cookies?|pwd|pat)|(access|api|auth)_tokens)(_?\d+)?$"
)
# A tokenizer's tokens and a record's keys.
_HARMLESS_NAME = re.compile(
    r"(^|_)(bos|eos|pad|unk|sep|mask|stop|start|end|think|special|first|last|per|answer|label|prompt|gold|solution"
    r"|reference|target|input|output|text|score|sort|json|field|column|required|expected)_(token|keys?)$"
)
# Beneath these, a key is the user's name for a field, a column or a reward.
_HOLDS_NAMES = re.compile(r"(^|_)schema$|^(properties|column_mapping|reward_schedules|reward_noise)$")
_LOGIN = re.compile(r"(?<=://)[^/\s]+(?=@)")
_PARAMETER = re.compile(r"(?<=[?&])([\w.-]+)=[^&#\s'\"]+")
_WELL_KNOWN = re.compile(r"\b(hf_|gh[opsu]_)[A-Za-z0-9]{20,}|\b(sk-|Bearer )[\w.~+/=-]{20,}")


def is_secret(name: object, value: object) -> bool:
    words = re.sub(r"(?<=[a-z])(?=[A-Z])|\W+", "_", str(name)).lower()
    if words in ("env", "headers") or words.endswith("_headers"):
        return isinstance(value, Mapping)  # Any variable or header may hold one.
    if value is None or isinstance(value, bool | float):
        return False
    return bool(_SECRET_NAME.search(words)) and not _HARMLESS_NAME.search(words)


def masked(text: str) -> str:
    """`text` with *** for a URL's login and secret parameters, and for keys of a well-known shape."""

    def parameter(match: re.Match[str]) -> str:
        secret = is_secret(match[1], "") or match[1].lower().endswith(("sig", "signature", "code"))
        return f"{match[1]}=***" if secret else match[0]

    return _WELL_KNOWN.sub("***", _PARAMETER.sub(parameter, _LOGIN.sub("***", text)))


def without_credentials(value: Any, removed: list[Place] | None = None, place: Place = ()) -> Any:
    """A copy of nested settings with secret keys left out and text masked. `removed` gains the place of each."""
    removed = [] if removed is None else removed
    if isinstance(value, Mapping):
        names = any(_HOLDS_NAMES.search(str(key)) for key in place)
        secret = [key for key, item in value.items() if not names and is_secret(key, item)]
        removed += [(*place, key) for key in secret]
        kept = {key: item for key, item in value.items() if key not in secret}
        return {key: without_credentials(item, removed, (*place, key)) for key, item in kept.items()}
    if type(value) in (list, tuple):
        return type(value)(without_credentials(item, removed, (*place, index)) for index, item in enumerate(value))
    if isinstance(value, str) and masked(value) != value:
        removed.append(place)
        return masked(value)
    return value
