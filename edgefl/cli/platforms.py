"""`edgefl compile`, `profile`, `firmware` and `web`."""

import json
from dataclasses import asdict
from enum import Enum
from pathlib import Path
from typing import Annotated

import typer

import edgefl
from edgefl.cli import options
from edgefl_broker.errors import EdgeflError

app = typer.Typer()
web = typer.Typer(name="web", help="The page that makes a phone a device.", no_args_is_help=True)
app.add_typer(web)


class Board(str, Enum):
    LOCAL = "local"
    CORTEX_M0 = "cortex-m0"
    CORTEX_M4 = "cortex-m4"
    CORTEX_M33 = "cortex-m33"
    RV32IMC = "rv32imc"


@app.command("compile")
def compile_(
    job: options.Job,
    out: Annotated[Path, typer.Option(metavar="PROGRAM", help="The file to write.", show_default=False)],
    model: options.Model = None,
    overrides: options.Overrides = None,
) -> None:
    """Write the file that a board without torch can profile."""
    path = edgefl.compile_job(job, out=out, model=model, overrides=overrides or ())
    typer.echo(f"Wrote {path}. Copy it to the board, and run there: edgefl profile {path.name}")


@app.command()
def profile(
    context: typer.Context,
    source: Annotated[
        Path, typer.Argument(metavar="JOB|PROGRAM", help="A job file, or one from `compile`.", show_default=False)
    ],
    samples: Annotated[int | None, typer.Option(metavar="N", min=1, help="Make up this many samples.")] = None,
    data: Annotated[Path | None, typer.Option(metavar="PATH", help="Use this device's file or folder.")] = None,
    memory: Annotated[str | None, typer.Option(metavar="SIZE", help="Say whether it fits in, say, 256MB.")] = None,
    threads: options.Threads = 1,
    provider: options.Provider = None,
    engine: options.Engine = None,
    sweep: Annotated[bool, typer.Option(help="Also try other batch sizes and threads.")] = True,
    target: Annotated[Board, typer.Option(help="This machine, or the job's firmware.")] = Board.LOCAL,
    flash: Annotated[str | None, typer.Option(metavar="SIZE", help="The microcontroller's flash.")] = None,
    model: options.Model = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON in place of tables.")] = False,
    overrides: options.Overrides = None,
) -> None:
    """Measure a device's time, memory and bytes, before deploying."""
    if target is not Board.LOCAL:
        if samples or data or provider or engine or threads > 1:
            raise EdgeflError(
                f"--samples, --data, --threads, --provider and --engine do not apply to --target {target.value}."
            )
        _profile_firmware(source, target.value, model, memory, flash, overrides or [], as_json)
        return
    if flash:
        raise EdgeflError("--flash goes with a microcontroller, such as --target cortex-m4.")
    from edgefl.studies.profiling.display import print_profile

    figures = edgefl.profile(
        **{key: context.params[key] for key in context.params.keys() - {"target", "flash", "as_json"}}
    )
    if as_json:
        typer.echo(json.dumps(figures, indent=2))
    else:
        print_profile(figures)


def _profile_firmware(
    source: Path,
    target: str,
    model: str | None,
    ram: str | None,
    flash: str | None,
    overrides: list[str],
    as_json: bool,
) -> None:
    from edgefl.studies.profiling import is_job

    if not is_job(source):
        raise EdgeflError(f"--target {target} builds the firmware, so it needs the job file rather than a program.")
    from edgefl.job import load_job

    figures = edgefl.measure_firmware(load_job(source, overrides), model, ram=ram, flash=flash, target=target)
    typer.echo(json.dumps(asdict(figures), indent=2) if as_json else str(figures))


@app.command()
def firmware(
    job: options.Job,
    out: Annotated[Path, typer.Option(metavar="DIR", help="The folder to write to.", show_default=False)],
    model: options.Model = None,
    memory: Annotated[str | None, typer.Option(metavar="SIZE", help="The RAM it may use; by default 256KiB.")] = None,
    data: Annotated[Path | None, typer.Option(metavar="PATH", help="Samples for the example ports.")] = None,
    device: Annotated[str | None, typer.Option("--id", metavar="ID", help="The board that holds them.")] = None,
    overrides: options.Overrides = None,
) -> None:
    """Write a C library with which a microcontroller trains in this job."""
    edgefl.write_firmware(job, out=out, model=model, ram=memory, data=data, id=device, overrides=overrides or ())


@web.command()
def fetch() -> None:
    """Fetch the page's libraries with npm, check them, and build it. `serve --page` needs this once."""
    typer.echo(f"The page is in {edgefl.fetch_page()}. Serve it with: edgefl serve JOB --out RUN --page 8080")
