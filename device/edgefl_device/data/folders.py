"""Which of a folder's files hold a job's data."""

import re
from collections.abc import Iterable, Iterator
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Literal

from edgefl_broker.protocol.notes import Code
from edgefl_device.data.bounds import is_private, leads_out
from edgefl_device.data.faults import note
from edgefl_device.data.names import listed, natural_order
from edgefl_device.data.settings import ReaderSettings
from edgefl_device.data.steps.cutting import Part

Format = Literal["table", "arrays", "image", "recording", "foreign", "unknown"]

_TABLES = {".csv", ".tsv", ".jsonl", ".ndjson"}
_PARTS = {*_TABLES, ".npz", ".gz", ".txt", ".dat"}
_IMAGES = {".png", ".jpg", ".jpeg", ".bmp", ".gif", ".tif", ".tiff", ".webp", ".pgm", ".ppm"}
_FOREIGN = {".xlsx", ".xls", ".ods", ".parquet", ".npy", ".pt", ".pkl", ".h5", ".zip", ".tar", ".xz", ".bz2"}
_FOREIGN |= {".mp3", ".flac", ".ogg", ".m4a", ".cbor", ".mat", ".pdf"}
_SYSTEM_FILES = {"thumbs.db", "desktop.ini", "__macosx", "lost+found"}
_PAPERS = re.compile(r"(readme|licen[cs]e|copying|changelog|info\.labels)(\..*)?", re.IGNORECASE)
_BACKUPS = (".bak", ".old", ".orig", ".tmp", ".part", "~")


def format_of(path: Path) -> Format:
    """By its suffix, and for JSON by its first line."""
    suffix = path.suffix.lower()
    if suffix == ".gz":
        inner = Path(path.stem).suffix.lower()
        foreign = inner in _FOREIGN | _IMAGES | {".npz", ".wav"}
        return "table" if inner in _TABLES else "foreign" if foreign else "unknown"
    if suffix == ".json":
        return "unknown" if _has_json_lines(path) else "recording"
    known: dict[str, Format] = {".npz": "arrays", ".wav": "recording"}
    other: Format = "image" if suffix in _IMAGES else "foreign" if suffix in _FOREIGN else "unknown"
    return "table" if suffix in _TABLES else known.get(suffix, other)


def _has_json_lines(path: Path) -> bool:
    with path.open(encoding="utf-8-sig", errors="replace") as file:
        lines = [line.strip() for line in file.read(1 << 16).splitlines() if line.strip()][:2]
    return all(line[:1] + line[-1:] == "{}" for line in lines) and '"sensors"' not in "".join(lines[:1])


def data_files(folder: Path, settings: ReaderSettings, *, part: Part = "train", labelled: bool = True) -> list[Path]:
    """In order of name, all of one kind: pictures, recordings, or tables and arrays."""
    files = [file for file in all_files(folder) if not _is_labels(file, settings) and not is_private(file, folder)]
    if linked := [file for file in files if leads_out(file, folder) and format_of(file) == "unknown"]:
        files = [file for file in files if file not in linked]  # only a job's keys would make data of them
        note(Code.FILES_LEFT_OUT, f"{folder}: left out {len(linked):,} linked files of no known format.", len(linked))
    if settings.files:
        chosen = [file for file in files if matches(file, folder, settings.files)]
    else:
        formats = {file: format_of(file) for file in files}
        loose = labelled and settings.traits.has_classes and "{label}" not in settings.file_names
        images = [file for file in files if formats[file] == "image" and not (loose and file.parent == folder)]
        recordings = [file for file in files if formats[file] == "recording"]
        if sounds := [file for file in recordings if file.suffix.lower() == ".wav"]:
            recordings = sounds if 2 * len(sounds) > len(recordings) else recordings
        tables = tables_among(files, settings, labelled=labelled)
        if len(recordings) > len(tables) and not any(_fits(file, settings, labelled) for file in tables):
            tables = []  # they only describe the recordings
        known = sum(formats[file] != "unknown" for file in tables)
        chosen = images if len(images) > max(known, len(recordings)) else tables or recordings
        report_strays(folder, files, chosen)
    if settings.test_files and (labelled or part == "test"):
        return [file for file in chosen if matches(file, folder, settings.test_files) == (part == "test")]
    return chosen


