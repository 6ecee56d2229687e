"""Arguments and options that several commands share."""

from pathlib import Path
from typing import Annotated

import typer

JobArgument = Annotated[Path, typer.Argument(metavar="JOB", help="The job file.", show_default=False)]
RunArgument = Annotated[Path, typer.Argument(metavar="RUN", help="The run folder.", show_default=False)]
SetOption = Annotated[
    list[str] | None, typer.Option("--set", metavar="TABLE.KEY=VALUE", help="Override a job key. May be repeated.")
]
OutOption = Annotated[Path, typer.Option(metavar="RUN", help="The run folder.", show_default=False)]
BrokerOption = Annotated[str | None, typer.Option(metavar="URL", help="mqtt://, mqtts://, ws:// or wss://.")]
CredentialsOption = Annotated[Path | None, typer.Option(metavar="DIR", help="A folder from `edgefl broker`.")]
MaxRateOption = Annotated[float | None, typer.Option(metavar="N", help="Publish at most N messages a second.")]
WorkersOption = Annotated[int | None, typer.Option(metavar="N", help="Worker processes; by default one a core.")]
ClusterOption = Annotated[str | None, typer.Option(metavar="ADDRESS", help="A Dask scheduler to run on.")]
