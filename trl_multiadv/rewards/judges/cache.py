"""The verdicts that a judge has given, so that no question is paid for twice."""

import json
from collections import OrderedDict
from contextlib import suppress
from hashlib import sha256
from pathlib import Path

from ...runs.files import check_version, versioned
from .questions import Question, Verdict
from .replies import Unclear, read_reply

_KEPT_WITHOUT_FILE = 100_000
_LINE_START = b'{"format_version"'
_KIND = "a judge's cache"


class Cache:
    """A file has a JSON line for each verdict, with only a hash of the question. Processes may share it."""

    def __init__(self, judge: str, path: Path | None) -> None:
        self._judge, self._path = judge, path and path.expanduser().absolute()
        self._verdicts = OrderedDict[str, Verdict]()
        self._read, self._is_torn = 0, False
        if self._path:
            try:
                self._path.parent.mkdir(parents=True, exist_ok=True)
                self.refresh()
            except OSError as error:
                raise ValueError(f"The cache {self._path} cannot be written: {error.strerror}.") from error

    def get(self, question: Question) -> Verdict | None:
        """None too for an entry that is no verdict on this question, as after an edit."""
        with suppress(KeyError, Unclear):
            value, reason = self._verdicts[self._key(question)]
            return read_reply({question.form.key: value, "reason": reason}, question)
        return None

    def put(self, question: Question, verdict: Verdict) -> None:
        self._verdicts[key := self._key(question)] = verdict
        if self._path:
            line = json.dumps(versioned({"question": key, "verdict": verdict.value, "reason": verdict.reason}))
            with self._path.open("ab", buffering=0) as file:  # One write, so that lines of two processes do not mix.
                file.write(b"\n" * self._is_torn + line.encode() + b"\n")
            self._is_torn = False
        elif len(self._verdicts) > _KEPT_WITHOUT_FILE:
            self._verdicts.popitem(last=False)

    def refresh(self) -> None:
        """Take in what has been added to the file."""
        if self._path is None:
            return
        with self._path.open("a+b") as file:
            file.seek(self._read)
            for line in file:
                if not self._verdicts and not _LINE_START.startswith(line[: len(_LINE_START)].rstrip()):
                    raise ValueError(f"{self._path} is not {_KIND}. Name another file.")
                self._take(line)
                self._is_torn = not line.endswith(b"\n")
                self._read += 0 if self._is_torn else len(line)

    def _take(self, line: bytes) -> None:
        try:
            entry = json.loads(line)
        except ValueError:
            return  # A run was killed while it wrote this line.
        check_version(entry, self._path, _KIND)
        if not {"question", "verdict", "reason"} <= entry.keys():
            raise ValueError(f"{self._path} is not {_KIND}. Name another file.")
        self._verdicts[entry["question"]] = Verdict(entry["verdict"], entry["reason"])

    def _key(self, question: Question) -> str:
        return sha256(json.dumps([self._judge, question.messages()]).encode()).hexdigest()
