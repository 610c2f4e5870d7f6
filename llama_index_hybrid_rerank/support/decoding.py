"""Text on its way in from a file, and on its way out to a screen."""

import json
import re

# Controls (so no escape sequence), overrides of the text's direction, and broken surrogates.
_UNPRINTABLE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def decode(data: bytes) -> str:
    """Decode UTF-8, UTF-16 or Windows-1252, or raise `UnicodeDecodeError`.

    Statistical detectors take short Portuguese files for Chinese in UTF-16, so none is used.
    """
    encoding = json.detect_encoding(data)
    if not encoding.startswith("utf-8"):
        return data.decode(encoding)
    return "".join(map(_decode_line, data.splitlines(keepends=True))).removeprefix("\ufeff")


def _decode_line(line: bytes) -> str:
    # By line, because lines appended in another editor may be in the other encoding.
    try:
        return line.decode("utf-8")
    except UnicodeDecodeError:
        return line.decode("cp1252")


def printable(text: str) -> str:
    """The text with a space for each character that could steer a terminal. Offsets hold."""
    return _UNPRINTABLE.sub(" ", text)


def printable_line(text: str) -> str:
    """`printable`, on one line and with single spaces."""
    return " ".join(printable(text).split())
