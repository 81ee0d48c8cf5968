"""What a run writes for people to read. None of it is worth losing the trained model for."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from ...analysis.report import write_report
from ...runs.completions import completions_file
from .processes import is_main_process
from .progress import say


@contextmanager
def dispensable(what: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        say(f"warning: {what} could not be written: {type(error).__name__}: {error}")


def carry_over_completions(checkpoint: Path, folder: Path) -> None:
    """A run that resumes in another folder keeps its `before` figures, and so needs their completions."""
    source, copy = completions_file(checkpoint.resolve().parent, "before"), completions_file(folder, "before")
    if source.is_file() and not copy.exists():
        with dispensable(str(copy)):
            shutil.copyfile(source, copy)


def try_report(folder: Path) -> None:
    if is_main_process():
        with dispensable("the report"):
            write_report(folder)
