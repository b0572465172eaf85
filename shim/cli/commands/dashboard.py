"""`ykshim dashboard`."""

import threading
from contextlib import suppress
from typing import Annotated

import typer

from shim.cli.client import Client, with_client
from shim.cli.signals import interruptible


@with_client
def dashboard(
    client: Client,
    namespace: Annotated[
        str | None,
        typer.Option(
            "--namespace",
            "-n",
            metavar="NAME",
            help="Namespace to show if you may not see the whole cluster.",
            show_default="the context's, or default",
        ),
    ] = None,
    port: Annotated[
        int, typer.Option(metavar="N", min=0, max=65535, help="Local port.", show_default="any free one")
    ] = 0,
    browser: Annotated[bool, typer.Option(help="Open the page in a browser.")] = True,
) -> None:
    """Open the dashboard, and serve it on this machine until interrupted."""
    import webbrowser

    from shim.cli.dashboard_relay import DashboardRelay

    client.use_namespace(namespace)
    client.get("leader", expect="role")  # so that a refusal is printed here
    with interruptible(), suppress(KeyboardInterrupt), DashboardRelay(client, port) as relay:
        typer.echo(f"The dashboard is at {relay.url}\nPress Ctrl-C to stop.")
        if browser:
            # A text browser, or one that was not running yet, does not return until it is closed.
            threading.Thread(target=webbrowser.open, args=(relay.url,), daemon=True).start()
        relay.serve_forever()
