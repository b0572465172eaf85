"""An explanation as text. Each kind of object has only some of the parts."""

from collections.abc import Iterator

from shim.cli.reports.page import INDENT, Section, page, some, table
from shim.cli.tables import NONE, Item, amount, amounts, resource_label, resource_names
from shim.model.times import spell_time


def render(explanation: Item) -> str:
    return page(explanation["summary"], _sections(explanation))


def _sections(item: Item) -> Iterator[Section]:
    yield (
        "Incomplete",
        [f"the scheduler core's details are missing: {item['incomplete']}"] if "incomplete" in item else [],
    )
    yield "Placement", [f"on {item['node']} since {item['placedAt']}"] if "placedAt" in item else []
    yield "Queue", list(_queue(item))
    yield "Resources", _resources(item)
    yield "Fair share", _fair_share(item["fairShare"]) if "fairShare" in item else []
    yield "Quotas", _quotas(item.get("quotas", ()))
    yield "Nodes", _filtered_nodes(item["funnel"]) if "funnel" in item else []
    yield "Taints", item.get("taints", [])
    yield "Devices", list(_devices(item))
    yield "Device", list(_about_device(item)) if item["kind"] == "device" else []
    yield "Holders", _holders(item.get("holders", []))
    for gang in item.get("gangs") or ([item["gang"]] if "gang" in item else []):
        yield f"Gang {gang['name']}", _gang(gang)
    yield "Preemption", _preemption(item["preemption"]) if "preemption" in item else []
    yield "Node groups", [item["nodeGroups"]] if "nodeGroups" in item else []
    yield "Pods", [some([pod["name"] for pod in item["pods"]], item.get("podCount", 0))] if item.get("pods") else []
    yield "Reserved for", [some(item["keptFor"])] if item.get("keptFor") else []
    yield "Waiting pods", reasons(item.get("reasons", ()))
    if "suggestions" in item:
        lines = [f"{number}. {_suggestion(each)}" for number, each in enumerate(item["suggestions"], 1)]
        yield f"Each of these would let {item.get('example', 'it')} run", lines
        yield "What would let it run", [] if lines else ["no small change was found"]


def reasons(entries: list[Item]) -> list[str]:
    return table(
        ["PODS", "FOR EXAMPLE", "WHY"], [[str(each["pods"]), each["example"], each["text"]] for each in entries]
    )


def _suggestion(suggestion: Item) -> str:
    named = any("node" in change for change in suggestion["changes"])
    return str(suggestion["text"]) + ("" if named else f" (fits on {suggestion['node']})")


def _queue(item: Item) -> Iterator[str]:
    if queue := item.get("queue"):
        about = [f"application {queue['application']}"] if "application" in queue else []
        yield ", ".join([queue["path"], *about, f"user {queue['user']}"])
        if "position" in queue:
            requests = amounts(item["requests"], wide=False).replace(",", ", ")
            yield f"pod {queue['position']} of {queue['waiting']} waiting there; asks for {requests}"


def _resources(item: Item) -> list[str]:
    columns = {name.upper(): item[name] for name in ("used", "reserved", "guaranteed", "capacity") if item.get(name)}
    rows = [
        [resource_label(name), *(amount(name, each[name]) if name in each else NONE for each in columns.values())]
        for name in resource_names(columns.values(), wide=True)
    ]
    return table(["RESOURCE", *columns], rows)


def _fair_share(own: Item) -> list[str]:
    halflife = own["halflifeSeconds"]
    return [
        f"its fair share is {own['share']:.0%}, and its part of the recent usage is {own['recentUsage']:.0%}, "
        f"going by {resource_label(own['resource'])}",
        f"recent usage orders it among its siblings, with a half-life of {spell_time(halflife)}"
        if halflife
        else "what it holds now orders it among its siblings, and recent usage breaks ties",
        f"it {own['reason']}",
    ]


