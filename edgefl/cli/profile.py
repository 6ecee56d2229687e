"""`edgefl compile` and `edgefl profile`."""

import json
from dataclasses import asdict
from enum import Enum
from pathlib import Path
from typing import Annotated

import typer

from edgefl.cli.options import JobArgument, SetOption
from edgefl_broker.errors import EdgeflError

app = typer.Typer()

ModelOption = Annotated[str | None, typer.Option(metavar="NAME", help="Which of the job's models.")]


class Platform(str, Enum):
    LOCAL = "local"
    CORTEX_M4 = "cortex-m4"


@app.command("compile")
def compile_(
    job: JobArgument,
    out: Annotated[Path, typer.Option(metavar="PROGRAM", help="The file to write.", show_default=False)],
    model: ModelOption = None,
    overrides: SetOption = None,
) -> None:
    """Write the file that a board without torch can profile."""
    from edgefl.studies.profiling import compile_job

    path = compile_job(job, out=out, model=model, overrides=overrides or ())
    typer.echo(f"Wrote {path}. Copy it to the board, and run there: edgefl profile {path.name}")


@app.command()
def profile(
    source: Annotated[
        Path, typer.Argument(metavar="JOB|PROGRAM", help="A job file, or one from `compile`.", show_default=False)
    ],
    samples: Annotated[int | None, typer.Option(metavar="N", min=1, help="Make up this many samples.")] = None,
    data: Annotated[Path | None, typer.Option(metavar="PATH", help="Use this device's file or folder.")] = None,
    memory: Annotated[str | None, typer.Option(metavar="SIZE", help="Say whether it fits in, say, 256MB.")] = None,
    threads: Annotated[int, typer.Option(min=1, help="Threads to train with.")] = 1,
    provider: Annotated[str | None, typer.Option(metavar="NAME", help="An ONNX Runtime provider: cuda.")] = None,
    engine: Annotated[str | None, typer.Option(metavar="auto|native|onnx", help="What trains the model.")] = None,
    sweep: Annotated[bool, typer.Option(help="Also try other batch sizes and threads.")] = True,
    target: Annotated[Platform, typer.Option(help="This machine, or the job's firmware.")] = Platform.LOCAL,
    flash: Annotated[str | None, typer.Option(metavar="SIZE", help="The microcontroller's flash.")] = None,
    model: ModelOption = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON in place of tables.")] = False,
    overrides: SetOption = None,
) -> None:
    """Measure a device's time, memory and bytes, before deploying."""
    if target is Platform.CORTEX_M4:
        if samples or data or provider or engine or threads > 1:
            raise EdgeflError(
                "--samples, --data, --threads, --provider and --engine do not apply to --target cortex-m4."
            )
        _profile_firmware(source, model, memory, flash, overrides or [], as_json)
        return
    if flash:
        raise EdgeflError("--flash goes with --target cortex-m4.")
    from edgefl.studies import profiling
    from edgefl.studies.profiling.display import print_profile

    figures = profiling.profile(
        source,
        model=model,
        samples=samples,
        data=data,
        memory=memory,
        threads=threads,
        provider=provider,
        engine=engine,
        sweep=sweep,
        overrides=overrides or (),
    )
    if as_json:
        typer.echo(json.dumps(figures, indent=2))
    else:
        print_profile(figures)


def _profile_firmware(
    source: Path, model: str | None, ram: str | None, flash: str | None, overrides: list[str], as_json: bool
) -> None:
    from edgefl.studies.profiling import is_job

    if not is_job(source):
        raise EdgeflError("--target cortex-m4 builds the firmware, so it needs the job file rather than a program.")
    from edgefl.job import load_job
    from edgefl.platforms.firmware import measure_firmware

    figures = measure_firmware(load_job(source, overrides), model, ram=ram, flash=flash)
    typer.echo(json.dumps(asdict(figures), indent=2) if as_json else str(figures))
