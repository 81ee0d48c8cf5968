"""TRL takes any `image` column for pictures, and any list from a tool for blocks of text and pictures."""

from collections.abc import Callable, Mapping

from ..rollout import Inputs
from .adapter import TextView

IMAGE_COLUMNS = ("image", "images")


class _WithoutImages(dict[str, object]):
    """Denies having the columns when TRL asks. Rewards and environments still get them."""

    def __contains__(self, key: object) -> bool:
        return key not in IMAGE_COLUMNS and super().__contains__(key)


def with_usable_images(trl: TextView, rows: Inputs, warn: Callable[[str], None]) -> Inputs:
    """The rows, with their image columns hidden unless the model has a picture to see in them."""
    columns = [name for name in IMAGE_COLUMNS if name in rows[0]]
    filled = [name for name in columns if any(_is_filled(row.get(name)) for row in rows)]
    if not columns or (filled and trl.reads_images):
        return rows
    if filled:
        warn(f"The model reads only text, so it is not shown the column {filled[0]!r}. Rewards still get it.")
    return [_WithoutImages(row) for row in rows]


def readable_result(trl: TextView, message: Mapping[str, object]) -> Mapping[str, object]:
    """A tool's message, with a list as text. Many templates would write nothing for it."""
    if not isinstance(result := message["content"], list):
        return message
    kinds = {part["type"] if _is_block(part) else None for part in result}
    if not kinds or None in kinds:
        return {**message, "content": str(result)}  # As TRL writes any other value.
    if trl.reads_images:
        return message
    if "image" in kinds:
        raise ValueError(f"The tool {message['name']!r} returned a list with an image, but the model reads only text.")
    return {**message, "content": "\n".join(str(part["text"]) for part in result)}


def _is_filled(cell: object) -> bool:
    return bool(cell) if isinstance(cell, list | str) else cell is not None


def _is_block(part: object) -> bool:
    return isinstance(part, dict) and part.get("type") in ("text", "image") and part["type"] in part
