// The list of waiting pods.

import { h } from "./dom.js";
import { age, amounts, clock, plural } from "./format.js";
import { card, empty, filterBox, heading, link, pager, table } from "./widgets.js";

const COLUMNS = [
  ["Pod", (pod) => link("pod", pod.name), "name"],
  ["Queue", (pod) => pod.queue && link("queue", pod.queue)],
  ["Application", (pod) => link("app", pod.application)],
  ["Asks for", (pod) => [...amounts(pod.requests), ...(pod.claims ? [plural(pod.claims, "claim")] : [])].join(", ")],
  ["Age", (pod) => h("span", { title: clock(pod.created) }, age(pod.created)), "figure"],
  ["Why it waits", (pod) => pod.reason, "prose"],
];

export async function waitingPage(get, { parameters: { q, page } }) {
  const pods = await get("dashboard/waiting", { q, page });
  const none = q ? "No waiting pod matches." : "No pod is waiting.";
  return [
    heading("Waiting pods", filterBox("Filter by name, application or reason")),
    pager(pods),
    card("", pods.total ? table(pods.items, COLUMNS, (pod) => pod.name) : empty(none)),
  ];
}
