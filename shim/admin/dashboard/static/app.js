// Shows the page that the address names, and keeps it fresh.

import { addressOf, here, hereWith } from "./address.js";
import { get, token } from "./api.js";
import { h, update } from "./dom.js";
import { clock, number, sentence } from "./format.js";
import { groupsPage } from "./groups.js";
import { nodesPage } from "./nodes.js";
import { queuesPage } from "./queues.js";
import { statesPage } from "./states.js";
import { subjectPage } from "./subject.js";
import { waitingPage } from "./waiting.js";
import { badge, empty, heading, muted } from "./widgets.js";

const MIN_PAUSE_MS = 2_000;
const MAX_PAUSE_MS = 30_000;
// A pause is this many times as long as the requests before it, so a busy scheduler is asked less often.
const PAUSE_FACTOR = 20;
const TYPING_MS = 150;

const TABS = { queues: "Queues", nodes: "Nodes", waiting: "Waiting", states: "States", groups: "Node groups" };
const TAB_OF = { queue: "queues", node: "nodes" };
const PAGES = new Map([
  ["queues", queuesPage],
  ["nodes", nodesPage],
  ["waiting", waitingPage],
  ["states", statesPage],
  ["groups", groupsPage],
  ...["pod", "app", "node", "claim", "queue"].map((kind) => [kind, subjectPage]),
]);

const byId = (id) => document.getElementById(id);
const [main, signIn] = [byId("page"), byId("sign-in")];

let round = new AbortController();
let timer;
let overview = { groups: [] };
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
    fetchOverview(ask),
    (PAGES.get(place.view) ?? lostPage)(ask, place),
  ]);
  if (signal.aborted) return;
  const error = content.reason ?? status.reason;
  if (error?.status === 401 || (error?.status === 403 && token.get())) return askForToken(error);
  overview = status.value ?? overview;
  showHeader(place, status.value);
  showPage(place, content.value);
  showNotice(error, content.status === "rejected");
  refreshIn(Math.min(MAX_PAUSE_MS, Math.max(MIN_PAUSE_MS, error ? 0 : PAUSE_FACTOR * (performance.now() - started))));
}

async function fetchOverview(ask) {
  const [summary, leader, groups] = await Promise.all([ask("dashboard/summary"), ask("leader"), ask("groups")]);
  return { ...summary, ...leader, groups: groups.items };
}

function lostPage() {
  return [heading("No such page"), empty("The dashboard has nothing at this address.")];
}

function showHeader({ view, name }, status) {
  const counts = { nodes: overview.nodes, waiting: overview.waitingPods, groups: overview.groups.length };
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
      .filter(([each]) => each !== "groups" || counts.groups)
      .map(tab),
  );
  update(byId("role"), status ? role(status) : h("span", { class: "badge bad" }, "Offline"));
  document.title = `${name || (PAGES.has(view) && TABS[view]) || "No such page"} · ykshim`;
}

function role({ role, identity, leader }) {
  if (role === "standby") return [`${leader || "Nobody"} leads `, badge("Standby")];
  return [identity && `${identity} leads `, h("span", { class: "badge good" }, "Live")];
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

function showNotice(error, isStale) {
  const trouble = error?.message ?? (overview.notReady && `The scheduler is not ready: ${overview.notReady}`);
  const dated = isStale && shown?.time && ` This page is from ${clock(shown.time)}.`;
  update(byId("notice"), trouble && h("p", {}, sentence(trouble), dated, error && " Trying again."));
  main.classList.toggle("stale", isStale);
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
  history.replaceState(null, "", hereWith({ q: event.target.value }));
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
