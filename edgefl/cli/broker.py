"""`edgefl broker`: set up Mosquitto for a fleet, and manage its logins."""

import shlex
from pathlib import Path
from typing import Annotated

import typer

from edgefl_broker.errors import EdgeflError

app = typer.Typer(name="broker", help="Set up Mosquitto with TLS and a login for each device.", no_args_is_help=True)

Folder = Annotated[Path, typer.Argument(metavar="DIR", help="The broker's folder.", show_default=False)]

_RELOAD = "reload Mosquitto: `systemctl reload edgefl-broker`, or send it SIGHUP."


@app.command()
def init(
    directory: Folder,
    host: Annotated[
        list[str],
        typer.Option(
            metavar="NAME", help="A name or address by which devices reach the broker. May be repeated; first is used."
        ),
    ],
    port: Annotated[int, typer.Option(help="For mqtts://.")] = 8883,
    websocket_port: Annotated[int, typer.Option(help="For wss://, which phones use.")] = 8884,
    no_websockets: Annotated[bool, typer.Option("--no-websockets", help="For a Mosquitto built without them.")] = False,
    bind: Annotated[str | None, typer.Option(metavar="ADDRESS", help="Listen on this address only.")] = None,
) -> None:
    """Write a Mosquitto configuration, its certificates and the coordinator's credentials."""
    from edgefl_broker.admin.mosquitto import init_broker
    from edgefl_broker.admin.mosquitto.config import apparmor_advice

    folder = init_broker(
        directory, host, port=port, websocket_port=None if no_websockets else websocket_port, bind=bind
    )
    phones = f", and for phones at {folder.websocket_url}" if folder.websocket_url else ""
    typer.echo(
        f"The broker will be at {folder.url}{phones}.\n"
        f"  Add devices:  edgefl broker add {_quoted(folder.path)} ID...\n"
        f"  Start it:     mosquitto -c {_quoted(folder.config)}\n"
        f"  Serve a job:  edgefl serve JOB --out RUN --credentials {_quoted(folder.credentials('coordinator'))}\n"
        "Its certificate lasts a little over two years; `edgefl broker renew` extends it."
    )
    if advice := apparmor_advice(folder):
        typer.echo(advice)


@app.command()
def add(
    directory: Folder,
    ids: Annotated[list[str] | None, typer.Argument(metavar="ID...", help="Device ids.", show_default=False)] = None,
    coordinator: Annotated[
        str | None, typer.Option(metavar="JOB", help="Add a coordinator for this job alone, to run beside others.")
    ] = None,
) -> None:
    """Give devices a login each, and print their credentials folders."""
    from edgefl_broker.admin.mosquitto import add_coordinator, add_devices

    if ids and coordinator is None:
        folders = add_devices(directory, ids)
    elif coordinator is not None and not ids:
        folders = [add_coordinator(directory, coordinator)]
    else:
        raise EdgeflError("Give either device ids or --coordinator JOB.")
    typer.echo("\n".join(map(str, folders)))
    typer.echo(f"Copy each folder to its machine, for --credentials. If the broker runs, {_RELOAD}", err=True)


@app.command()
def revoke(
    directory: Folder,
    login: Annotated[str, typer.Argument(metavar="ID", help="A device id, or coordinator@JOB.", show_default=False)],
) -> None:
    """Take a device's login away."""
    from edgefl_broker.admin.mosquitto import revoke_login

    revoke_login(directory, login)
    typer.echo(f"{login} is revoked, but stays in until you {_RELOAD}")


@app.command()
def renew(directory: Folder) -> None:
    """Issue the broker's certificate anew. Devices keep their credentials."""
    from edgefl_broker.admin.mosquitto import renew_certificate

    typer.echo(f"The new certificate lasts until {renew_certificate(directory):%Y-%m-%d}. Restart Mosquitto to use it.")


def _quoted(path: Path) -> str:
    return shlex.quote(str(path))
