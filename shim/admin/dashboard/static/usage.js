// Who has used how much, over time and in total.

import { hereWith } from "./address.js";
import { h, svg } from "./dom.js";
import { clock, isBytes, number, plural, resourceLabel, sentence } from "./format.js";
import { card, choice, empty, heading, link, muted, table } from "./widgets.js";

const BY = { queue: "Queue", user: "User", namespace: "Namespace", app: "Application" };
const SINCE = ["1d", "7d", "30d", "90d"];
const OTHERS = "(others)";
const MAX_LISTED = 100;
const HEIGHT = 200;
const WAIT_UNITS = [
  ["h", 3_600],
  ["min", 60],
  ["s", 1],
];

export async function usagePage(get, { parameters }) {
  const by = Object.hasOwn(BY, parameters.by) ? parameters.by : "queue";
  const since = SINCE.includes(parameters.since) ? parameters.since : "7d";
  const report = await get("usage", { by, since, limit: MAX_LISTED, chart: "true" });
  const held = report.items.flatMap((item) => Object.keys({ ...item.usedHours, ...item.reservedHours }));
  // Devices first, as they are what is scarce.
  const resources = [...new Set(held)].filter((name) => name !== "pods").sort((a, b) => order(a) - order(b));
  const resource = resources.includes(parameters.resource) ? parameters.resource : resources[0];
  const unit = resource && `${resourceLabel(resource)}${isBytes(resource) ? " GiB" : ""} hours`;
  const hours = (amounts) => (amounts[resource] ?? 0) / (isBytes(resource) ? 2 ** 30 : 1);
  return [
    heading("Usage"),
    h(
      "div",
      { class: "choices" },
      choices("by", Object.keys(BY), by, (each) => BY[each]),
      choices("since", SINCE, since),
      choices("resource", resources, resource, resourceLabel),
    ),
    report.notStored && h("p", {}, sentence(`A restart would lose recent usage, as ${report.notStored}`)),
    resource ? card(`Used ${unit} in each ${report.stepSeconds > 3_600 ? "day (UTC)" : "hour"}`, chart(report, hours)) : [],
    card("", report.items.length ? totals(report, hours) : empty("Nothing was used in this time.")),
    h(
      "p",
      { class: "muted" },
      `From ${clock(report.since)}. Preempted hours are part of the used ones; reserved hours are not.`,
      report.total > MAX_LISTED && ` Not listed: ${plural(report.total - MAX_LISTED, "smaller one")}.`,
    ),
  ];
}

const order = (name) => (name.includes("/") ? (isBytes(name) ? 1 : 0) : name === "cpu" ? 2 : 3);
const figure = (value) => number(Number(value.toPrecision(4)));

function choices(parameter, values, chosen, label = String) {
  const one = (value) => choice(hereWith({ [parameter]: value }), value === chosen, label(value));
  return h("nav", { "aria-label": parameter }, values.map(one));
}

function chart({ series, since, until, stepSeconds }, hours) {
  const step = (time) => Math.floor(Date.parse(time) / 1000 / stepSeconds);
  const [first, count] = [step(since), step(until) - step(since) + 1];
  const stacks = new Map();
  const colour = (name, index) => (name === OTHERS ? "plain" : `c${index}`);
  const blocks = series.flatMap(({ name, points }, index) =>
    points.map(({ time, usedHours }) => {
      const value = hours(usedHours);
      stacks.set(time, (stacks.get(time) ?? 0) + value);
      return { name, time, value, top: stacks.get(time), tone: colour(name, index) };
    }),
  );
  const most = Math.max(0, ...stacks.values());
  const block = ({ name, time, value, top, tone }) =>
    svg(
      "rect",
      {
        class: tone,
        x: `${(100 * (step(time) - first + 0.1)) / count}%`,
        width: `${80 / count}%`,
        y: HEIGHT * (1 - top / most),
        height: (HEIGHT * value) / most,
      },
      svg("title", {}, `${name}: ${figure(value)} from ${clock(time)}`),
    );
  return h(
    "div",
    { class: "chart" },
    muted(figure(most)),
    svg("svg", { height: HEIGHT, role: "img", "aria-label": "Usage over time" }, blocks.filter(({ value }) => value).map(block)),
    h("div", { class: "axis" }, muted(clock(since)), muted(clock(until))),
    h(
      "div",
      { class: "devices" },
      series.map(({ name }, index) => h("span", { class: `holder ${colour(name, index)}` }, name)),
    ),
  );
}

function totals({ by, items }, hours) {
  const name = (item) => (by === "queue" && item.name !== OTHERS ? link("queue", item.name) : item.name);
  const wait = (key) => (item) => {
    const [unit, size] = WAIT_UNITS.find(([, size]) => item[key] >= size) ?? WAIT_UNITS.at(-1);
    return item.pods ? `${number(Number((item[key] / size).toFixed(1)))} ${unit}` : "";
  };
  const columns = [
    [BY[by], (item) => [name(item), item.namespace && [" ", muted(item.namespace)]], "name"],
    ["Used hours", (item) => figure(hours(item.usedHours)), "figure"],
    ["Reserved", (item) => figure(hours(item.reservedHours)), "figure"],
    ["Preempted", (item) => figure(hours(item.preemptedHours)), "figure"],
    ["Pods", (item) => number(item.pods), "figure"],
    ["Mean wait", wait("meanWaitSeconds"), "figure"],
    ["Longest wait", wait("longestWaitSeconds"), "figure"],
  ];
  return table(items, columns, (item) => `${item.namespace} ${item.name}`);
}
