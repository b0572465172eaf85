"""Application requests."""

from collections.abc import Mapping

from shim.core.gangs.controller import GangController
from shim.core.intake.allocations import AllocationIntake
from shim.core.intake.gangs import apply_progress, check_admission, read_client_gang, read_flat_gang
from shim.core.partition import Partition
from shim.core.state.applications import Application
from shim.core.state.placement_rules import Rejection, Submission
from shim.core.state.queues import Queue
from shim.model.wire import ANONYMOUS_USER, APP_CREATED_TAG, APP_NAMESPACE_TAG
from shim.util.text import natural_number
from si_proto import si_pb2
from si_proto.si_pb2 import EventRecord


class ApplicationIntake:
    def __init__(self, partition: Partition, allocations: AllocationIntake, gangs: GangController) -> None:
        self._partition, self._allocations, self._gangs = partition, allocations, gangs

    def apply(self, request: si_pb2.ApplicationRequest) -> None:
        sequence = request.order.sequence
        for addition in request.new:
            try:
                self._add(addition, sequence)
            except Rejection as rejection:
                self._partition.apps.reject(addition, sequence, str(rejection))
        for progress in request.progress:
            apply_progress(self._partition, self._gangs, progress)
        for removal in request.remove:
            if app := self._partition.apps.active.get(removal.applicationID):
                self._remove(app)

    def _add(self, request: si_pb2.AddApplicationRequest, sequence: int) -> None:
        partition = self._partition
        if not request.applicationID:
            raise Rejection("an application needs an id")
        if request.applicationID in partition.apps.active:
            raise Rejection(f"application {request.applicationID} already exists")
        if not partition.is_named(request.partitionName):
            raise Rejection(f"partition {request.partitionName} is not scheduled: only {partition.name} is")
        user = request.ugi.user or ANONYMOUS_USER
        tags = {key: request.tags[key] for key in sorted(request.tags)}
        submission = Submission(request.queueName, user, tuple(request.ugi.groups) or (user,), tags)
        gang = read_flat_gang(request)
        path, passed_over = partition.queues.route(submission)
        queue = partition.queues.leaf(path)
        partition.queues.sweep_later(queue)
        if partition.queues.apply_namespace_tags(queue, tags):
            partition.backlog.reconsider(queue)
        try:
            if not submission.forced:
                check_admission(request, queue)
        except Rejection:
            self._drop_namespace_tags(queue, tags)
            raise
        submitted = natural_number(tags.get(APP_CREATED_TAG)) or partition.timers.now
        app = Application(
            request.applicationID, queue, user, submission.groups, tags, submitted, partition.next_arrival(), sequence
        )
        app.client_gang = read_client_gang(request)
        partition.apps.accept(app, passed_over)
        if gang:
            self._gangs.define(app, "", gang)

    def _remove(self, app: Application) -> None:
        for gang in list(app.gangs.values()):
            self._gangs.remove(gang)
        for ask in list(app.asks.values()):
            self._allocations.drop(ask, EventRecord.ALLOC_CANCEL, f"application {app.id} was removed")
        if app.id in self._partition.apps.active:
            self._partition.apps.end(app)
        self._drop_namespace_tags(app.queue, app.tags)

    def _drop_namespace_tags(self, queue: Queue, tags: Mapping[str, str]) -> None:
        if self._partition.queues.drop_namespace_tags(queue, tags.get(APP_NAMESPACE_TAG, "")):
            self._partition.backlog.reconsider(queue)
