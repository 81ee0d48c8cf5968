"""A reward for citing sources that exist, and quoting them truly."""

import re
import unicodedata
from collections.abc import Mapping
from typing import Any

from ..validation import Text, checked
from .base import Reward, column_reward
from .columns import decoded
from .text import Turns, shown_answer, text_of

# Unicode's Quotation_Mark property. Languages differ on which one opens, so only its place tells.
_DOUBLE, _SINGLE = '"«»“”„‟⹂「」『』〝〞〟﹁﹂﹃﹄＂｢｣', "'‘’‚‛‹›＇"
_OPENS, _CLOSES = f"(?<![A-Za-z0-9{_DOUBLE}])", r"(?![A-Za-z0-9]|(?<=\s.)\w)"
_PIECE = re.compile(
    r"`[^`]*+`"
    rf"|{_OPENS}[{_DOUBLE}]++(?P<double>[^{_DOUBLE}]++)[{_DOUBLE}]++{_CLOSES}"
    # A single mark is also an apostrophe, so it must hug its passage, which is short and on one line.
    rf"|(?<!\w)[{_SINGLE}](?!\d\ds)(?P<single>\w(?:[^{_SINGLE}\n]|\b['’]\b){{0,1000}}+)(?<!\s)[{_SINGLE}](?!\w)"
    rf"|(?P<unpaired>(?<!\d)[{_DOUBLE}])"
    r"|\[\^?(?P<ids>[^\[\]\n]{1,100})\](?!\([^()\s]{1,2000}\))|(?P<end>[.!?](?=\s+[^\s\[])|\n)"
)
# A quotation that cannot be delimited cannot be checked. Sources are in lower case, so this is in none of them.
_UNPAIRED = "UNPAIRED"
# Normalising takes quadratic time on a run of accents, so it is done in short stretches, cut at spaces if possible.
_STRETCH = re.compile(r".{1,256}(?!\S)|.{1,256}", re.DOTALL)


@checked
def citations(sources_column: Text = "sources") -> Reward:
    """1 / (1 + the number of distinct citations and quotes that fail); 0 if it cites no source that exists.

    `[id]` holds if that source exists. `"A quote" [id]` holds if it occurs in a source that its sentence cites, or
    in any source when the sentence cites none.

    Args:
        sources_column: `{id: text}`, a list of `{"id", "text"}`, or a list of texts numbered from 1.
    """
    return column_reward("citations", sources_column, _sources, _score)


def _sources(cell: Any) -> dict[str, str]:
    sources = decoded(cell)
    if isinstance(sources, Mapping):
        # Arrow gives each row the keys of all rows, with None for those that it lacks.
        pairs = [(key, text) for key, text in sources.items() if text is not None]
    elif isinstance(sources, list | tuple):
        pairs = [
            (source.get("id", number), source.get("text")) if isinstance(source, Mapping) else (number, source)
            for number, source in enumerate(sources, start=1)
        ]
    else:
        pairs = []
    if not pairs or not all(isinstance(text, str) for _, text in pairs):
        raise ValueError('sources are {id: text}, a list of {"id", "text"}, or a list of texts')
    return {str(key): _plain(text) for key, text in pairs}


def _plain(text: str) -> str:
    normal = "".join(unicodedata.normalize("NFKC", stretch) for stretch in _STRETCH.findall(text))
    return " ".join(normal.casefold().replace("’", "'").replace("‘", "'").split())


def _score(completion: Turns, sources: dict[str, str]) -> float:
    # True claims cost nothing to make, so in a share of all claims they would hide a false one.
    cited: set[str] = set()
    false_quotes: set[str] = set()
    answer = shown_answer(text_of(completion)) or ""
    if not re.search(r"[^\W\d_]|\d(?![.)]\s)", re.sub(r"\[[^\[\]\n]{0,101}\]", "", answer)):
        return 0.0  # Nothing is claimed.
    for ids, passages in _sentences(answer, sources):
        cited |= ids
        texts = [sources[source] for source in sources.keys() & ids] if ids else list(sources.values())
        false_quotes |= {each for each in set(passages) if not any(_occurs(each, text) for text in texts)}
    return 1 / (1 + len(cited - sources.keys()) + len(false_quotes)) if cited & sources.keys() else 0.0


def _occurs(passage: str, text: str) -> bool:
    """As whole words, in a script that has spaces between them."""
    if passage not in text:
        return False
    return not passage.isascii() or bool(re.search(rf"(?<!\w){re.escape(passage)}(?!\w)", text))


def _sentences(text: str, sources: dict[str, str]) -> list[tuple[set[str], list[str]]]:
    """Each sentence's cited ids and quoted passages."""
    sentences: list[tuple[set[str], list[str]]] = [(set(), [])]
    for piece in _PIECE.finditer(text):
        ids, passages = sentences[-1]
        if piece["end"]:
            sentences.append((set(), []))
        elif piece["ids"]:
            ids.update([piece["ids"]] if piece["ids"] in sources else map(str.strip, re.split("[,;]", piece["ids"])))
            ids.discard("")
        elif piece["unpaired"]:
            passages.append(_UNPAIRED)
        elif passage := _plain(piece["double"] or piece["single"] or "").strip(" .,;:!?"):
            passages.append(passage)
    return sentences
