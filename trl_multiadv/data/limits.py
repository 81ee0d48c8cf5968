"""The limits on the size of data, each checked before the work that it would take is begun."""

import psutil

MOST_COLUMNS = 1000


def check_columns(count: int, subject: str) -> None:
    """Every row has a cell for every column, so rows with names of their own would cost their number squared."""
    if count > MOST_COLUMNS:
        raise ValueError(
            f"{subject} has more than {MOST_COLUMNS:,} different columns. Remove those that no reward reads, or put "
            "them into one column of objects."
        )


def memory() -> int:
    """This machine's, in bytes."""
    return psutil.virtual_memory().total
