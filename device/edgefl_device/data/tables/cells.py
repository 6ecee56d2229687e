"""The text of a cell as a number, a time or a class."""

import math
import re
import unicodedata
from collections.abc import Callable, Sequence
from datetime import UTC, date, datetime, time

import numpy as np
from numpy.typing import NDArray

from edgefl_broker.errors import EdgeflError
from edgefl_device.data.arrays import LARGEST
from edgefl_device.data.classes import UNLABELLED, agree_classes, class_key, recode
from edgefl_device.data.names import quoted, tidy

UNDECODED = "\ufffd"
ENCODING_CURE = 'Set data.encoding to the encoding of the file, such as "cp1252" or "utf-16".'
MISSING = ("", "nan", "n/a", "#n/a")
MOST_NAMES = 30_000

_EPOCH = datetime(1970, 1, 1)
_OTHER_MARK = {".": ",", ",": "."}
_MAY_BE_THOUSANDS = re.compile(r"[+-]?[1-9]\d{0,2}[.,]\d{3}")
_GROUPED = {
    mark: re.compile(rf"[+-]?[1-9]\d{{0,2}}([{other} '’]\d{{3}})+([{mark}]\d*)?") for mark, other in _OTHER_MARK.items()
}


def starts_as_number(cell: str) -> bool:
    return re.match(r"\s*[-+−(]?[.,]?\d", cell) is not None


class CellError(Exception):
    """What a cell is, in words that follow its place: `is empty`."""

    def __init__(self, fault: str, cure: str = "Fix the cell") -> None:
        super().__init__(fault)
        self.cure = cure


class Numbers:
    """Reads one file's numbers, whose decimal mark is given, or shown by the first cell that leaves no doubt."""

    def __init__(self, decimal: str, delimiter: str) -> None:
        self._given = bool(decimal)
        self._usual = "," if delimiter == ";" else "."
        self._doubts: dict[str, str] = {}  # for each mark, the first cell where it could also group thousands
        self._settle(decimal)

    def _settle(self, mark: str) -> None:
        self._mark = mark
        self._unusual = re.compile(f"[{_OTHER_MARK.get(mark, '.,')}_]").search

    def plain(self, cells: Sequence[str]) -> list[float] | None:
        """A whole row at once, or None if some cell needs `parse`."""
        if self._unusual("".join(cells)):
            return None
        try:
            row = [float(cell.replace(",", ".")) for cell in cells] if self._mark == "," else list(map(float, cells))
        except ValueError:
            return None
        return row if math.hypot(*row) <= LARGEST else None

    def parse(self, cell: str, place: str) -> float:
        text = tidy(cell).replace("−", "-")
        if not text:
            raise CellError("is empty")
        marks = re.findall("[.,]", text)
        if self._given or not marks:
            mark = self._mark or self._usual
        else:
            mark = marks[-1] if marks.count(marks[-1]) == 1 else _OTHER_MARK[marks[-1]]
        digits = re.sub(f"[{_OTHER_MARK[mark]} '’]", "", text) if _GROUPED[mark].fullmatch(text) else text
        try:
            number = float(digits.replace("_", "?").replace(_OTHER_MARK[mark], "?").replace(mark, "."))
        except ValueError:
            given = f' with data.decimal = "{mark}"' if self._given and _OTHER_MARK[mark] in marks else ""
            raise CellError(f"is {quoted(cell)}, not a number{given}") from None
        if not abs(number) <= LARGEST:
            raise CellError(f"is {quoted(cell)}, not a finite float32")
        if marks and not self._given:
            if _MAY_BE_THOUSANDS.fullmatch(text):
                self._doubts.setdefault(mark, f"{place} is {quoted(cell)}")
            elif not self._mark:
                self._settle(mark)
            elif mark != self._mark:
                raise CellError(f'is {quoted(cell)}, but earlier numbers have "{self._mark}" as their decimal mark')
        return number

    def check_doubts(self) -> None:
        """Refuse a file whose other cells never showed that a mark like that of "1,234" is a decimal one."""
        for mark, cell in self._doubts.items():
            if mark != (self._mark or self._usual):
                raise EdgeflError(
                    f'{cell}, where "{mark}" could mark decimals or thousands. '
                    f'Set data.decimal = "{mark}" for decimals, or "{_OTHER_MARK[mark]}" for thousands.'
                )


