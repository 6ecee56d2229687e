"""Bytes as lines of text."""

import codecs
import io
import re
from collections.abc import Iterable, Iterator
from itertools import chain
from pathlib import Path

from edgefl_broker.errors import EdgeflError
from edgefl_device.data.cells import ENCODING_CURE, NUL
from edgefl_device.data.sources.base import Message

LONGEST_LINE = 1_000_000
TOO_LONG = "(a line that is too long)\n"
DAMAGED = NUL * 2  # in place of a line that holds a run of NUL bytes, as a power cut leaves


def text_of(data: bytes, decoder: codecs.IncrementalDecoder, *, final: bool = True) -> str:
    """Undecodable bytes are refused in the cells that hold them, where the row and column are known."""
    return decoder.decode(data, final).replace("\ufeff", "")


def decoder_of(encoding: str) -> codecs.IncrementalDecoder:
    return codecs.getincrementaldecoder(encoding)("replace")


class Lines:
    """The pieces of one text. With `lone`, a first line counts even if the text ends before the line does."""

    def __init__(self, path: Path, encoding: str, *, lone: bool = True) -> None:
        self.next_line = 1
        self.format = ""  # of a file that has no lines of its own
        self.unfinished = False  # the last line that was given has no line end, and is given again if it grows
        self.began_with_nuls = False
        self.path, self._encoding, self._lone = path, encoding, lone
        self._decoder, self._rest, self._after_return = decoder_of(encoding), "", False
        self._skipping = False  # the rest of a line that is too long

    def of(self, pieces: Iterable[Message]) -> Iterator[str]:
        """Take them all."""
        return chain.from_iterable(map(self._split, pieces))

    def _decoded(self, piece: Message) -> str:
        try:
            state, text = self._decoder.getstate(), text_of(piece.data, self._decoder, final=not piece.data)
        except UnicodeError as error:
            raise self._other_encoding() from error
        if not piece.data:
            self._decoder.setstate(state)
        return text

    def _split(self, piece: Message) -> list[str]:
        text = self._decoded(piece)
        if not piece.data:
            last = TOO_LONG if self._skipping else self._rest + text
            self.unfinished = bool(last.strip()) and (self._lone or self.next_line > 1)
            return self._cleaned([last] * self.unfinished)
        if text:
            text, self._after_return = text.removeprefix("\n" * self._after_return), text.endswith("\r")
        if damaged := "\0" in (text := self._rest + text):
            text = re.sub("\0{3,}", "\0\0", text)
        lines = io.StringIO(text, newline="").readlines()
        self._rest, self.unfinished = lines.pop() if lines and not text.endswith(("\n", "\r")) else "", False
        if lines and self._skipping:
            lines[0], self._skipping = TOO_LONG, False
        if len(self._rest) > LONGEST_LINE:
            if self.next_line == 1:
                raise EdgeflError(f"{self.path} is no table: it has a line of over {LONGEST_LINE:,} characters.")
            self._rest, self._skipping = "", True
        lines = self._cleaned(lines) if damaged else lines
        self.next_line += len(lines)
        return lines

    def _cleaned(self, lines: list[str]) -> list[str]:
        if lines and self.next_line == 1:  # a logger leaves a hole when its file is truncated
            self.began_with_nuls, lines[0] = lines[0].startswith("\0"), lines[0].lstrip("\0")
            if "\0" in lines[0]:
                raise self._other_encoding()
        return [DAMAGED + "\n" if "\0\0" in line else line.replace("\0", NUL) for line in lines]

    def _other_encoding(self) -> EdgeflError:
        return EdgeflError(f"{self.path} is not {self._encoding} text. {ENCODING_CURE}")
