"""`edgefl join`."""

from pathlib import Path
from typing import Annotated

import typer

import edgefl
from edgefl.cli import options
from edgefl_broker.errors import EdgeflError

app = typer.Typer()


@app.command()
def join(
    context: typer.Context,
    job: Annotated[str, typer.Option(metavar="NAME", help="The name in the job file.", show_default=False)],
    data: Annotated[
        str, typer.Option(metavar="PATH", help="This device's file, folder or mqtt://HOST/TOPIC.", show_default=False)
    ],
    labels: Annotated[
        str | None, typer.Option(metavar="mqtt://HOST/TOPIC", help="Where labels for a topic's readings arrive.")
    ] = None,
    publish: Annotated[
        str | None, typer.Option(metavar="mqtt://HOST/TOPIC", help="Send its alarms, or else its results, there.")
    ] = None,
    share_alarms: Annotated[bool, typer.Option(help="Tell the coordinator of alarms, without readings.")] = True,
    broker: options.Broker = None,
    credentials: options.Credentials = None,
    id: Annotated[str | None, typer.Option(metavar="ID", help="By default the login's name.")] = None,
    state: Annotated[Path | None, typer.Option(metavar="DIR", help="Holds its state and the final model.")] = None,
    stay: Annotated[bool, typer.Option("--stay", help="Wait for the next job, and never give up.")] = False,
    patience: Annotated[float, typer.Option(metavar="SECONDS", min=0, help="Give up after this silence.")] = 600,
    model: Annotated[str | None, typer.Option(metavar="NAME", help="Which of the job's models to train.")] = None,
    memory: Annotated[str | None, typer.Option(metavar="SIZE", help="Stay within this, such as 256MB.")] = None,
    threads: options.Threads = 1,
    provider: options.Provider = None,
    engine: options.Engine = None,
    max_chunk: Annotated[int | None, typer.Option(metavar="BYTES", help="The largest chunk to move.")] = None,
    max_rate: options.MaxRate = None,
    client_id: options.ClientId = None,
    secure_aggregation: Annotated[
        bool, typer.Option("--secure-aggregation", help="Refuse to send an update unmasked.")
    ] = False,
    min_group: Annotated[int, typer.Option(metavar="N", help="The fewest devices that a sum may hold.")] = 3,
    min_summed: Annotated[int, typer.Option(metavar="N", help="The fewest samples that a sum may cover.")] = 10,
    epsilon: Annotated[float | None, typer.Option(help="This device's own privacy budget, over all jobs.")] = None,
    delta: Annotated[float, typer.Option(help="The delta of that budget.")] = 1e-5,
    trust_peers: Annotated[
        bool, typer.Option("--trust-peers", help="Count the noise that other devices add to a masked sum.")
    ] = False,
    ledger: Annotated[Path | None, typer.Option(metavar="FILE", help="Where the spent budget is kept.")] = None,
    overrides: options.DataOverrides = None,
) -> None:
    """Train as one device of a job."""
    from edgefl.commands.join import state_home

    if edgefl.join(**context.params) is None and (state or state_home(job)):
        raise EdgeflError("The job is finished, but this device has no model from it.")
