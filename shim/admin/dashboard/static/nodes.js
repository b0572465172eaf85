// The list of nodes.

import { deviceMap } from "./devices.js";
import { h } from "./dom.js";
import { isExtended, number } from "./format.js";
import { badge, card, filterBox, heading, link, meter, muted, nothing, pager, stateChoices, table } from "./widgets.js";

const COLUMNS = [
  ["Node", (node) => link("node", node.name), "name"],
  ["State", (node) => badge(node.state)],
  ["CPU", (node) => nodeMeter(node, "vcore", false), "gauge"],
  ["Memory", (node) => nodeMeter(node, "memory", false), "gauge"],
  ["Pods", (node) => number(node.used.pods ?? 0), "figure"],
  ["Devices", (node) => [devices(node), node.note && h("div", {}, muted(node.note))], "wide"],
];

export async function nodesPage(get, { parameters: { q, state, page } }) {
  const nodes = await get("dashboard/nodes", { q, state, page });
  const none = q || state ? "No node matches." : "The cluster has no nodes.";
  return [
    heading("Nodes", filterBox("Filter by name, or by label selector")),
    h("div", { class: "toolbar" }, stateChoices(nodes.states, state, ["Removed"]), pager(nodes)),
    card("", nodes.total ? table(nodes.items, COLUMNS, (node) => node.name) : nothing(nodes, none)),
  ];
}

function nodeMeter(node, name, labelled = true) {
  return node.state !== "Removed" && meter(name, { used: node.used[name], max: node.capacity[name] ?? 0, labelled });
}

function devices(node) {
  const extended = Object.keys(node.capacity).filter(isExtended);
  return [
    node.devices ? node.devices.total > 0 && deviceMap(node.devices) : muted("unknown while the core is away"),
    extended.length > 0 &&
      h(
        "div",
        { class: "meters" },
        extended.map((name) => nodeMeter(node, name)),
      ),
  ];
}