class Times:
    """Reads a time column, in the form of its first cell: numbers in their own unit, anything else in seconds."""

    def __init__(self, time_format: str, numbers: Numbers) -> None:
        self._format = time_format
        self._numbers = numbers
        self._forms: list[Callable[[str], float]] = [self._number, _iso_date, _time_of_day]
        if time_format:
            self._forms = [lambda cell: _seconds(datetime.strptime(cell.strip(), time_format))]

    def parse(self, cell: str) -> float:
        for form in self._forms:
            try:
                moment = form(cell)
            except (ValueError, CellError, re.error):
                continue
            self._forms = [form]
            return moment
        if not cell.strip():
            raise CellError("is empty")
        if self._format:
            raise CellError(f"is {quoted(cell)}, which does not fit data.time_format = {quoted(self._format)}")
        if len(self._forms) == 1:
            raise CellError(f"is {quoted(cell)}, not a time like those above it")
        raise CellError(
            f"is {quoted(cell)}, neither a number nor an ISO date",
            'Give its form in data.time_format, such as "%d/%m/%Y %H:%M:%S"',
        )

    def _number(self, cell: str) -> float:
        plain = self._numbers.plain((cell,))
        return plain[0] if plain else self._numbers.parse(cell, "")


def _iso_date(cell: str) -> float:
    return _seconds(datetime.fromisoformat(cell.strip().replace("/", "-")))


def _time_of_day(cell: str) -> float:
    return _seconds(datetime.combine(date(2000, 1, 1), time.fromisoformat(cell.strip())))


def _seconds(moment: datetime) -> float:
    """Without a zone, the clock as written: this machine's zone must not matter."""
    return (moment - (_EPOCH.replace(tzinfo=UTC) if moment.tzinfo else _EPOCH)).total_seconds()


class Names(dict[str, int]):
    """A label or group column: `names[cell]` is a small code, the same for every spelling of one name."""

    def __init__(self, *, required: bool) -> None:
        self._required = required
        self._spellings: list[str] = []
        self._code_of_key: dict[str, int] = {}

    def __missing__(self, cell: str) -> int:
        name = re.sub(r"^([+-]?\d+),(\d\d?)$", r"\1.\2", tidy(cell))
        if name.casefold() in MISSING:
            if self._required:
                raise CellError(f"is {quoted(cell)}, a missing value" if name else "is empty")
            return self.setdefault(cell, UNLABELLED)
        if UNDECODED in name:
            raise UnicodeError
        if any(unicodedata.category(letter) == "Cc" for letter in name):
            raise CellError(f"is {quoted(cell)}, which holds a control character")
        if len(self) >= MOST_NAMES:
            raise OverflowError
        self._spellings.append(name)
        return self.setdefault(cell, self._code_of_key.setdefault(class_key(name), len(self._code_of_key)))

    def looks_cut(self, cell: str) -> bool:
        """Whether the cell is a new name that is only the start of a known one."""
        key = class_key(cell.rstrip(UNDECODED + "\0"))
        return key not in self._code_of_key and any(known.startswith(key) for known in self._code_of_key)

    def resolve(self, codes: NDArray[np.int16]) -> tuple[NDArray[np.intp], tuple[str, ...]]:
        """The codes as positions in a sorted list of the names that they use, and that list."""
        keys = list(self._code_of_key)
        used = np.zeros(len(keys) + 1, dtype=bool)
        used[codes] = True
        names = agree_classes(name for name in self._spellings if used[self._code_of_key[class_key(name)]])
        return recode(codes, keys, names), names
