"""`ykshim dashboard`."""

import threading
from contextlib import suppress

import typer

from shim.cli.client import Client
from shim.cli.flags import flag, namespace_flag, with_flag_groups
from shim.cli.signals import interruptible


@with_flag_groups
def dashboard(
    client: Client,
    namespace: str | None = namespace_flag("Namespace to show if you may not see the whole cluster."),
    port: int = flag(0, "Local port.", "N", min=0, max=65535, show_default="any free one"),
    browser: bool = flag(True, "Open the page in a browser."),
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
