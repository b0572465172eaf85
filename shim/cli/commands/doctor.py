"""`ykshim doctor`."""

from dataclasses import asdict
from typing import TYPE_CHECKING

import typer

from shim.cli.flags import Installation, flag
from shim.cli.output import OutputFlag, print_result, styled
from shim.cli.run_flags import Auth, NodeGroups, Ports, PreemptBy, Replicas, Scheduling, Security
from shim.cli.tables import Item
from shim.util.addresses import Address
from shim.util.text import printable

if TYPE_CHECKING:
    from shim.doctor.checks import Finding

_COLOURS = {"ok": "green", "note": "blue", "warning": "yellow", "error": "red"}


def doctor(
    kubeconfig: str | None = Installation.kubeconfig,
    namespace: str = Installation.namespace,
    scheduler_name: str = Installation.scheduler_name,
    service_account: str | None = flag(None, "Check this service account's permissions instead of your own.", "NAME"),
    preempt_by: PreemptBy | None = flag(
        None,
        "How the scheduler preempts pods.",
        envvar="YKSHIM_PREEMPT_BY",
        rich_help_panel="Scheduling",
        show_default="either",
    ),
    gang_placeholder_pods: bool = Scheduling.gang_placeholder_pods,
    leader_elect: bool = Replicas.leader_elect,
    auth: Auth = Security.auth,
    visibility_listen: Address | None = Ports.visibility_listen,
    visibility_service: str | None = Ports.visibility_service,
    nodes: list[str] | None = NodeGroups.nodes,
    control_kubeconfig: str | None = NodeGroups.control_kubeconfig,
    output: OutputFlag = "text",
) -> None:
    """Check a cluster's version, APIs, permissions and configuration.

    Some flags of `ykshim run` need more permissions. Give the same ones here to have those checked.
    The exit status is 1 if ykshim cannot work in the cluster.
    """
    import asyncio
    from contextlib import AsyncExitStack

    from shim.autoscale.specs import parse_specs
    from shim.doctor.checks import Doctor
    from shim.kube.client import connect

    groups = parse_specs(nodes or ())
    given = {
        f"--preempt-by {preempt_by}": preempt_by,
        "--gang-placeholder-pods": gang_placeholder_pods,
        "--leader-elect": leader_elect,
        "--auth kubernetes": auth == "kubernetes",
        "--visibility-listen": visibility_listen,
        "--visibility-service": visibility_service,
        "--nodes": groups,
    }
    flags = [flag for flag, value in given.items() if value]

    async def examine() -> list["Finding"]:
        async with AsyncExitStack() as stack:
            client, control = await stack.enter_async_context(await connect(kubeconfig)), None
            await client.check()
            if groups and control_kubeconfig:
                control = await stack.enter_async_context(await connect(control_kubeconfig))
                await control.check()
            return await Doctor(client, namespace, scheduler_name, service_account, flags, groups, control).examine()

    findings = asyncio.run(examine())
    print_result({"items": [asdict(finding) for finding in findings]}, output, _text)
    if any(finding.status == "error" for finding in findings):
        raise typer.Exit(1)


def _text(report: Item) -> str:
    lines = []
    for finding in report["items"]:
        status = styled(f"{finding['status']:<8}", _COLOURS[finding["status"]])
        lines.append(f"{status}{finding['check'].replace('rights', 'permissions')}: {printable(finding['message'])}")
        if finding["fix"]:
            lines.append(f"{'':<8}→ {printable(finding['fix'])}")
    return "\n".join(lines)
