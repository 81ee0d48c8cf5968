"""One self-contained HTML page that explains a run."""

from .page import write_report

__all__ = ["write_report"]
