// Shows the page that the address names, and keeps it fresh.

import { addressOf, here, hereWith } from "./address.js";
import { get, token } from "./api.js";
import { appsPage } from "./apps.js";
import { h, update } from "./dom.js";
import { age, clock, number, sentence } from "./format.js";
import { groupsPage } from "./groups.js";
import { nodesPage } from "./nodes.js";
import { waitingPage } from "./pods.js";
import { queuesPage } from "./queues.js";
import { statesPage } from "./states.js";
import { subjectPage } from "./subject.js";
import { usagePage } from "./usage.js";
import { empty, heading, muted } from "./widgets.js";

const MIN_PAUSE_MS = 2_000;
const MAX_PAUSE_MS = 30_000;
// A pause is this many times as long as the requests before it, so a busy scheduler is asked less often.
const PAUSE_FACTOR = 20;
const TYPING_MS = 150;

const TABS = {
  queues: "Queues",
  apps: "Applications",
  waiting: "Waiting",
  usage: "Usage",
  nodes: "Nodes",
  states: "States",
  groups: "Node groups",
};
const CLUSTER_TABS = ["nodes", "states"]; // not for someone who may see only one namespace
const TAB_OF = { queue: "queues", app: "apps", node: "nodes", device: "nodes" };
const PAGES = new Map([
  ["queues", queuesPage],
  ["apps", appsPage],
  ["nodes", nodesPage],
  ["waiting", waitingPage],
  ["usage", usagePage],
  ["states", statesPage],
  ["groups", groupsPage],
  ...["pod", "app", "node", "claim", "queue", "device"].map((kind) => [kind, subjectPage]),
]);

const byId = (id) => document.getElementById(id);
const [main, signIn] = [byId("page"), byId("sign-in")];

let round = new AbortController();
let timer;
let overview = {};
let shown = null; // the subject on screen, and when it was fetched

function refreshIn(milliseconds) {
  round.abort();
  clearTimeout(timer);
  if (!document.hidden) timer = setTimeout(refresh, milliseconds);
}

async function refresh() {
  const { signal } = (round = new AbortController());
  const ask = (path, parameters) => get(path, parameters, signal);
  const [place, started] = [here(), performance.now()];
  const [status, content] = await Promise.allSettled([
    ask("dashboard/summary"),
    (PAGES.get(place.view) ?? lostPage)(ask, place),
  ]);
  if (signal.aborted) return;
  const error = content.reason ?? status.reason;
  if (error?.status === 401 || (error?.status === 403 && token.get())) return askForToken(error);
  overview = status.value ?? overview;
  showHeader(place, status.value);
  showPage(place, content.value);
  showNotice(error, content.status === "rejected", status.value);
  refreshIn(Math.min(MAX_PAUSE_MS, Math.max(MIN_PAUSE_MS, error ? 0 : PAUSE_FACTOR * (performance.now() - started))));
}

function lostPage() {
  return [heading("No such page"), empty("The dashboard has nothing at this address.")];
}

function showHeader({ view, name }, status) {
  const counts = { nodes: overview.nodes, waiting: overview.waitingPods, groups: overview.groups };
  const tab = ([each, title]) =>
    h(
      "a",
      { href: addressOf(each), "aria-current": each === (TAB_OF[view] ?? view) && "page" },
      title,
      counts[each] > 0 && [" ", muted(number(counts[each]))],
    );
  update(
    byId("tabs"),
    Object.entries(TABS)
      .filter(([each]) => (each === "groups" ? counts.groups : !(overview.namespace && CLUSTER_TABS.includes(each))))
      .map(tab),
  );
  update(byId("role"), health(status));
  document.title = `${name || (PAGES.has(view) && TABS[view]) || "No such page"} · ykshim`;
}

function health(status) {
  if (!status) return h("span", { class: "badge bad" }, "Offline");
  const { leader, namespace, notReady, staleSeconds } = status;
  const [kind, text] = staleSeconds ? ["bad", "Stale"] : notReady ? ["bad", "Not scheduling"] : ["good", "Live"];
  return [namespace ? `Namespace ${namespace} ` : leader && `${leader} leads `, h("span", { class: `badge ${kind}` }, text)];
}

// Without new content the old stays, if it is of the same subject.
function showPage({ view, name }, content) {
  const subject = addressOf(view, name);
  const moved = shown !== null && shown.subject !== subject;
  signIn.hidden = true;
  if (!content && !moved) return;
  update(main, h("div", { "data-key": view }, content));
  shown = { subject, time: content && Date.now() };
  if (moved && !main.contains(document.activeElement)) {
    main.focus({ preventScroll: true });
    scrollTo(0, 0);
  }
}

function showNotice(error, isStale, status) {
  const { notReady, staleSeconds, configurationProblem } = status ?? {};
  const since = (time) => `${clock(time)}, ${age(time)} ago`;
  const dated = isStale && shown?.time && ` This page is from ${since(shown.time)}.`;
  const old = staleSeconds > 0 && ` What it knows of the cluster is from ${since(Date.now() - 1000 * staleSeconds)}.`;
  update(
    byId("notice"),
    notReady && h("p", {}, sentence(`The scheduler is not ready: ${notReady}`), old, error?.message === notReady && dated),
    error && error.message !== notReady && h("p", {}, sentence(error.message), dated, " Trying again."),
    configurationProblem && h("p", {}, sentence(`The latest queue configuration is invalid and not in force: ${configurationProblem}`)),
  );
  main.classList.toggle("stale", isStale || staleSeconds > 0);
}

function askForToken(error) {
  update(byId("notice"), token.get() && h("p", {}, `The token was refused: ${error.message}.`));
  token.forget();
  update(main);
  shown = null;
  signIn.hidden = false;
  byId("token").focus();
}

signIn.addEventListener("submit", (event) => {
  event.preventDefault();
  token.set(byId("token").value.trim());
  signIn.reset();
  refreshIn(0);
});
main.addEventListener("input", (event) => {
  history.replaceState(null, "", hereWith({ [event.target.name]: event.target.value }));
  refreshIn(TYPING_MS);
});
addEventListener("keydown", (event) => {
  if (event.key !== "/" || event.target instanceof HTMLInputElement || !byId("filter")) return;
  event.preventDefault();
  byId("filter").focus();
});
addEventListener("hashchange", () => {
  if (byId("filter")) byId("filter").value = here().parameters.q ?? "";
  refreshIn(0);
});
document.addEventListener("visibilitychange", () => signIn.hidden && refreshIn(0));
refreshIn(0);
