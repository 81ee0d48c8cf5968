"""Printing shared by the commands. Names and text come from users' data, so none of it is read as markup."""

import json
import math
import re
import sys
from collections.abc import Iterable, Sequence

from ..printable import printable

_FIGURE = re.compile(r"[-+−]?\d.*|[-–]?|n/a")


def print_json(value: object) -> None:
    """Print strict, ASCII-only JSON, with null for a number that is not finite."""
    print(json.dumps(json.loads(json.dumps(value), parse_constant=lambda _: None), indent=2))


def print_table(title: str, headers: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Print a table. Floats get three decimals, None and NaN a dash, and columns of figures align right."""
    from rich import box
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    cells = [[_cell(value) for value in row] for row in rows]
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for index, header in enumerate(headers):
        figures = index > 0 and all(_FIGURE.fullmatch(row[index]) for row in cells)
        table.add_column(Text(printable(header)), justify="right" if figures else "left", overflow="fold")
    for row in cells:
        table.add_row(*map(Text, row))
    # A file or a pipe has no width to fit.
    console = Console(width=None if sys.stdout.isatty() else 10_000)
    console.print(Text(f"\n{printable(title)}", style="bold"))
    console.print(table)


def _cell(value: object) -> str:
    if value is None or (isinstance(value, float) and math.isnan(value)):
        return "-"
    return f"{value:.3f}" if isinstance(value, float) else printable(value)
