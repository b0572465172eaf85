"""Where a gang's stand-ins are, for a client that mirrors them as placeholder pods."""

from collections import Counter

from shim.core.partition import Partition
from shim.core.state.applications import Application
from shim.core.state.asks import Ask
from si_proto.extensions_pb2 import GangRoom


def room_of(partition: Partition, app: Application) -> GangRoom:
    groups = app.gang.groups.values() if app.gang else ()
    shown = (ask for group in groups for ask in group.stand_ins.values() if ask.node or _lacks_nodes(partition, ask))
    counts = Counter((ask.task_group, ask.node.name if ask.node else "") for ask in shown)
    seats = [GangRoom.Seats(task_group=group, node=node, count=count) for (group, node), count in counts.items()]
    return GangRoom(application_id=app.id, seats=seats)


def _lacks_nodes(partition: Partition, ask: Ask) -> bool:
    eclass = partition.backlog.class_of.get(ask)
    return bool(eclass and eclass.diagnosis and not eclass.diagnosis.quota)
