// The list of nodes.

import { hereWith } from "./address.js";
import { deviceMap } from "./devices.js";
import { h } from "./dom.js";
import { isExtended, number } from "./format.js";
import { badge, card, choice, empty, filterBox, heading, link, meter, muted, pager, table } from "./widgets.js";

const COLUMNS = [
  ["Node", (node) => link("node", node.name), "name"],
  ["State", (node) => badge(node.state)],
  ["CPU", (node) => nodeMeter(node, "vcore", false), "gauge"],
  ["Memory", (node) => nodeMeter(node, "memory", false), "gauge"],
  ["Pods", (node) => number(node.used.pods ?? 0), "figure"],
  ["Devices", devices, "wide"],
];

export async function nodesPage(get, { parameters: { q, state, page } }) {
  const nodes = await get("dashboard/nodes", { q, state, page });
  const none = q || state ? "No node matches." : "The cluster has no nodes.";
  return [
    heading("Nodes", filterBox("Filter by name, or by label=value")),
    h("div", { class: "toolbar" }, stateChoices(nodes.states, state), pager(nodes)),
    card("", nodes.total ? table(nodes.items, COLUMNS, (node) => node.name) : empty(none)),
  ];
}

function nodeMeter(node, name, labelled = true) {
  return meter(name, { used: node.used[name], max: node.capacity[name] ?? 0, labelled });
}

function stateChoices(counts, chosen) {
  const all = Object.values(counts).reduce((sum, count) => sum + count, 0);
  const states = Object.entries(chosen ? { ...counts, [chosen]: counts[chosen] ?? 0 } : counts);
  return h(
    "nav",
    { "aria-label": "States" },
    choice(hereWith({ state: "" }), !chosen, "All", " ", muted(number(all))),
    states.map(([state, count]) => choice(hereWith({ state }), state === chosen, state, " ", muted(number(count)))),
  );
}

function devices(node) {
  const extended = Object.keys(node.capacity).filter(isExtended);
  return [
    node.devices.total > 0 && deviceMap(node.devices),
    extended.length > 0 &&
      h(
        "div",
        { class: "meters" },
        extended.map((name) => nodeMeter(node, name)),
      ),
  ];
}
