"""`edgefl predict`."""

import sys
from contextlib import nullcontext
from pathlib import Path
from typing import Annotated

import typer

from edgefl.cli import options
from edgefl_broker.errors import EdgeflError

app = typer.Typer()


@app.command()
def predict(
    run: Annotated[Path, typer.Argument(metavar="RUN", help="A run folder, a device's state folder or an .onnx file.")],
    data: Annotated[str, typer.Argument(metavar="DATA", help="A file, a folder, or mqtt://HOST/TOPIC.")],
    device: Annotated[
        str | None, typer.Option(metavar="ID", help="Use this simulated device's own model, from the run folder.")
    ] = None,
    table: Annotated[bool, typer.Option("--table", help="Print CSV: row, time, prediction and score.")] = False,
    follow: Annotated[bool, typer.Option("--follow", help="Go on as data arrives, with the newest model.")] = False,
    publish: Annotated[
        str | None, typer.Option(metavar="mqtt://HOST/TOPIC", help="Also send each result there, as JSON.")
    ] = None,
    state: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Where --publish keeps its outbox and its place in the data.")
    ] = None,
    overrides: options.DataOverrides = None,
) -> None:
    """Print a prediction for each sample. With labels or targets in the data, a score goes to standard error."""
    from edgefl.commands.predict import following, results_of
    from edgefl.commands.predict.models import find_model
    from edgefl.commands.predict.outputs import Printer
    from edgefl.commands.predict.publishing import outbox_folder, published
    from edgefl_device.data.sources.topics import Topic, is_topic

    topic = None if publish is None else Topic.parse(publish)
    if topic and is_topic(data) and Topic.parse(data).covers(topic):
        raise EdgeflError("--publish names the topic of the readings, where each result would pass for one.")
    run = run if device is None else find_model(run, device)
    results = None if follow else results_of(run, data, overrides or ())
    folder = outbox_folder(state, run, data, topic) if topic else None
    files = Path(data).is_dir()
    with published(topic, folder, live=follow, files=files) if topic and folder else nullcontext() as output:
        printer = Printer(sys.stdout, table=table, files=files)
        for batch in [results] if results else following.follow(run, data, overrides or (), folder):
            if output:
                output.send(batch)
            printer.send(batch)
    if results and (verdict := results.verdict()):
        typer.echo(verdict, err=True)
