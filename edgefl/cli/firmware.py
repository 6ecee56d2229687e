"""`edgefl firmware`."""

from pathlib import Path
from typing import Annotated

import typer

from edgefl.cli.options import JobArgument, SetOption

app = typer.Typer()


@app.command()
def firmware(
    job: JobArgument,
    out: Annotated[Path, typer.Option(metavar="DIR", help="The folder to write to.", show_default=False)],
    model: Annotated[str | None, typer.Option(metavar="NAME", help="Which of the job's models.")] = None,
    memory: Annotated[str | None, typer.Option(metavar="SIZE", help="The RAM it may use; by default 256KiB.")] = None,
    data: Annotated[Path | None, typer.Option(metavar="PATH", help="Samples for the example ports.")] = None,
    device: Annotated[str | None, typer.Option("--id", metavar="ID", help="The board that holds them.")] = None,
    overrides: SetOption = None,
) -> None:
    """Write a C library with which a microcontroller trains in this job."""
    from edgefl.platforms.firmware import write_firmware

    write_firmware(job, out=out, model=model, ram=memory, data=data, id=device, overrides=overrides or ())
