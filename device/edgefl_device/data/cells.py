"""The text of a cell as a number or a class."""

import math
import re
import unicodedata
from collections.abc import Collection, Sequence

from edgefl_broker.errors import EdgeflError
from edgefl_device.data.classes import UNLABELLED, agree_classes, class_key
from edgefl_device.data.names import name_key, quoted, tidy
from edgefl_device.data.samples import LARGEST

UNDECODED = "\ufffd"
NUL = "␀"  # in place of a NUL byte, which csv refuses before Python 3.11
ENCODING_CURE = 'Set data.encoding to the encoding of the file, such as "cp1252" or "utf-16".'
MISSING = ("", "nan", "n/a", "#n/a")
OUTAGES = {"unavailable", "unknown", "offline"}
NO_READING = {*MISSING, *OUTAGES, "na", "null", "none", "inf", "-inf", "-", "?", "-nan", "--", "#div/0!", "#value!"}
NO_READING |= {"infinity", "-infinity", "ovf"}
UNAVAILABLE = math.inf  # the value of a sensor that is known to be out. NaN is a reading that is merely absent
MOST_NAMES = 30_000

_OTHER_MARK = {".": ",", ",": "."}
_MAY_BE_THOUSANDS = re.compile(r"[+-]?[1-9]\d{0,2}[.,]\d{3}")
_ACCOUNTANTS_MINUS = re.compile(r"^\((\d[\d., ]*)\)$|^(\d[\d., ]*)-$")
_PLAIN = re.compile(r"[+-]?\d{1,30}(\.\d*)?(e[+-]?\d+)?")
_STATES = dict.fromkeys(("true", "on", "open", "yes"), "1") | dict.fromkeys(
    ("false", "off", "closed", "close", "no"), "0"
)
_STATES |= {spelt(state): digit for state, digit in _STATES.items() for spelt in (str.upper, str.title)}
_GROUPED = {
    mark: re.compile(rf"[+-]?[1-9]\d{{0,2}}([{other} '’]\d{{3}})+([{mark}]\d*)?") for mark, other in _OTHER_MARK.items()
}


def starts_as_number(cell: str) -> bool:
    return re.match(r"\s*[-+−(]?[.,]?\d", cell) is not None


def is_reading(cell: str) -> bool:
    """A number, or a state such as ON."""
    return starts_as_number(cell) or cell.strip().casefold() in _STATES


class CellError(Exception):
    """What a cell is, in words that follow its place: `is empty`."""

    def __init__(self, fault: str, cure: str = "Fix the cell") -> None:
        super().__init__(fault)
        self.cure = cure


class MissingCodeError(CellError):
    """The cell is one of `data.missing_values`."""


