"""`edgefl demo`, `init`, `serve` and `simulate`."""

from pathlib import Path
from typing import Annotated

import typer

import edgefl
from edgefl.cli.options import (
    BrokerOption,
    ClusterOption,
    CredentialsOption,
    JobArgument,
    MaxRateOption,
    OutOption,
    SetOption,
    WorkersOption,
)

app = typer.Typer()


@app.command()
def demo(
    out: Annotated[Path | None, typer.Option(metavar="RUN", help="By default a new folder under ./runs.")] = None,
    broker: BrokerOption = None,
) -> None:
    """Train with a broker, a coordinator and four device processes on this machine."""
    typer.echo(edgefl.demo(out=out, broker=broker))


@app.command()
def init(
    folder: Annotated[Path, typer.Argument(metavar="DIR", show_default=False)],
    objective: Annotated[
        str, typer.Option(metavar="KIND", help="classification, regression, forecast or anomaly.")
    ] = "classification",
) -> None:
    """Write a commented job.toml and a model.py to start from."""
    job = edgefl.init(folder, objective=objective)
    typer.echo(f"Wrote {job} and {folder / 'model.py'}. Try: edgefl simulate {job} --out {folder / 'run'}")


@app.command()
def serve(
    job: JobArgument,
    out: OutOption,
    broker: BrokerOption = None,
    credentials: CredentialsOption = None,
    port: Annotated[int, typer.Option(min=0, max=65535, help="Of the loopback broker, if no other is named.")] = 1883,
    max_rate: MaxRateOption = None,
    client_id: Annotated[
        str | None, typer.Option(metavar="ID", help="The MQTT client id, if the broker wants one.")
    ] = None,
    page: Annotated[
        int | None, typer.Option(metavar="PORT", min=0, max=65534, help="Serve the page that makes a phone a device.")
    ] = None,
    page_bind: Annotated[
        str | None, typer.Option(metavar="ADDRESS", help="Where the page listens; by default 127.0.0.1.")
    ] = None,
    page_broker: Annotated[
        str | None, typer.Option(metavar="URL", help="The ws:// or wss:// URL at which phones reach the broker.")
    ] = None,
    page_rate: Annotated[float, typer.Option(metavar="HZ", help="Rows a second in a phone's recordings.")] = 50.0,
    page_tls: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Use HTTPS, with the certificate in this broker folder.")
    ] = None,
    metrics: Annotated[
        int | None, typer.Option(metavar="PORT", min=0, max=65535, help="Serve metrics for Prometheus.")
    ] = None,
    metrics_bind: Annotated[str, typer.Option(metavar="ADDRESS", help="Where the metrics listen.")] = "127.0.0.1",
    overrides: SetOption = None,
) -> None:
    """Coordinate a fleet. The same command again resumes."""
    from edgefl.platforms.web import Page

    if page is None and (page_bind or page_broker or page_tls):
        raise edgefl.EdgeflError("--page-bind, --page-broker and --page-tls need --page PORT.")
    phones = (
        None
        if page is None
        else Page(page, bind=page_bind or Page.bind, broker=page_broker, tls=page_tls, rate=page_rate)
    )
    result = edgefl.serve(
        job,
        out=out,
        broker=broker,
        credentials=credentials,
        overrides=overrides or (),
        port=port,
        max_rate=max_rate,
        page=phones,
        client_id=client_id,
        metrics=metrics,
        metrics_bind=metrics_bind,
    )
    typer.echo(result)


@app.command()
def simulate(
    job: JobArgument,
    out: OutOption,
    workers: WorkersOption = None,
    cluster: ClusterOption = None,
    engine: Annotated[str | None, typer.Option(metavar="auto|native|onnx", help="What trains the model.")] = None,
    overrides: SetOption = None,
) -> None:
    """Run a job on simulated devices. The same command again resumes."""
    typer.echo(
        edgefl.simulate(job, out=out, workers=workers, cluster=cluster, engine=engine, overrides=overrides or ())
    )
