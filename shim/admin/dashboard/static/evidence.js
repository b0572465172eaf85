// The parts of an explanation. Each kind of object has only some of them.

import { deviceTable, holderLine } from "./devices.js";
import { h } from "./dom.js";
import { amounts, clock, number, plural, resourceNames, sentence } from "./format.js";
import { badge, bar, card, link, links, meter, muted, table, tags } from "./widgets.js";

// The field that each part shows, in the order in which they appear.
const PARTS = [
  ["suggestions", "What would let it run", suggestions],
  ["nodeGroups", "Node groups", (text) => h("p", {}, sentence(text))],
  ["queue", "Queue", queue],
  ["used", "Usage", usage],
  ["fairShare", "Fair share", fairShare],
  ["inventory", "Devices", deviceTable],
  ["attributes", "Device", device],
  ["holders", "Holders", (holders) => h("div", { class: "lines" }, holders.map(holderLine))],
  ["quotas", "Quotas", quotas],
  ["funnel", "Nodes", filteredNodes],
  ["devices", "Devices asked for", (requests, { name }) => requests.map((each) => deviceRequest(each, name))],
  ["allocated", "Devices held", allocated],
  ["gang", "Gang", (first, { gangs = [first] }) => gangs.map(gang)],
  ["preemption", "Preemption", preemption],
  ["reasons", "Waiting pods", reasons],
  ["taints", "Taints", tags],
  [
    "pods",
    "Pods",
    (pods) =>
      h(
        "p",
        {},
        links(
          "pod",
          pods.map((pod) => pod.name),
        ),
      ),
  ],
  ["keptFor", "Reserved for", (pods) => h("p", {}, pods.join(", "))],
];

export function evidence(explanation) {
  const isShown = ([field]) => explanation[field] !== undefined && (explanation[field].length !== 0 || field === "suggestions");
  return PARTS.filter(isShown).map(([field, title, draw]) => card(title, draw(explanation[field], explanation)));
}

function fairShare({ share, recentUsage, reason }) {
  const percent = (part) => `${Math.round(100 * part)}%`;
  const figures = `Its fair share is ${percent(share)}, and its part of the recent usage is ${percent(recentUsage)}.`;
  return h("p", {}, figures, " ", sentence(`It ${reason}`));
}

function suggestions(found) {
  if (!found.length) return h("p", { class: "muted" }, "No small change was found.");
  const item = ({ text, node }) => h("li", {}, sentence(text), " ", muted("It fits on ", link("node", node), "."));
  return [
    h("p", { class: "muted" }, "Any one of these is enough. Each was checked by a dry run."),
    h("ol", {}, found.map(item)),
  ];
}

function queue({ path, application, user, position, waiting }, { requests, node, placedAt }) {
  const facts = [
    ["Queue", link("queue", path)],
    ["Application", application && link("app", application)],
    ["User", user],
    ["Place in line", position && `${number(position)} of ${number(waiting)}`],
    ["Asks for", requests && amounts(requests).join(", ")],
    ["Placed", placedAt && ["on ", link("node", node), ", ", h("time", { datetime: placedAt, title: placedAt }, clock(placedAt))]],
  ];
  return factList(facts);
}

function device(attributes, { nodes, allNodes, classes, deviceCapacity, left }) {
  const pairs = (values) => Object.entries(values).map((pair) => pair.join("=")).join(", ");
  return factList([
    ["Nodes", allNodes ? "all" : links("node", nodes.slice(0, 20))],
    ["Classes", classes.join(", ")],
    ["Attributes", pairs(attributes)],
    ["Capacity", pairs(deviceCapacity)],
    ["Left", pairs(left)],
  ]);
}

function factList(facts) {
  return h(
    "dl",
    { class: "facts" },
    facts.filter(([, value]) => value).map(([title, value]) => [h("dt", {}, title), h("dd", {}, value)]),
  );
}

function usage(used, { capacity = {}, guaranteed = {}, reserved = {} }) {
  const one = (name) => meter(name, { used: used[name], reserved: reserved[name], max: capacity[name], guaranteed: guaranteed[name] });
  const names = resourceNames({ vcore: 0, memory: 0, ...capacity, ...used }, guaranteed);
  return h("div", { class: "meters" }, names.map(one));
}

