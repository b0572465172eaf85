// The state machines, with the number of objects in each state.

import { addressOf } from "./address.js";
import { diagram } from "./diagram.js";
import { h } from "./dom.js";
import { badge, card, choice, heading, table } from "./widgets.js";

const MACHINES = { node: "Nodes", application: "Applications", task: "Pods", gang: "Gangs" };
const LISTS = { node: "nodes", application: "apps" };

const COLUMNS = [
  ["Event", ([step]) => step.event, "name"],
  ["From", (steps) => steps.map((step) => [badge(step.from), " "])],
  ["To", ([step]) => badge(step.to)],
];

export async function statesPage(get, { name }) {
  const kind = Object.hasOwn(MACHINES, name) ? name : "node";
  const machine = await get(`fsm/${kind}`);
  const choices = Object.entries(MACHINES).map(([each, title]) =>
    choice(addressOf("states", each), each === kind, title),
  );
  const listOf = (state) => kind in LISTS && addressOf(LISTS[kind], "", { state });
  return [
    heading("State machines"),
    h("div", { class: "toolbar" }, h("nav", { "aria-label": "Machines" }, choices)),
    card("", h("div", { class: "scroller" }, diagram(machine, listOf))),
    card("", table([...Map.groupBy(machine.transitions, (step) => step.event).values()], COLUMNS)),
  ];
}
