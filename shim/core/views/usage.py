"""What users and groups use in each queue, as YuniKorn shows it."""

from collections import defaultdict
from collections.abc import Callable

from shim.config.names import NAMES
from shim.config.spec import WILDCARD
from shim.core.machine import Core
from shim.core.simulation.query import Invalid, NotFound, Record, Records, Work
from shim.core.state.accounts import Account
from shim.core.state.applications import Application
from shim.core.state.queues import Queue
from shim.core.views.spelling import omit_empty


def yunikorn_users(core: Core, user: str = "") -> Records:
    """Every user with an application, or the one that is named."""
    if user and not NAMES["users"].fullmatch(user):
        raise Invalid("Invalid user name")
    users = yield from _apps_by(core, lambda app: app.user, user)
    if user and not users:
        raise NotFound("User not found")
    for name, apps in users.items():
        groups = {app.id: app.group for app in apps if app.group}
        yield {"userName": name} | omit_empty(groups=groups, queues=_usage(apps, name, lambda queue: queue.users))


def yunikorn_groups(core: Core, group: str = "") -> Records:
    """Every group that an application is charged to, or the one that is named."""
    if group not in ("", WILDCARD) and not NAMES["groups"].fullmatch(group):
        raise Invalid("Invalid group name")
    groups = yield from _apps_by(core, lambda app: app.group, group)
    if group and not groups:
        raise NotFound("Group not found")
    for name, apps in groups.items():
        queues = _usage(apps, name, lambda queue: queue.groups)
        yield {"groupName": name} | omit_empty(applications=[app.id for app in apps], queues=queues)


def _apps_by(core: Core, owner: Callable[[Application], str], only: str) -> Work[dict[str, list[Application]]]:
    apps: dict[str, list[Application]] = defaultdict(list)
    for app in list(core.partition.apps.active.values()):
        if (name := owner(app)) and only in ("", name):
            apps[name].append(app)
        yield None
    return apps


def _usage(apps: list[Application], name: str, accounts: Callable[[Queue], dict[str, Account]]) -> Record:
    """The tree of the queues in which the user or group has an account."""
    below: dict[Queue | None, dict[Queue, None]] = defaultdict(dict)
    for leaf in dict.fromkeys(app.queue for app in apps):
        for queue in leaf.lineage:
            below[queue.parent][queue] = None

    def record(queue: Queue) -> Record:
        account = accounts(queue).get(name) or Account(name)
        return omit_empty(
            queuePath=queue.path,
            resourceUsage=account.allocated,
            runningApplications=[app.id for app in account.running],
            maxResources=account.max,
            maxApplications=account.max_applications,
            children=[record(child) for child in below[queue]],
        )

    return record(next(iter(below[None])))


VIEWS = {"yunikorn.users": yunikorn_users, "yunikorn.groups": yunikorn_groups}
