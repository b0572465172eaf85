"""`ykshim doctor`."""

from dataclasses import asdict
from typing import TYPE_CHECKING, Annotated

import typer

from shim.cli.flags import KubeconfigFlag, NamespaceFlag, SchedulerNameFlag
from shim.cli.output import OutputFlag, print_result, styled
from shim.cli.tables import Item
from shim.util.text import printable

if TYPE_CHECKING:
    from shim.doctor.checks import Finding

_COLOURS = {"ok": "green", "note": "blue", "warning": "yellow", "error": "red"}


def doctor(
    kubeconfig: KubeconfigFlag = None,
    namespace: NamespaceFlag = "yunikorn",
    scheduler_name: SchedulerNameFlag = "yunikorn",
    service_account: Annotated[
        str | None, typer.Option(metavar="NAME", help="Check this service account's permissions instead of your own.")
    ] = None,
    output: OutputFlag = "text",
) -> None:
    """Check a cluster's version, APIs, permissions and configuration.

    The exit status is 1 if ykshim cannot work in the cluster.
    """
    import asyncio

    from shim.doctor.checks import Doctor
    from shim.kube.client import connect

    async def examine() -> list["Finding"]:
        async with await connect(kubeconfig) as client:
            await client.check()
            return await Doctor(client, namespace, scheduler_name, service_account).examine()

    findings = asyncio.run(examine())
    print_result({"items": [asdict(finding) for finding in findings]}, output, _text)
    if any(finding.status == "error" for finding in findings):
        raise typer.Exit(1)


def _text(report: Item) -> str:
    lines = []
    for finding in report["items"]:
        status = styled(f"{finding['status']:<8}", _COLOURS[finding["status"]])
        lines.append(f"{status}{finding['check']}: {printable(finding['message'])}")
        if finding["fix"]:
            lines.append(f"{'':<8}→ {printable(finding['fix'])}")
    return "\n".join(lines)
