// The queue tree, under the cluster's totals.

import { h } from "./dom.js";
import { amounts, number, resourceNames } from "./format.js";
import { badge, card, empty, filterBox, heading, link, meter, muted, pager, table, tiles } from "./widgets.js";

const PAGE_SIZE = 100;

export async function queuesPage(get, { parameters }) {
  const [{ items: queues }, nodes] = await Promise.all([get("queues"), get("fsm/node").catch(() => null)]);
  const root = queues[0];
  const found = withAncestors(queues, (parameters.q ?? "").trim().toLowerCase());
  const page = Math.max(1, Math.min(parseInt(parameters.page) || 1, Math.ceil(found.length / PAGE_SIZE)));
  const shown = found.slice((page - 1) * PAGE_SIZE, page * PAGE_SIZE);
  return [
    heading("Queues", filterBox("Filter by path")),
    totals(root, nodes?.states),
    pager({ page, pageSize: PAGE_SIZE, total: found.length }),
    card("", shown.length ? tree(shown, root) : empty("No queue matches.")),
    h(
      "p",
      { class: "muted" },
      "A bar ends at the queue’s max, or at the cluster’s size where it has none. The tick is its guarantee.",
    ),
  ];
}

function withAncestors(queues, text) {
  const paths = new Set();
  for (const { path } of queues.filter((queue) => queue.path.includes(text))) {
    path.split(".").forEach((_, index, parts) => paths.add(parts.slice(0, index + 1).join(".")));
  }
  return queues.filter((queue) => paths.has(queue.path));
}

// Someone who may see only one namespace gets no states of nodes.
function totals(root, states) {
  const nodes = states?.reduce((sum, state) => sum + (state.final ? 0 : state.count), 0);
  const healthy = states?.find((state) => state.name === "Healthy").count;
  return tiles([
    ...(states ? [["Healthy nodes", link("nodes", "", number(healthy)), `of ${number(nodes)}`]] : []),
    ["Running applications", link("apps", "", number(root.runningApplications))],
    ["Placed pods", number(root.placedPods)],
    ["Pods waiting in queues", link("waiting", "", number(root.waitingPods))],
  ]);
}

function tree(queues, root) {
  const columns = [
    ["Queue", queueName, "name"],
    ["Usage", (queue) => usage(queue, root), "wide"],
    [
      "Apps",
      ({ runningApplications: running, maxApplications: max }) => [number(running), max > 0 && muted(` / ${number(max)}`)],
      "figure",
    ],
    ["Placed", (queue) => number(queue.placedPods), "figure"],
    ["Waiting", waiting, "figure"],
  ];
  return table(queues, columns, (queue) => queue.path);
}

function queueName(queue) {
  const parts = queue.path.split(".");
  return h(
    "div",
    { class: "branch" },
    parts.slice(1).map(() => h("span", { class: "twig" })),
    link("queue", queue.path, parts.at(-1)),
    queue.dynamic && muted("dynamic"),
    queue.state !== "Active" && badge(queue.state),
  );
}

export function usage(queue, root) {
  const limits = queue === root ? {} : { ...queue.guaranteed, ...queue.max };
  const one = (name) =>
    meter(name, {
      // A quota is charged for each share of a device, but the cluster's size counts the devices themselves.
      used: (name in limits ? undefined : queue.devicesInUse[name]) ?? queue.used[name],
      reserved: queue.reserved[name],
      max: queue.max[name],
      guaranteed: queue.guaranteed[name],
      scale: queue.max[name] ?? root.max[name],
    });
  const common = resourceNames(root.max);
  const names = new Set([...common, ...resourceNames(queue.used, limits)]);
  return h("div", { class: "meters" }, [...names].map(one));
}

function waiting(queue) {
  const title = amounts(queue.pending).join(", ");
  return queue.waitingPods ? h("span", { class: "badge warn", title }, number(queue.waitingPods)) : muted("0");
}