function quotas(accounts) {
  const meters = (quota) => [
    resourceNames({}, quota.max).map((name) => meter(name, { used: quota.used[name], max: quota.max[name] })),
    quota.maxApplications > 0 && meter("applications", { used: quota.runningApplications, max: quota.maxApplications }),
  ];
  return table(accounts, [
    [
      "Account",
      (quota) => [quota.account, " ", quota.inTheWay && h("span", { class: "badge bad" }, "in the way")],
      "name",
    ],
    ["Usage", (quota) => h("div", { class: "meters" }, meters(quota)), "wide"],
  ]);
}

function filteredNodes({ nodes, removed, left }) {
  let remaining = nodes;
  const rows = [
    { count: number(nodes), text: "in the cluster", remaining },
    ...removed.map((row) => ({ ...row, count: `−${number(row.nodes)}`, remaining: (remaining -= row.nodes) })),
    { count: number(left), text: "left", remaining: left },
  ];
  return table(rows, [
    ["Nodes", (row) => row.count, "figure"],
    ["Remaining", (row) => bar(row.remaining / nodes, ""), "gauge"],
    ["Cause", (row) => row.text, "prose"],
    ["For example", (row) => links("node", row.examples ?? [])],
  ]);
}

function deviceRequest({ claim, request, count, deviceClass, selectors, matching, free, holders }, subject) {
  const owner = claim ? ["Claim ", claimLink(claim, subject)] : "Extended resources";
  const columns = [
    ["Node", (holder) => link("node", holder.node)],
    ["Devices", (holder) => holder.count ?? holder.devices.join(", ")],
    ...(deviceClass ? [["Held by claim", heldBy]] : []),
    ["For", (holder) => holder.pods.map((pod, index) => [index > 0 && ", ", pod.includes(" ") ? pod : link("pod", pod)])],
  ];
  return [
    h(
      "p",
      {},
      owner,
      `, request ${request}: ${count || "all"}${deviceClass && ` of class ${deviceClass}`}. `,
      muted(`${number(matching)} match and ${number(free)} are free on the nodes that got this far.`),
    ),
    selectors.length > 0 && tags(selectors),
    holders.length > 0 && table(holders, columns),
  ];
}

function heldBy({ claim, deleting }) {
  return [claim ? link("claim", claim) : muted("one to come"), deleting && [" ", badge("Failed", "being deleted")]];
}

// A pod names its claims without their namespace, which is its own.
function claimLink(claim, subject) {
  return link("claim", `${subject.split("/")[0]}/${claim}`, claim);
}

function allocated(devices, { kind, name }) {
  return table(devices, [
    ["Device", ({ driver, pool, device }) => link("device", `${driver}/${pool}/${device}`, device), "name"],
    ["Pool", (device) => device.pool],
    ["Driver", (device) => device.driver],
    ["Request", (device) => device.request],
    ...(kind === "claim" ? [] : [["Claim", (device) => device.claim && claimLink(device.claim, name)]]),
  ]);
}

function gang({ name, state, reason, style, timeoutSeconds, groups }) {
  const counts = {
    "Min member": "minMember",
    Pods: "pods",
    Placed: "placed",
    Reserved: "keptFor",
    Succeeded: "succeeded",
  };
  const timeout = timeoutSeconds ? `a timeout of ${plural(timeoutSeconds, "second")}` : "no timeout";
  const figures = Object.entries(counts).map(([title, field]) => [title, (group) => number(group[field]), "figure"]);
  return [
    h("p", {}, badge(state), ` ${name}: ${reason}. ${style} style, with ${timeout}.`),
    table(groups, [["Task group", (group) => group.name, "name"], ...figures]),
  ];
}

function preemption({ text, victims }) {
  const columns = [
    ["Victim", (victim) => link("pod", victim.name), "name"],
    ["Node", (victim) => link("node", victim.node)],
    ["Queue", (victim) => victim.queue && link("queue", victim.queue)],
  ];
  return [h("p", {}, sentence(text)), victims.length > 0 && table(victims, columns)];
}

function reasons(entries) {
  return table(entries, [
    ["Pods", (entry) => number(entry.pods), "figure"],
    ["For example", (entry) => link("pod", entry.example), "name"],
    ["Why", (entry) => entry.text, "wide"],
  ]);
}
