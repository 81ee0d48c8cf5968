"""One byte each: a checker's exit status, and what the supervisor reports. No accident exits with these."""

READY, PASSED, FAILED, ERROR, TIMEOUT, SKIPPED = b"RPFETS"
PASSED_WITH_ERROR = ord("W")  # The output is right, and the row's runner overlooks how the program ended.
CONSTANT = ord("C")  # After the last verdict: the program gave all tests one answer, and some wanted another.

# How a program that reads standard input ended, if not cleanly.
THREAD_RAISED, EXITED_WITH_ERROR = b"HX"
