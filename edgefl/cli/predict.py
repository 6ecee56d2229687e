"""`edgefl predict`."""

from pathlib import Path
from typing import Annotated

import typer

app = typer.Typer()


@app.command()
def predict(
    run: Annotated[Path, typer.Argument(metavar="RUN", help="A run folder, a device's state folder or an .onnx file.")],
    data: Annotated[Path, typer.Argument(metavar="DATA", help="A file or folder of samples, with or without labels.")],
    overrides: Annotated[
        list[str] | None,
        typer.Option("--set", metavar="data.KEY=VALUE", help="Change how the data is read. May be repeated."),
    ] = None,
) -> None:
    """Print a class name for each sample. With labels in the data, the accuracy goes to standard error."""
    from edgefl.commands.predict import classify

    predictions = classify(run, data, overrides or ())
    typer.echo("\n".join(predictions.names))
    if predictions.labelled:
        typer.echo(predictions.accuracy_line(), err=True)
