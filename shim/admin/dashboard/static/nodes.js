// The list of nodes.

import { deviceMap } from "./devices.js";
import { h } from "./dom.js";
import { isExtended, number, plural } from "./format.js";
import { badge, card, filterBox, heading, link, meter, muted, nothing, pager, stateChoices, table, tiles } from "./widgets.js";

const COLUMNS = [
  ["Node", (node) => link("node", node.name), "name"],
  ["State", (node) => badge(node.state)],
  ["CPU", (node) => nodeMeter(node, "vcore", false), "gauge"],
  ["Memory", (node) => nodeMeter(node, "memory", false), "gauge"],
  ["Pods", (node) => number(node.used.pods ?? 0), "figure"],
  ["Devices", (node) => [devices(node), node.note && h("div", {}, muted(node.note))], "wide"],
];

export async function nodesPage(get, { parameters: { q, state, page } }) {
  const [nodes, gpus] = await Promise.all([
    get("dashboard/nodes", { q, state, page }),
    get("fragmentation").catch(() => null), // the nodes are there without the core
  ]);
  const none = q || state ? "No node matches." : "The cluster has no nodes.";
  return [
    heading("Nodes", filterBox("Filter by name, or by label selector")),
    gpus?.gpus > 0 && fragmentation(gpus),
    h("div", { class: "toolbar" }, stateChoices(nodes.states, state, ["Removed"]), pager(nodes)),
    card("", nodes.total ? table(nodes.items, COLUMNS, (node) => node.name) : nothing(nodes, none)),
  ];
}

function fragmentation({ gpus, freeGpus, strandedGpus, gpuNodes, wholeFreeNodes, largestJob }) {
  return tiles([
    ["Free GPUs", number(freeGpus), `of ${number(gpus)}`],
    ["Stranded GPUs", number(strandedGpus), "that the usual pods cannot use"],
    ["Whole free nodes", number(wholeFreeNodes), `of ${number(gpuNodes)}`],
    ["Largest job that fits", plural(largestJob.pods, "pod"), `of ${plural(largestJob.gpusPerPod, "GPU")}`],
  ]);
}

function nodeMeter(node, name, labelled = true) {
  return node.state !== "Removed" && meter(name, { used: node.used[name], reserved: node.devices?.reserved?.[name], max: node.capacity[name] ?? 0, labelled });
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
