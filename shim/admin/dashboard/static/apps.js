// Lists of applications: the page of all of them, and the list on the page of a queue.

import { h } from "./dom.js";
import { age, amounts, clock, number } from "./format.js";
import { badge, card, filterBox, heading, link, nothing, pager, stateChoices, table } from "./widgets.js";

const COLUMNS = [
  ["Application", (app) => link("app", app.id), "name"],
  ["State", (app) => badge(app.state)],
  ["Queue", (app) => (app.state === "Rejected" ? app.queue : link("queue", app.queue))],
  ["User", (app) => app.user],
  ["Placed", (app) => number(app.placedPods), "figure"],
  ["Waiting", (app) => number(app.waitingPods), "figure"],
  ["Age", (app) => h("span", { title: clock(app.submitted) }, age(app.submitted)), "figure"],
  ["In line", (app) => app.position && number(app.position), "figure"],
  ["Expected start", expectedStart],
  ["Uses, or why not", (app) => [app.message || amounts(app.used).join(", "), reserved(app)], "prose"],
];

function expectedStart({ position, start }) {
  if (!start?.time) return position && h("span", { class: "muted", title: start && `It ${start.text}.` }, "unknown");
  return h("span", { title: `It ${start.text}.` }, start.estimated ? "about " : "by ", clock(start.time));
}

function reserved(app) {
  const held = amounts(app.reserved).join(", ");
  return held && h("div", { class: "muted" }, `${held} reserved`);
}

export async function appsPage(get, { parameters: { q, state, page } }) {
  const apps = await get("dashboard/apps", { ended: "true", q, state, page });
  const none = q || state ? "No application matches." : "There are no applications.";
  return [
    heading("Applications", filterBox("Filter by name, user, queue or label selector")),
    h("div", { class: "toolbar" }, stateChoices(apps.states, state), pager(apps)),
    card("", apps.total ? table(apps.items, COLUMNS) : nothing(apps, none)),
  ];
}

export async function appsOf(get, queue, page) {
  const apps = await get("dashboard/apps", { queue, page });
  return apps.total > 0 && card("Applications", pager(apps, "apps", "Pages of applications"), table(apps.items, COLUMNS));
}