class Numbers:
    """Reads one file's numbers, whose decimal mark is given, or shown by the first cell that leaves no doubt."""

    def __init__(self, decimal: str, delimiter: str, codes: Collection[float | str] = ()) -> None:
        self._given = bool(decimal)
        self._codes = {float(code) for code in codes if _PLAIN.fullmatch(str(code))}
        self._words = {name_key(str(code)) for code in codes if not _PLAIN.fullmatch(str(code))}
        self._usual = "," if delimiter == ";" else "."
        self._doubts: dict[str, str] = {}  # for each mark, the first cell where it could also group thousands
        self._settle(decimal)

    def _settle(self, mark: str) -> None:
        self.mark = mark
        self._other = _OTHER_MARK.get(mark, ",")

    def plain(self, cells: Sequence[str]) -> list[float] | None:
        """A whole row at once, or None if some cell needs `parse`."""
        text = "|".join(cells)
        if self._other in text or "_" in text or (not self.mark and "." in text):
            return None
        try:
            row = list(map(float, text.replace(",", ".").split("|", len(cells) - 1) if self.mark == "," else cells))
        except ValueError:
            digits = [_STATES.get(cell, cell) for cell in cells]
            return None if self._codes or self._words or digits == list(cells) else self.plain(digits)
        return row if math.hypot(*row) <= LARGEST and (not self._codes or self._codes.isdisjoint(row)) else None

    def parse(self, cell: str, place: str) -> float:
        if plain := self.plain((cell,)):
            return plain[0]
        text = _ACCOUNTANTS_MINUS.sub(r"-\1\2", tidy(cell).replace("−", "-"))
        if not text:
            raise CellError("is empty")
        if (word := text.casefold()) in self._words:
            raise MissingCodeError(f"is {quoted(cell)}, one of data.missing_values")
        if word in _STATES:
            return float(_STATES[word])
        marks = re.findall("[.,]", text)
        if self._given or not marks:
            mark = self.mark or self._usual
        else:
            mark = marks[-1] if marks.count(marks[-1]) == 1 else _OTHER_MARK[marks[-1]]
        digits = re.sub(f"[{_OTHER_MARK[mark]} '’]", "", text) if _GROUPED[mark].fullmatch(text) else text
        try:
            number = float(digits.replace("_", "?").replace(_OTHER_MARK[mark], "?").replace(mark, "."))
        except ValueError:
            given = f' with data.decimal = "{mark}"' if self._given and _OTHER_MARK[mark] in marks else ""
            raise CellError(f"is {quoted(cell)}, not a number{given}") from None
        if number in self._codes:
            raise MissingCodeError(f"is {quoted(cell)}, one of data.missing_values")
        if not abs(number) <= LARGEST:
            raise CellError(f"is {quoted(cell)}, not a finite float32")
        if marks and not self._given:
            if _MAY_BE_THOUSANDS.fullmatch(text):
                self._doubts.setdefault(mark, f"{place} is {quoted(cell)}")
            elif not self.mark:
                self._settle(mark)
            elif mark != self.mark:
                raise CellError(f'is {quoted(cell)}, but earlier numbers have "{self.mark}" as their decimal mark')
        return number

    @property
    def in_doubt(self) -> bool:
        """Whether every mark so far could group thousands."""
        return bool(self._doubts) and not self.mark

    def check_doubts(self, *, even_usual: bool = False) -> None:
        """Refuse a file whose other cells never showed that a mark like that of "1,234" is a decimal one."""
        for mark, cell in self._doubts.items():
            if even_usual or mark != (self.mark or self._usual):
                raise EdgeflError(
                    f'{cell}, where "{mark}" could mark decimals or thousands. '
                    f'Set data.decimal = "{mark}" for decimals, or "{_OTHER_MARK[mark]}" for thousands.'
                )


class Names(dict[str, int]):
    """A label or group column: `names[cell]` is a small code, the same for every spelling of one name."""

    def __init__(self, *, required: bool, codes: Collection[float | str] = ()) -> None:
        self.by_code: list[str] = []
        self._required = required
        self._missing = {*MISSING, *(class_key(str(code)) for code in codes)}
        self._code_of_key: dict[str, int] = {}

    def __missing__(self, cell: str) -> int:
        name = re.sub(r"^([+-]?\d+),(\d\d?)$", r"\1.\2", tidy(cell))
        if (key := class_key(name)) in self._missing:
            if self._required:
                raise CellError(f"is {quoted(cell)}, a missing value" if name else "is empty")
            return self.setdefault(cell, UNLABELLED)
        if UNDECODED in name:
            raise UnicodeError
        if any(letter == NUL or unicodedata.category(letter) == "Cc" for letter in name):
            raise CellError(f"is {quoted(cell)}, which holds a control character")
        if len(self) >= MOST_NAMES:
            raise OverflowError
        code = self._code_of_key.setdefault(key, len(self._code_of_key))
        self.by_code[code : code + 1] = agree_classes([name, *self.by_code[code : code + 1]])
        return self.setdefault(cell, code)

    def looks_cut(self, cell: str) -> bool:
        """Whether the cell is a new name that is only the start of a known one."""
        key = class_key(cell.rstrip(UNDECODED + NUL))
        return key not in self._code_of_key and any(known.startswith(key) for known in self._code_of_key)
