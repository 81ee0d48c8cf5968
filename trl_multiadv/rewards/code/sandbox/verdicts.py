"""One byte each: a checker's exit status, and what the supervisor reports. No accident exits with these."""

READY, PASSED, FAILED, ERROR, TIMEOUT, SKIPPED = b"RPFETS"
