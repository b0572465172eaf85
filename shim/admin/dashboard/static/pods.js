// Lists of pods: the page of those that wait, and the list on the page of a queue, application or node.

import { h } from "./dom.js";
import { age, amounts, clock, plural } from "./format.js";
import { badge, card, filterBox, heading, link, nothing, pager, select, table } from "./widgets.js";

const COLUMNS = {
  name: ["Pod", (pod) => link("pod", pod.name), "name"],
  state: ["State", (pod) => badge(pod.state)],
  queue: ["Queue", (pod) => pod.queue && link("queue", pod.queue)],
  app: ["Application", (pod) => pod.application && link("app", pod.application)],
  requests: ["Asks for", (pod) => [...amounts(pod.requests), ...claims(pod)].join(", ")],
  age: ["Age", (pod) => h("span", { title: clock(pod.created) }, age(pod.created)), "figure"],
  reason: ["Why it waits", (pod) => pod.reason, "prose"],
  node: ["Node, or why it waits", (pod) => (pod.node ? link("node", pod.node) : pod.reason), "prose"],
};

const claims = (pod) => (pod.claims ? [plural(pod.claims, "claim")] : []);
const columnsWithout = (...names) => Object.keys(COLUMNS).flatMap((name) => (names.includes(name) ? [] : [COLUMNS[name]]));

export async function waitingPage(get, { parameters: { q, queue, page } }) {
  const [pods, queues] = await Promise.all([
    get("dashboard/pods", { waiting: "true", q, queue, page }),
    get("queues").catch(() => ({ items: [] })), // the pods are there without the core
  ]);
  const paths = queues.items.filter((each) => each.waitingPods > 0 && each.path !== "root").map((each) => each.path);
  const none = q || queue ? "No waiting pod matches." : "No pod is waiting.";
  return [
    heading("Waiting pods", filterBox("Filter by name, reason or label selector"), select("queue", "All queues", paths)),
    pager(pods),
    card("", pods.total ? table(pods.items, columnsWithout("state", "node"), (pod) => pod.name) : nothing(pods, none)),
  ];
}

export async function podsOf(get, kind, name, page) {
  const pods = await get("dashboard/pods", { [kind]: name, page });
  const columns = columnsWithout("reason", kind === "app" && "queue", kind);
  return pods.total > 0 && card("Pods", pager(pods, "page", "Pages of pods"), table(pods.items, columns, (pod) => pod.name));
}
