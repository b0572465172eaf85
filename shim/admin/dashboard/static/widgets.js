// The pieces that the pages share.

import { addressOf, here, hereWith } from "./address.js";
import { breakable, h, svg } from "./dom.js";
import { amount, number, resourceLabel, sentence } from "./format.js";

const TONES = {
  good: ["Active", "Bound", "Healthy", "Running", "Allocated", "Steady", "free"],
  warn: ["Waiting", "Pending", "Gated", "BackingOff", "BackedOff", "Draining", "Recovering", "overlapped", "reserved", "tainted"],
  bad: ["NotReady", "Rejected", "Failed", "Halted", "unusable"],
};
const HIDDEN = "(hidden)";
const NEARLY_FULL = 0.9;

export const tone = (state) => Object.keys(TONES).find((name) => TONES[name].includes(state)) ?? "plain";
export const badge = (state, text = state) => h("span", { class: `badge ${tone(state)}` }, text);
export const muted = (...text) => h("span", { class: "muted" }, text);
export const empty = (text) => h("p", { class: "empty" }, text);
export const nothing = ({ mistake }, text) => empty(mistake ? sentence(mistake) : text);
// What belongs to a namespace that the user may not see has no name, and no page.
export const link = (kind, name, text = name) =>
  name === HIDDEN ? muted(name) : h("a", { href: addressOf(kind, name) }, breakable(text));
export const links = (kind, names) => names.map((name, index) => [index > 0 && ", ", link(kind, name)]);
export const tags = (texts) =>
  h(
    "p",
    { class: "tags" },
    texts.map((text) => h("code", {}, text)),
  );
export const heading = (title, ...beside) => h("div", { class: "heading" }, h("h1", {}, title), beside);
export const card = (title, ...body) =>
  h("section", { class: "card", "data-key": title }, title && h("h2", {}, title), body);

// A column is `[heading, cellOf]`, and may add a class. `keyOf` tells rows apart from one update to the next.
export function table(items, columns, keyOf = () => null) {
  const head = columns.map(([title, , kind]) => h("th", { scope: "col", class: kind }, title));
  const cells = (item) =>
    columns.map(([title, cellOf, kind]) => h("td", { class: kind, "data-label": title }, h("div", {}, cellOf(item))));
  const rows = items.map((item) => h("tr", { "data-key": keyOf(item) }, cells(item)));
  return h("table", {}, h("thead", {}, h("tr", {}, head)), h("tbody", {}, rows));
}

export function tiles(entries) {
  const tile = ([title, value, note]) =>
    h("div", { class: "card" }, h("dt", {}, title), h("dd", {}, value, " ", muted(note)));
  return h("dl", { class: "tiles" }, entries.map(tile));
}

export function bar(fraction, kind, mark, reserved = 0) {
  const percent = (part) => `${Math.min(100, 100 * part || 0).toFixed(1)}%`;
  return svg(
    "svg",
    { class: `bar ${kind}`, "aria-hidden": "true" },
    svg("rect", { class: "track", y: 3, width: "100%", height: 6, rx: 3 }),
    reserved > 0 && svg("rect", { class: "reserved", y: 3, width: percent(fraction + reserved), height: 6, rx: 3 }),
    svg("rect", { class: "fill", y: 3, width: percent(fraction), height: 6, rx: 3 }),
    mark > 0 && svg("line", { x1: percent(mark), x2: percent(mark), y2: 12 }),
  );
}

// `scale` is the bar's full length, for a resource that has no `max` of its own.
export function meter(name, { used = 0, reserved = 0, max, guaranteed, scale = max, labelled = true }) {
  const figures = [amount(name, used), max !== undefined && muted(` / ${amount(name, max)}`)];
  const promise = guaranteed > 0 && muted(` · ${amount(name, guaranteed)} guaranteed`);
  const kept = reserved > 0 && muted(` · ${amount(name, reserved)} reserved`);
  const length = scale || Math.max(used + reserved, guaranteed ?? 0);
  return h(
    "div",
    { class: "meter", "data-key": name },
    h(
      "div",
      {},
      labelled && h("span", { class: "muted label", title: name }, resourceLabel(name)),
      h("span", {}, figures, kept, promise),
    ),
    bar(used / length, used > 0 && used >= max * NEARLY_FULL ? "warn" : "", guaranteed / length, reserved / length),
  );
}

export function filterBox(label) {
  const value = here().parameters.q;
  return h("input", {
    id: "filter",
    name: "q",
    type: "search",
    value,
    placeholder: label,
    "aria-label": label,
    "aria-keyshortcuts": "/",
  });
}

// Sets the parameter `name` of the address.
export function select(name, all, values) {
  const chosen = here().parameters[name] ?? "";
  const option = (value) => h("option", { value, selected: value === chosen && "", "data-key": value }, value || all);
  return h("select", { name, "aria-label": `Filter by ${name}` }, [...new Set(["", ...values, chosen])].map(option));
}

// Those in `apart` are not among "All".
export function stateChoices(counts, chosen, apart = []) {
  const all = Object.entries(counts).reduce((sum, [state, count]) => sum + (apart.includes(state) ? 0 : count), 0);
  const states = Object.entries(chosen ? { ...counts, [chosen]: counts[chosen] ?? 0 } : counts);
  return h(
    "nav",
    { "aria-label": "States" },
    choice(hereWith({ state: "" }), !chosen, "All", " ", muted(number(all))),
    states.map(([state, count]) => choice(hereWith({ state }), state === chosen, state, " ", muted(number(count)))),
  );
}

export function choice(href, chosen, ...text) {
  return h("a", { href, class: "choice", "data-key": text[0], "aria-current": chosen && "true" }, text);
}

// `parameter` holds the number of the page in the address.
export function pager({ page, pageSize, total }, parameter = "page", label = "Paging") {
  const pages = Math.ceil(total / pageSize);
  const step = (text, to) => {
    const target = Math.min(pages, Math.max(1, to));
    return h(
      "a",
      { class: "choice", href: hereWith({ page: here().parameters.page, [parameter]: target }), "aria-disabled": String(target === page) },
      text,
    );
  };
  const range = `${number((page - 1) * pageSize + 1)}–${number(Math.min(total, page * pageSize))} of ${number(total)}`;
  return (
    pages > 1 &&
    h(
      "nav",
      { class: "pager", "aria-label": label },
      muted(range),
      step("Previous", page - 1),
      step("Next", page + 1),
    )
  );
}
