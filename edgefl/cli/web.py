"""`edgefl web`: the page that makes a phone a device."""

import typer

app = typer.Typer(name="web", help="The page that makes a phone a device.", no_args_is_help=True)


@app.command()
def fetch() -> None:
    """Fetch the page's libraries with npm, check them, and build it. `serve --page` needs this once."""
    from edgefl.platforms.web import fetch_page

    typer.echo(f"The page is in {fetch_page()}. Serve it with: edgefl serve JOB --out RUN --page 8080")
