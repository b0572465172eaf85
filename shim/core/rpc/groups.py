"""The `os` group resolver."""

import grp
import os
import pwd
from contextlib import suppress

from si_proto import si_pb2


def fill_in_groups(request: si_pb2.ApplicationRequest) -> None:
    """Give each user who came without groups those that this machine knows. May block on a name service."""
    for addition in request.new:
        if not addition.ugi.groups:
            addition.ugi.groups.extend(_groups_of(addition.ugi.user))


def _groups_of(user: str) -> list[str]:
    try:
        ids = os.getgrouplist(user, pwd.getpwnam(user).pw_gid)
    except (KeyError, ValueError, OSError):
        return []
    names = []
    for group_id in ids:
        with suppress(KeyError):
            names.append(grp.getgrgid(group_id).gr_name)
    return names
