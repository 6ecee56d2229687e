"""Makes the pages that follow from the code: `python docs/make.py`. The picture needs Chromium on the PATH."""

import os
import subprocess
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import typer
from PIL import Image

import edgefl
from edgefl.cli import app

DOCS = Path(__file__).parent
_QUIET = "--disable-gpu --disable-quic --no-first-run --disable-background-networking --disable-component-update"


def commands_page() -> str:
    intro = "# Commands\n\nMade from the code by `docs/make.py`. `edgefl COMMAND --help` says the same.\n"
    return "\n".join([intro, *_sections("edgefl", typer.main.get_command(app))])


def _sections(name: str, command: Any) -> Iterator[str]:
    if hasattr(command, "commands"):
        for own, child in command.commands.items():
            yield from _sections(f"{name} {own}", child)
        return
    arguments = [one for one in command.params if one.param_type_name == "argument"]
    usage = " ".join([name, *(one.metavar or one.name.upper() for one in arguments)])
    rows = [_row(one) for one in command.params if one not in arguments or one.help]
    table = "\n\n| | Default | Meaning |\n|---|---|---|\n" + "\n".join(rows) if rows else ""
    yield f"## {name}\n\n`{usage}`\n\n{' '.join(command.help.split())}{table}\n"


def _row(one: Any) -> str:
    if one.param_type_name == "argument":
        name, default = one.metavar, ""
    else:
        value = "" if one.is_flag else one.metavar or "|".join(getattr(one.type, "choices", ())) or "N"
        name = f"{', '.join(one.opts + one.secondary_opts)} {value}".strip()
        shown = getattr(one.default, "value", one.default)
        default = "required" if one.required else "" if shown is None or one.is_flag else str(shown)
    return "| " + " | ".join(cell.replace("|", "\\|") for cell in (f"`{name}`", default, one.help or "")) + " |"


def report_picture(path: Path) -> None:
    """The top of the report on the job that `edgefl init` writes."""
    with tempfile.TemporaryDirectory() as folder:
        run = edgefl.simulate(edgefl.init(folder), out=Path(folder, "run"), overrides=["name=digits"]).folder
        root = ["--no-sandbox"] if os.geteuid() == 0 else []
        options = [f"--user-data-dir={folder}/profile", f"--screenshot={folder}/page.png", "--window-size=1280,1200"]
        command = ["chromium", "--headless", "--hide-scrollbars", *_QUIET.split(), *root, *options]
        subprocess.run([*command, (run / "report.html").as_uri()], check=True, capture_output=True)
        Image.open(f"{folder}/page.png").convert("RGB").crop((0, 0, 1280, 1045)).quantize(48).save(path, optimize=True)


if __name__ == "__main__":
    (DOCS / "reference/commands.md").write_text(commands_page())
    report_picture(DOCS / "report.png")
