"""`edgefl join`."""

from pathlib import Path
from typing import Annotated

import typer

import edgefl
from edgefl.cli.options import BrokerOption, CredentialsOption, MaxRateOption
from edgefl_broker.errors import EdgeflError

app = typer.Typer()


@app.command()
def join(
    job: Annotated[str, typer.Option(metavar="NAME", help="The name in the job file.", show_default=False)],
    data: Annotated[
        str, typer.Option(metavar="PATH", help="This device's file, folder or mqtt://HOST/TOPIC.", show_default=False)
    ],
    labels: Annotated[
        str | None, typer.Option(metavar="mqtt://HOST/TOPIC", help="Where labels for a topic's readings arrive.")
    ] = None,
    broker: BrokerOption = None,
    credentials: CredentialsOption = None,
    device: Annotated[str | None, typer.Option("--id", metavar="ID", help="By default the login's name.")] = None,
    state: Annotated[Path | None, typer.Option(metavar="DIR", help="Holds its state and the final model.")] = None,
    stay: Annotated[bool, typer.Option("--stay", help="Wait for the next job, and never give up.")] = False,
    patience: Annotated[float, typer.Option(metavar="SECONDS", min=0, help="Give up after this silence.")] = 600,
    model: Annotated[str | None, typer.Option(metavar="NAME", help="Which of the job's models to train.")] = None,
    memory: Annotated[str | None, typer.Option(metavar="SIZE", help="Stay within this, such as 256MB.")] = None,
    threads: Annotated[int, typer.Option(min=1, help="Threads to train with.")] = 1,
    provider: Annotated[str | None, typer.Option(metavar="NAME", help="An ONNX Runtime provider: cuda.")] = None,
    engine: Annotated[str | None, typer.Option(metavar="auto|native|onnx", help="What trains the model.")] = None,
    max_chunk: Annotated[int | None, typer.Option(metavar="BYTES", help="The largest chunk to move.")] = None,
    max_rate: MaxRateOption = None,
    client_id: Annotated[
        str | None, typer.Option(metavar="ID", help="The MQTT client id, for a broker that dictates it.")
    ] = None,
    secure_aggregation: Annotated[
        bool, typer.Option("--secure-aggregation", help="Refuse to send an update unmasked.")
    ] = False,
    min_group: Annotated[int, typer.Option(metavar="N", help="The fewest devices that a sum may hold.")] = 3,
    epsilon: Annotated[float | None, typer.Option(help="This device's own privacy budget, over all jobs.")] = None,
    delta: Annotated[float, typer.Option(help="The delta of that budget.")] = 1e-5,
    trust_peers: Annotated[
        bool, typer.Option("--trust-peers", help="Count the noise that other devices add to a masked sum.")
    ] = False,
    ledger: Annotated[Path | None, typer.Option(metavar="FILE", help="Where the spent budget is kept.")] = None,
    overrides: Annotated[
        list[str] | None, typer.Option("--set", metavar="data.KEY=VALUE", help="Read this device's data otherwise.")
    ] = None,
) -> None:
    """Train as one device of a job."""
    from edgefl.commands.join import state_home

    kept = edgefl.join(
        job=job,
        data=data,
        labels=labels,
        id=device,
        broker=broker,
        credentials=credentials,
        state=state,
        overrides=overrides or (),
        model=model,
        memory=memory,
        threads=threads,
        provider=provider,
        engine=engine,
        stay=stay,
        patience=patience,
        max_chunk=max_chunk,
        max_rate=max_rate,
        client_id=client_id,
        secure_aggregation=secure_aggregation,
        min_group=min_group,
        epsilon=epsilon,
        delta=delta,
        trust_peers=trust_peers,
        ledger=ledger,
    )
    if kept is None and (state or state_home(job)):
        raise EdgeflError("The job is finished, but this device has no model from it.")
