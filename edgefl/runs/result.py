"""What a finished run hands back."""

from collections.abc import Mapping
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any

from rich.filesize import decimal
from typing_extensions import Self

from edgefl.support.plaintext import counted


@dataclass(frozen=True, kw_only=True)
class Result:
    """The run folder, and the headline figures of its summary.json."""

    folder: Path
    accuracy: float | None
    accuracy_kind: str  # "global" or "personal"
    accuracy_source: str | None  # "test set" or "validation parts"
    rounds: int
    bytes_up: int
    bytes_down: int
    seconds: float

    @classmethod
    def _of(cls, folder: Path, summary: Mapping[str, Any]) -> Self:
        return cls(folder=folder, **{key.name: summary[key.name] for key in fields(cls) if key.name != "folder"})

    def __str__(self) -> str:
        rounds = counted(self.rounds, "round")
        score = f"Finished {rounds}; no data was held out, so accuracy is unknown."
        if self.accuracy is not None:
            kind = "Personal accuracy" if self.accuracy_kind == "personal" else "Accuracy"
            score = f"{kind} {self.accuracy:.1%} on the {self.accuracy_source} after {rounds}."
        models = [path for path in (self.folder / "model.onnx", self.folder / "models") if path.exists()]
        return (
            f"{score}\nMoved {decimal(self.bytes_up)} up and {decimal(self.bytes_down)} down.\n"
            f"Model:  {models[0] if models else 'on each device, in its state folder'}\n"
            f"Report: {self.folder / 'report.html'}"
        )
