// The page of one pod, application, node, claim or queue: its explanation, and its timeline.

import { h } from "./dom.js";
import { evidence } from "./evidence.js";
import { clock, sentence } from "./format.js";
import { badge, card, heading, muted, table, tags } from "./widgets.js";

const KINDS = { pod: "Pod", app: "Application", node: "Node", claim: "Claim", queue: "Queue" };
const WITH_HISTORY = ["pod", "app", "node"];

const TIMELINE = [
  ["Time", (step) => h("time", { datetime: step.time, title: step.time }, clock(step.time))],
  ["Event", (step) => step.event],
  ["Change", (step) => [badge(step.from), " → ", badge(step.to)]],
  ["Cause", (step) => step.cause, "prose"],
];

export async function subjectPage(get, { view: kind, name }) {
  const path = `${kind}/${encodeURIComponent(name)}`;
  const [explanation, history, nodes] = await Promise.all([
    get(`explain/${path}`).catch(ifUnknown((message) => ({ summary: sentence(message) }))),
    WITH_HISTORY.includes(kind) && get(`history/${path}`).catch(ifUnknown(() => null)),
    kind === "node" && name && get("dashboard/nodes", { name }),
  ]);
  const node = nodes && nodes.items[0];
  return [
    heading([muted(KINDS[kind]), " ", name], explanation.state && badge(explanation.state)),
    h("p", { class: "summary" }, explanation.summary),
    explanation.incomplete && h("p", { class: "muted" }, `Only part is shown: ${explanation.incomplete}.`),
    evidence(node?.devices?.total ? { ...explanation, inventory: node.devices } : explanation),
    history &&
      card(
        "Timeline",
        table(history.items.toReversed(), TIMELINE, (step) => step.time + step.event),
      ),
    node && card("Labels", tags(Object.entries(node.labels).map((label) => label.join("=")))),
  ];
}

// An object that is gone may still have a timeline, and another scheduler's pod has none.
function ifUnknown(fallback) {
  return (error) => {
    if (error.status !== 404) throw error;
    return fallback(error.message);
  };
}
