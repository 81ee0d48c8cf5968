"""Read columns of text as numbers, with a decimal point or a decimal comma."""

from collections.abc import Callable, Mapping

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

_MISSING = pa.array(["", "-", "nan", "na", "n/a", "#n/a", "<na>", "none", "null"], pa.large_string())
_OTHER = {".": ",", ",": "."}
_PATTERNS = {
    mark: rf"^[-+]?(([1-9]\d{{0,2}}([{other} ']\d{{3}})+|\d+)([{mark}]\d*)?|[{mark}]\d+)(e[-+]?\d+)?$"
    for mark, other in _OTHER.items()
}


def holds_numbers(column: pa.Array) -> bool:
    """False for a column with text in it and not one number."""
    cells = _tidy(pc.unique(column)).drop_null()
    return not len(cells) or any(pc.any(pc.match_substring_regex(cells, each)).as_py() for each in _PATTERNS.values())


def is_numbers(column: pa.Array) -> bool:
    """Whether every cell is a number or missing."""
    cells = _tidy(pc.unique(column))
    return bool((_matches(cells, _PATTERNS["."]) | _matches(cells, _PATTERNS[","])).all())


def parse_numbers(columns: Mapping[str, pa.Array], delimiter: str, where: Callable[[int], str]) -> np.ndarray:
    """The values, shaped [rows, columns], with NaN for missing. `where` names a row for an error."""
    try:
        values = np.column_stack([_cast(pc.if_else(pc.equal(each, ""), None, each)) for each in columns.values()])
    except pa.ArrowInvalid:
        values = _parse_as_typed(columns, delimiter, where)
    if np.isinf(values).any():
        row, column = np.argwhere(np.isinf(values))[0]
        raise ValueError(
            f"{where(row)}: reward {list(columns)[column]!r} is infinite. Give a number, or leave it empty."
        )
    return values


def _parse_as_typed(columns: Mapping[str, pa.Array], delimiter: str, where: Callable[[int], str]) -> np.ndarray:
    """One decimal mark holds for the whole file, so 0,5 anywhere settles what 1,250 means."""
    tidy = {name: _tidy(column) for name, column in columns.items()}
    only: dict[str, str] = {}
    unsettled = None
    for name, cells in tidy.items():
        fits = {mark: _matches(cells, pattern) for mark, pattern in _PATTERNS.items()}

        def first(mask: np.ndarray, name: str = name) -> str:
            row = int(mask.argmax())
            return f"{where(row)}: {columns[name][row].as_py()!r:.40} in column {name!r}"

        if (bad := ~(fits["."] | fits[","])).any():
            remedy = "Leave the cell empty for a missing reward, or name the reward columns with --rewards."
            raise ValueError(f"{first(bad)} is not a finite number. {remedy}")
        for mark, other in _OTHER.items():
            if (decisive := fits[mark] & ~fits[other]).any():
                only.setdefault(mark, first(decisive))
        if (commas := pc.match_substring(cells, ",").fill_null(False).to_numpy(zero_copy_only=False)).any():
            unsettled = unsettled or first(commas)
    if len(only) == 2:
        raise ValueError(f"{only[',']} has a decimal comma, but {only['.']} has a decimal point. Use one of them.")
    if not only and unsettled and delimiter != ";":
        raise ValueError(f"{unsettled} may have a decimal comma or a thousands separator. Use a decimal point only.")
    mark = next(iter(only), "," if unsettled else ".")
    plain = (pc.replace_substring_regex(cells, rf"[{_OTHER[mark]} '+]", "") for cells in tidy.values())
    return np.column_stack([_cast(pc.replace_substring(cells, ",", ".")) for cells in plain])


def _tidy(column: pa.Array) -> pa.Array:
    """Cells in plain lower-case ASCII where they have such a form, and null where missing."""
    cells = pc.utf8_lower(pc.utf8_trim_whitespace(column))
    if not pc.all(pc.string_is_ascii(cells)).as_py():
        cells = pc.utf8_normalize(cells, "NFKC")
        cells = pc.replace_substring(pc.replace_substring_regex(cells, "[−–]", "-"), "’", "'")
    for word, digit in (("true", "1"), ("false", "0")):
        cells = pc.if_else(pc.equal(cells, word), digit, cells)
    return pc.if_else(pc.is_in(cells, _MISSING), None, cells)


def _matches(cells: pa.Array, pattern: str) -> np.ndarray:
    return pc.match_substring_regex(cells, pattern).fill_null(True).to_numpy(zero_copy_only=False)


def _cast(cells: pa.Array) -> np.ndarray:
    return pc.cast(cells, pa.float64()).to_numpy(zero_copy_only=False)
