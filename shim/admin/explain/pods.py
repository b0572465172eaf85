"""Pods and applications, with the reasons for waiting that never reach the core."""

from collections import Counter

from shim.admin.explain.inquiry import Inquiry, Unknown, commonest, plural
from shim.admin.queries import Record
from shim.cache.cache import Cache
from shim.cache.records import Task
from shim.cache.states import TaskState

NOT_WATCHED = " (finished pods, and those that wait for another scheduler, are not kept)"
MAX_PODS = 50


async def pod(inquiry: Inquiry, name: str) -> Record:
    cache, key = inquiry.cache, inquiry.key(name)
    task = cache.tasks.by_key.get(key)
    if task is None:
        if past := inquiry.past("task", key, "Pod"):
            return past
        raise Unknown("pod", key, inquiry.visible(cache.tasks.by_key), NOT_WATCHED)
    state, clause = pod_status(cache, task)
    record: Record = {"name": key, "state": state}
    if task.sent:
        record |= await inquiry.core_part("explain-pod", key=task.uid)
    if (gist := record.pop("gist", "")) and state == "Waiting":
        clause = f"is waiting: {gist}"
    elif "node" in record and state == "Waiting":
        clause = f"has just been given node {record['node']}"
    elif task.preemption or record.get("preempted"):
        clause += f", and has been {task.preemption or 'preempted'}"
    return record | {"summary": f"Pod {key} {clause}.{outlook(record)}{_stuck_claims(record)}"}


async def application(inquiry: Inquiry, name: str) -> Record:
    cache = inquiry.cache
    apps = cache.tasks.apps.by_id
    if inquiry.confined:
        apps = {each: app for each, app in apps.items() if app.key.namespace == inquiry.namespace}
    # Where two namespaces use one id, the later application has its namespace added.
    name = f"{name}.{inquiry.namespace}" if f"{name}.{inquiry.namespace}" in apps else name
    app = apps.get(name)
    if app is None:
        own = {"namespaces": [inquiry.namespace]}
        past = inquiry.past("application", name, "Application")
        if past and (not inquiry.confined or await inquiry.core_part("app-namespaces", name=name) == own):
            return past
        raise Unknown("application", name, apps)
    pods = Counter(pod_status(cache, task)[0] for task in app.tasks)
    record: Record = {"name": name, "state": app.state, "podStates": dict(pods)}
    if app.failure:
        return record | {"summary": f"Application {name} cannot run: {app.failure.message}."}
    record |= await inquiry.core_part("explain-app", name=name)
    counts = ", ".join(f"{count} {state}" for state, count in pods.most_common())
    summary = f"Application {name} has {plural(pods.total(), 'pod')}" + (f" ({counts})" if counts else "")
    if reasons := record.get("reasons"):
        summary += f". {commonest(reasons)}"
    return record | {"summary": f"{summary}.{outlook(record)}"}


def outlook(record: Record) -> str:
    """Sentences on what is reserved for a waiting job, and on when it will start."""
    text = ""
    if reservation := record.get("reservation"):
        nodes = reservation["nodes"]
        places = [f"capacity on {', '.join(nodes[:3])}{' and others' * bool(nodes[3:])}"] if nodes else []
        places += [f"quota of {account}" for account in reservation["quotas"][:1]]
        text += f" Since {reservation['since']} it has a reservation of {' and of '.join(places)}." if places else ""
    return text + (f" It {record['start']['text']}." if record.get("start") else "")


def _stuck_claims(record: Record) -> str:
    holders = [holder for request in record.get("devices", ()) for holder in request["holders"]]
    stuck = {each["claim"]: each["deleting"] for each in holders if each.get("deleting") and not each["pods"]}
    return "".join(f" Claim {claim} holds devices but is stuck: {why}." for claim, why in list(stuck.items())[:3])


def first_pods(tasks: list[Task]) -> Record:
    return {"pods": [{"name": task.name, "node": task.node} for task in tasks[:MAX_PODS]], "podCount": len(tasks)}


def pod_status(cache: Cache, task: Task) -> tuple[str, str]:
    """A word, and the rest of a sentence that starts with the pod."""
    spec, refusal = task.pod.spec, task.refusal
    if task.app is None:
        return "Foreign", f"belongs to the scheduler {spec.scheduler_name}, and runs on node {task.node}"
    if task.facts.terminating:
        return "Terminating", "is being deleted" + (f" from node {task.node}" if task.node else "")
    if task.state == TaskState.BOUND:
        return "Bound", f"is bound to node {task.node}"
    if task.state == TaskState.ALLOCATED:
        return "Binding", f"has been given node {task.node}; its claims, volumes and binding are being written"
    if task.state == TaskState.REJECTED and refusal:
        return "Rejected", f"will not run: {refusal.message}"
    if spec.scheduling_gates:
        return "Gated", f"is held by its scheduling gates: {', '.join(gate.name for gate in spec.scheduling_gates)}"
    if task in cache.shared.timers and refusal:
        return "BackingOff", f"will be tried again shortly, after {plural(task.setbacks, 'setback')}: {refusal.message}"
    if not cache.reader.knows_namespace(task.pod):
        return "Waiting", "is waiting: its namespace has not been seen yet"
    return "Waiting", f"is waiting: {refusal.message if refusal else 'the core has not looked at it yet'}"
