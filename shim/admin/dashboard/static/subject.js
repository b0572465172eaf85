// The page of one pod, application, node, claim, queue or device: its explanation, and its timeline.

import { appsOf } from "./apps.js";
import { breakable, h } from "./dom.js";
import { evidence } from "./evidence.js";
import { clock, sentence } from "./format.js";
import { podsOf } from "./pods.js";
import { usage } from "./queues.js";
import { badge, card, heading, muted, table, tags } from "./widgets.js";

const KINDS = { pod: "Pod", app: "Application", node: "Node", claim: "Claim", queue: "Queue", device: "Device" };
const WITH_HISTORY = ["pod", "app", "node"];
const WITH_PODS = ["queue", "app", "node"];

const TIMELINE = [
  ["Time", (step) => h("time", { datetime: step.time, title: step.time }, clock(step.time))],
  ["Event", (step) => step.event],
  ["Change", (step) => [badge(step.from), " → ", badge(step.to)]],
  ["Cause", (step) => step.cause, "prose"],
];

export async function subjectPage(get, { view: kind, name, parameters }) {
  const path = `${kind}/${encodeURIComponent(name)}`;
  const isQueue = kind === "queue" && name;
  const [explanation, history, nodes, queues, apps, pods] = await Promise.all([
    get(`explain/${path}`).catch(ifUnknown((message) => ({ summary: sentence(message) }))),
    WITH_HISTORY.includes(kind) && get(`history/${path}`).catch(ifUnknown(() => null)),
    kind === "node" && name && get("dashboard/nodes", { name }),
    (isQueue || kind === "app") && get("queues").catch(() => null), // an explanation outlasts the core
    isQueue && appsOf(get, name, parameters.apps).catch(ifUnknown(() => null)),
    WITH_PODS.includes(kind) && name && podsOf(get, kind, name, parameters.page).catch(ifUnknown(() => null)),
  ]);
  const node = nodes && nodes.items[0];
  const queue = queues && queues.items.find((each) => each.path === (explanation.queue?.path ?? explanation.name));
  // An application's bars are drawn against the limits of its queue.
  const own = kind === "app" && { used: explanation.used ?? {}, reserved: explanation.reserved ?? {}, devicesInUse: {} };
  // These have fuller lists and bars of their own.
  const parts = { ...explanation, inventory: node?.devices?.total ? node.devices : undefined };
  if (WITH_PODS.includes(kind)) delete parts.pods;
  if (queue) delete parts.used;
  return [
    heading([muted(KINDS[kind]), " ", breakable(name)], explanation.state && badge(explanation.state)),
    h("p", { class: "summary" }, explanation.summary),
    explanation.incomplete && h("p", { class: "muted" }, `Only part is shown: ${explanation.incomplete}.`),
    queue && card("Usage", usage(own ? { ...queue, ...own } : queue, queues.items[0])),
    evidence(parts),
    apps,
    pods,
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
