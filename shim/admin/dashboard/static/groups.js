// The node groups.

import { h } from "./dom.js";
import { age, number, plural } from "./format.js";
import { badge, bar, card, empty, heading, link, muted, table } from "./widgets.js";

const MAX_LISTED = 100;

const COLUMNS = [
  ["Group", (group) => group.id, "name"],
  ["State", (group) => [badge(group.state), " ", muted(group.reason)]],
  ["Size", size, "gauge"],
  ["Ready", (group) => number(group.ready), "figure"],
  ["Upcoming", (group) => number(group.upcoming), "figure"],
  [
    "Last decision",
    (group) => [group.lastDecision, group.lastDecisionTime && muted(` ${age(group.lastDecisionTime)} ago`)],
    "prose",
  ],
];
const IDLE_COLUMNS = [
  ["Node", (row) => link("node", row.node), "name"],
  ["Group", (row) => row.group],
  ["Status", (row) => row.status, "prose"],
];

export async function groupsPage(get) {
  const { items: groups } = await get("groups");
  const idle = groups.flatMap(idleNodes);
  const none = "There are no node groups. Give them to ykshim run with --nodes.";
  return [
    heading("Node groups"),
    card("", groups.length ? table(groups, COLUMNS, (group) => group.id) : empty(none)),
    idle.length > 0 &&
      card(
        "Little-used nodes",
        table(idle.slice(0, MAX_LISTED), IDLE_COLUMNS, (row) => row.node),
        idle.length > MAX_LISTED && h("p", { class: "muted" }, `And ${plural(idle.length - MAX_LISTED, "other")}.`),
      ),
  ];
}

function size({ target, min, max }) {
  const figures = h("span", {}, number(target), muted(` in ${number(min)}–${number(max)}`));
  return h("div", { class: "meter" }, h("div", {}, figures), bar(target / max, "", min / max));
}

function idleNodes(group) {
  const row = (node, status) => ({ node, status, group: group.id });
  return [
    ...group.draining.map((node) => row(node, "being drained")),
    ...Object.entries(group.unneeded).map(([node, time]) => row(node, `unneeded for ${age(time)}`)),
    ...Object.entries(group.kept).map(([node, why]) => row(node, `kept: ${why}`)),
  ];
}