def _quotas(quotas: list[Item]) -> list[str]:
    rows = []
    for quota in quotas:
        caps = [
            [resource_label(name), amount(name, quota["used"][name]), amount(name, quota["max"][name])]
            for name in resource_names([quota["max"]], wide=True)
        ]
        if quota["maxApplications"]:
            caps.append(["applications", str(quota["runningApplications"]), str(quota["maxApplications"])])
        title = quota["account"] + (" (in the way)" if quota["inTheWay"] else "")
        rows += [["" if number else title, *cap] for number, cap in enumerate(caps)]
    return table(["QUOTA", "RESOURCE", "USED", "MAX"], rows)


def _filtered_nodes(candidates: Item) -> list[str]:
    width = len(str(candidates["nodes"])) + 1
    lines = [f"{candidates['nodes']:>{width}}  in the cluster"]
    for row in candidates["removed"]:
        examples = [*row["examples"], *["..."] * (row["nodes"] > len(row["examples"]))] if row["examples"] else []
        lines.append(f"{-row['nodes']:>{width}}  {row['text']}" + (f" ({', '.join(examples)})" if examples else ""))
    return [*lines, f"{candidates['left']:>{width}}  left"]


def _devices(item: Item) -> Iterator[str]:
    for request in item.get("devices", ()):
        claim = f"claim {request['claim']}" if request["claim"] else "extended resources"
        kind = f" of class {request['deviceClass']}" if request["deviceClass"] else ""
        yield f"{claim}, request {request['request']}: {request['count'] or 'all'}{kind}"
        yield from (f"{INDENT}where {' '.join(selector.split())}" for selector in request["selectors"])
        yield f"{INDENT}{request['matching']} matching and {request['free']} free on the nodes that got this far"
        yield from (INDENT + _holder(holder) for holder in request["holders"])
    if (own := item.get("nodeDevices")) and own["total"]:
        others = "".join(f", {count} {state}" for state, count in own["states"].items() if state != "free")
        yield f"{own['free']} of {own['total']} free{others}"
        yield from map(_holder, own["holders"])
    for device in item.get("allocated", ()):
        owner = f"claim {device['claim']}, " if device.get("claim") else ""
        yield f"{device['driver']}/{device['pool']}/{device['device']} ({owner}request {device['request']})"


def _holders(holders: list[Item]) -> list[str]:
    rows = [
        [
            each["claim"] or NONE,
            some([*each["pods"], *(f"reserved for application {app}" for app in each["reservedFor"])]) or NONE,
            _pairs(each["share"]) or "all",
        ]
        for each in holders
    ]
    return table(["CLAIM", "PODS", "SHARE"], rows)


def _about_device(item: Item) -> Iterator[str]:
    yield f"nodes: {'all' if item['allNodes'] else some(item['nodes']) or NONE}"
    yield f"classes: {', '.join(item['classes']) or NONE}"
    for title, key in (("attributes", "attributes"), ("capacity", "deviceCapacity"), ("left", "left")):
        if item[key]:
            yield f"{title}: {_pairs(item[key])}"


def _pairs(values: Item) -> str:
    return ", ".join(f"{name}={value}" for name, value in values.items())


def _holder(holder: Item) -> str:
    if "count" in holder:
        return f"{holder['node']}: {holder['count']} held by {some(holder['pods'])}"
    claim = f"claim {holder['claim']}" if holder["claim"] else "a claim that does not exist yet"
    users = (some(holder["pods"]) or "no pod") + ("; being deleted" if "deleting" in holder else "")
    return f"{holder['node']}: {some(holder['devices'])} held by {claim} ({users})"


def _gang(gang: Item) -> list[str]:
    counts = ("minMember", "pods", "placed", "keptFor", "succeeded")
    rows = [[group["name"], *(str(group[name]) for name in counts)] for group in gang["groups"]]
    timeout = f"timeout {gang['timeoutSeconds']:g} s" if gang["timeoutSeconds"] else "no timeout"
    return [
        f"{gang['state']} ({gang['reason']}); style {gang['style']}, {timeout}",
        *table(["TASK GROUP", "MIN MEMBER", "PODS", "PLACED", "RESERVED", "SUCCEEDED"], rows),
    ]


def _preemption(preemption: Item) -> list[str]:
    return [preemption["text"], *victims(preemption["victims"])]


def victims(entries: list[Item]) -> list[str]:
    return table(["VICTIM", "NODE", "QUEUE"], [[each["name"], each["node"], each["queue"]] for each in entries])