def tables_among(files: list[Path], settings: ReaderSettings, *, labelled: bool) -> list[Path]:
    """Tables and arrays. Beside CSV, TSV or .npz files, any other counts only if it begins as a table of this job."""
    formats = {file: format_of(file) for file in files}
    sure = {file for file in files if file.suffix.lower() in (".csv", ".tsv", ".npz")}
    sure = sure or {file for file in files if formats[file] == "table"}
    maybe = {file for file in files if formats[file] in ("table", "unknown") and _may_be_data(file)}
    return [file for file in files if file in sure or (file in maybe and _fits(file, settings, labelled))]


def _may_be_data(path: Path) -> bool:
    return not _PAPERS.fullmatch(path.name) and not path.name.lower().endswith(_BACKUPS) and path.is_file()


def _fits(path: Path, settings: ReaderSettings, labelled: bool) -> bool:
    if format_of(path) == "arrays":
        return True
    from edgefl_device.data.stream import holds_table  # a device imports only what its own format needs

    return holds_table(path, settings, labelled=labelled)


def _is_labels(path: Path, settings: ReaderSettings) -> bool:
    return bool(settings.labels) and path.name == Path(settings.labels).name


def matches(path: Path, folder: Path, pattern: str) -> bool:
    """A pattern without a slash is for the name alone; one with a slash is for the path within the folder."""
    name = path.relative_to(folder).as_posix() if "/" in pattern else path.name
    return fnmatchcase(name.casefold(), pattern.casefold())


def entries_of(folder: Path) -> list[Path]:
    """What a person would see in the folder, in order."""
    visible = [
        e for e in folder.iterdir() if not e.name.startswith((".", "~$")) and e.name.lower() not in _SYSTEM_FILES
    ]
    return sorted(visible, key=lambda entry: natural_order(entry.name))


def all_files(folder: Path, above: tuple[Path, ...] = ()) -> Iterator[Path]:
    above = (*above, folder.resolve())
    for entry in entries_of(folder):
        if not entry.is_dir():
            yield entry
        elif entry.resolve() not in above:  # a link back up would never end
            yield from all_files(entry, above)


def stem_of(path: Path) -> str:
    return Path(path.stem).stem if path.suffix.lower() == ".gz" else path.stem


def train_and_test(folder: Path) -> dict[str, Path]:
    """Edge Impulse calls them "training" and "testing"."""
    entries = [entry for entry in entries_of(folder) if entry.is_dir() or entry.suffix.lower() in _PARTS]
    named = {stem_of(entry).casefold(): entry for entry in sorted(entries, key=lambda e: e.suffix.lower() in _TABLES)}
    if "train" in named and "test" in named:
        return {"train": named["train"], "test": named["test"]}
    exported = all(name in named and named[name].is_dir() for name in ("training", "testing"))
    if exported and any(format_of(file) == "recording" for file in all_files(named["training"])):
        return {"train": named["training"], "test": named["testing"]}
    return {}


def chosen_part(path: Path, part: Part) -> Path:
    if not path.is_dir() or not (parts := train_and_test(path)):
        return path
    report_strays(path, entries_of(path), parts.values())
    return parts[part]


def report_strays(folder: Path, found: Iterable[Path], used: Iterable[Path]) -> None:
    if unread := sorted(path for path in set(found) - set(used) if not _PAPERS.fullmatch(path.name)):
        words = f"{folder}: not read: {listed([str(path.relative_to(folder)) for path in unread], limit=5)}."
        note(Code.FILES_LEFT_OUT, words, len(unread))
