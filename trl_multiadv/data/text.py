"""Read a text file in the encodings that editors and spreadsheets save."""

import gzip
import io
import json
import zlib
from pathlib import Path

from trl_multiadv.data.limits import memory

_COPIES = 4  # Bytes, text and cells: reading a file takes at least this many times its size.
_WORKBOOKS = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")


def read_text(path: Path) -> str:
    """The file's text, without a byte-order mark and with every line ending in a newline alone."""
    data = _read_bytes(path)
    if data.startswith(_WORKBOOKS):
        raise ValueError(f"{path} is a workbook or an archive, not text. Save the table as CSV (UTF-8).")
    try:
        text = data.decode(json.detect_encoding(data))
    except UnicodeDecodeError as error:
        # Legacy encodings cannot be told apart, and a wrong guess would train on garbled text.
        line = error.object.count(b"\n", 0, error.start) + 1
        problem = f"byte {error.object[error.start]:#04x} is not valid {error.encoding.upper()}"
        raise ValueError(f"{path}, line {line}: {problem}. Save the file with the UTF-8 encoding.") from None
    if "\0" in text:
        line = text.count("\n", 0, text.index("\0")) + 1
        raise ValueError(f"{path}, line {line}: there is a NUL byte. Remove it, or save the file as UTF-8 text.")
    text = text.replace("\r\r\n", "\n").replace("\r\n", "\n").replace("\r", "\n").rstrip("\x1a")
    if not text or text.isspace():
        raise ValueError(f"{path} is empty.")
    return text


def _read_bytes(path: Path) -> bytes:
    limit = memory() // _COPIES
    if path.stat().st_size <= limit:
        data = path.read_bytes()
        if not data.startswith(b"\x1f\x8b"):
            return data
        try:
            with gzip.open(io.BytesIO(data)) as packed:
                fits = packed.seek(limit + 1) <= limit  # This unpacks without keeping anything.
            if fits:
                return gzip.decompress(data)
        except (EOFError, OSError, zlib.error) as error:
            raise ValueError(f"{path} is a damaged gzip file: {error}") from error
    raise ValueError(
        f"{path} holds more than {limit / 2**30:.1f} GiB of text, 1/{_COPIES} of this machine's memory, and would be "
        "read whole. Use a part of it. A dataset can also be a folder from save_to_disk, and a dump JSON lines."
    )
