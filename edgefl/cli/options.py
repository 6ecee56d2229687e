"""Arguments and options that several commands share."""

from pathlib import Path
from typing import Annotated

import typer

Job = Annotated[Path, typer.Argument(metavar="JOB", help="The job file.", show_default=False)]
Run = Annotated[Path, typer.Argument(metavar="RUN", help="The run folder.", show_default=False)]
Overrides = Annotated[
    list[str] | None, typer.Option("--set", metavar="TABLE.KEY=VALUE", help="Override a job key. May be repeated.")
]
Out = Annotated[Path, typer.Option(metavar="RUN", help="The run folder.", show_default=False)]
Broker = Annotated[str | None, typer.Option(metavar="URL", help="mqtt://, mqtts://, ws:// or wss://.")]
Credentials = Annotated[Path | None, typer.Option(metavar="DIR", help="A folder from `edgefl broker`.")]
MaxRate = Annotated[float | None, typer.Option(metavar="N", help="Publish at most N messages a second.")]
Workers = Annotated[int | None, typer.Option(metavar="N", help="Devices that work at once; by default one a core.")]
Cluster = Annotated[str | None, typer.Option(metavar="ADDRESS", help="A Dask scheduler to run on.")]
Model = Annotated[str | None, typer.Option(metavar="NAME", help="Which of the job's models.")]
Threads = Annotated[int, typer.Option(min=1, help="Threads to train with.")]
Provider = Annotated[str | None, typer.Option(metavar="NAME", help="An ONNX Runtime provider: cuda.")]
Engine = Annotated[str | None, typer.Option(metavar="auto|native|onnx", help="What trains the model.")]
ClientId = Annotated[str | None, typer.Option(metavar="ID", help="The MQTT client id, if the broker wants one.")]
DataOverrides = Annotated[
    list[str] | None, typer.Option("--set", metavar="data.KEY=VALUE", help="Read the data otherwise. May be repeated.")
]
