"""The state machines of nodes, applications and tasks. Each event reads: from any of these states, to this one."""

from enum import StrEnum

from shim.cache.machines import Table
from shim.model.gangs import GANG_TRANSITIONS, GangState


class NodeState(StrEnum):
    NEW = "New"  # seen, not yet sent
    RECOVERING = "Recovering"  # sent closed; waiting, with a deadline, for the core's answer
    ACCEPTED = "Accepted"  # known to the core; closed until the pods and claims on it are counted
    HEALTHY = "Healthy"  # open
    DRAINING = "Draining"  # cordoned or tainted for removal, whether ready or not
    NOT_READY = "NotReady"  # its Ready condition is not True
    REJECTED = "Rejected"  # refused or not answered; retried with back-off
    REMOVED = "Removed"  # deleted, or replaced by a node of the same name


class AppState(StrEnum):
    NEW = "New"  # has pods, not yet sent
    SUBMITTED = "Submitted"
    ACCEPTED = "Accepted"  # has a queue
    RUNNING = "Running"  # some pod of it has had a node
    COMPLETING = "Completing"  # no pod is left; a new one may still join it
    COMPLETED = "Completed"
    REJECTED = "Rejected"  # no queue takes it; its unbound pods fail
    FAILED = "Failed"  # a Hard gang timed out; its unbound pods fail


class TaskState(StrEnum):
    NEW = "New"
    PENDING = "Pending"  # not with the core: about to be sent, gated, or backing off
    SCHEDULING = "Scheduling"  # the core looks for a node
    ALLOCATED = "Allocated"  # has a node; its claims and binding are being written
    BOUND = "Bound"
    REJECTED = "Rejected"  # its application was rejected or failed
    COMPLETED = "Completed"  # finished or deleted


N, A, T = NodeState, AppState, TaskState
OPEN_STATES = (N.HEALTHY, N.DRAINING, N.NOT_READY)

# fmt: off
NODE = Table("node", NodeState, {
    "RecoverNode":  ((N.NEW,),                                                    N.RECOVERING),
    "NodeAccepted": ((N.RECOVERING,),                                             N.ACCEPTED),
    "NodeRejected": ((N.RECOVERING,),                                             N.REJECTED),
    "RetryNode":    ((N.REJECTED,),                                               N.NEW),
    "NodeReady":    ((N.ACCEPTED, N.NOT_READY),                                   N.HEALTHY),
    "NodeNotReady": ((N.ACCEPTED, N.HEALTHY, N.DRAINING),                         N.NOT_READY),
    "DrainNode":    ((N.ACCEPTED, N.HEALTHY, N.NOT_READY),                        N.DRAINING),
    "RestoreNode":  ((N.DRAINING,),                                               N.HEALTHY),
    "CoreLost":     ((N.RECOVERING, N.ACCEPTED, *OPEN_STATES, N.REJECTED),        N.NEW),
    "RemoveNode":   ((N.NEW, N.RECOVERING, N.ACCEPTED, *OPEN_STATES, N.REJECTED), N.REMOVED),
})

APPLICATION = Table("application", AppState, {
    "SubmitApplication":   ((A.NEW,),                                    A.SUBMITTED),
    "AcceptApplication":   ((A.SUBMITTED,),                              A.ACCEPTED),
    "RejectApplication":   ((A.SUBMITTED,),                              A.REJECTED),
    "RunApplication":      ((A.ACCEPTED, A.COMPLETING),                  A.RUNNING),
    "LastTaskGone":        ((A.ACCEPTED, A.RUNNING),                     A.COMPLETING),
    "FailApplication":     ((A.ACCEPTED, A.RUNNING, A.COMPLETING),       A.FAILED),
    "ResubmitApplication": ((A.SUBMITTED, A.ACCEPTED, A.RUNNING, A.REJECTED, A.FAILED),     A.NEW),
    "CompleteApplication": ((A.NEW, A.SUBMITTED, A.COMPLETING, A.REJECTED, A.FAILED),       A.COMPLETED),
})

TASK = Table("task", TaskState, {
    "InitTask":      ((T.NEW,),                                                   T.PENDING),
    "SubmitTask":    ((T.PENDING,),                                               T.SCHEDULING),
    "TaskAllocated": ((T.SCHEDULING,),                                            T.ALLOCATED),
    "TaskBound":     ((T.ALLOCATED,),                                             T.BOUND),
    "RecoverTask":   ((T.NEW, T.PENDING, T.SCHEDULING, T.REJECTED),               T.BOUND),
    "WithdrawTask":  ((T.SCHEDULING, T.ALLOCATED),                                T.PENDING),
    "TaskRejected":  ((T.PENDING, T.SCHEDULING),                                  T.REJECTED),
    "CompleteTask":  ((T.PENDING, T.SCHEDULING, T.BOUND, T.REJECTED),             T.COMPLETED),
})
# fmt: on

TABLES = (NODE, APPLICATION, TASK, Table("gang", GangState, GANG_TRANSITIONS))
