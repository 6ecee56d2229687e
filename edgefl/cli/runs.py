"""The commands that start a run, and those that look at one or steer it."""

import shlex
import shutil
import sys
from pathlib import Path
from typing import Annotated

import typer

import edgefl
from edgefl.cli import options

app = typer.Typer()


@app.command()
def demo(
    out: Annotated[Path | None, typer.Option(metavar="RUN", help="By default a new folder under ./runs.")] = None,
    broker: options.Broker = None,
) -> None:
    """Train with a broker, a coordinator and four device processes on this machine."""
    result = edgefl.demo(out=out, broker=broker)
    program = ["edgefl"] if shutil.which("edgefl") else [sys.executable, "-m", "edgefl"]
    typer.echo(f"{result}\n\nTo open the dashboard: {shlex.join([*program, 'dashboard', str(result.folder)])}")


@app.command()
def serve(
    context: typer.Context,
    job: options.Job,
    out: options.Out,
    broker: options.Broker = None,
    credentials: options.Credentials = None,
    port: Annotated[int, typer.Option(min=0, max=65535, help="Of the loopback broker, if no other is named.")] = 1883,
    max_rate: options.MaxRate = None,
    client_id: options.ClientId = None,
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
    overrides: options.Overrides = None,
) -> None:
    """Coordinate a fleet. The same command again resumes."""
    from edgefl.platforms.web import Page

    if page is None and (page_bind or page_broker or page_tls):
        raise edgefl.EdgeflError("--page-bind, --page-broker and --page-tls need --page PORT.")
    given = {key: value for key, value in context.params.items() if not key.startswith("page")}
    if page is not None:
        given["page"] = Page(page, bind=page_bind or Page.bind, broker=page_broker, tls=page_tls, rate=page_rate)
    typer.echo(edgefl.serve(**given))


@app.command()
def simulate(
    context: typer.Context,
    job: options.Job,
    out: options.Out,
    workers: options.Workers = None,
    cluster: options.Cluster = None,
    engine: options.Engine = None,
    overrides: options.Overrides = None,
) -> None:
    """Run a job on simulated devices. The same command again resumes."""
    typer.echo(edgefl.simulate(**context.params))


@app.command()
def report(run: options.Run) -> None:
    """Draw report.html from a run folder, finished or not."""
    typer.echo(edgefl.write_report(run))


@app.command()
def status(
    run: options.Run,
    once: Annotated[bool, typer.Option("--once", help="Take one look instead of refreshing.")] = False,
    everyone: Annotated[bool, typer.Option("--all", help="Take one look at every device.")] = False,
) -> None:
    """Show a run's round, whom it awaits, and how each device is doing."""
    from edgefl.commands.status import show_status

    show_status(run, once=once, everyone=everyone)


@app.command()
def dashboard(
    run: options.Run,
    port: Annotated[int, typer.Option(min=0, max=65535, help="0 takes any free one.")] = 8650,
    bind: Annotated[str, typer.Option(metavar="ADDRESS", help="Where the page listens.")] = "127.0.0.1",
) -> None:
    """Serve a page that follows a run, with buttons for its alarms, devices and models."""
    edgefl.dashboard(run, port=port, bind=bind)


@app.command()
def label(
    run: options.Run,
    alarm: Annotated[str, typer.Argument(metavar="ALARM", help="Its id, or the start of it.", show_default=False)],
    verdict: Annotated[str, typer.Argument(metavar="normal|fault", help="What it was.", show_default=False)],
) -> None:
    """Teach a device that an alarm was normal running, or a fault that it must never learn."""
    device = edgefl.label(run, alarm, verdict)  # type: ignore[arg-type]
    typer.echo(f"The coordinator tells {device}, as soon as both are online.")


@app.command()
def retire(
    run: options.Run,
    device: Annotated[str, typer.Argument(metavar="ID", help="The device.", show_default=False)],
    undo: Annotated[bool, typer.Option("--undo", help="Let it join again.")] = False,
) -> None:
    """Take a device out of the job and, under ridge, out of the model."""
    typer.echo(edgefl.retire(run, device, undo=undo))


@app.command()
def rollback(
    run: options.Run,
    to: Annotated[
        int | None, typer.Option(metavar="ROUND", help="By default the model before the devices' own.")
    ] = None,
    release: Annotated[bool, typer.Option("--release", help="Hand over the newest model, and later ones.")] = False,
) -> None:
    """Have the devices go back to an earlier model, and keep it until released."""
    if round_ := edgefl.roll_back(run, to, release=release):
        typer.echo(f"The coordinator gives the devices the model of round {round_}, and no newer one until --release.")
    else:
        typer.echo("Newer models are handed over again.")
