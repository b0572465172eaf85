// A node's devices: as a map with a square for each, and as a table.

import { addressOf } from "./address.js";
import { h } from "./dom.js";
import { number } from "./format.js";
import { badge, link, links, muted, table } from "./widgets.js";

const COLOURS = 5;
const MAX_NAMED = 3;

export function deviceMap({ items, free, total }) {
  const holders = holdersOf(items);
  const named = [...holders.values()]
    .slice(0, MAX_NAMED)
    .map((holder) => h("span", { class: `holder c${holder.colour}` }, link(holder.kind, holder.name)));
  return h(
    "div",
    { class: "devices" },
    h(
      "span",
      { class: "map", "aria-hidden": "true" },
      items.map((device) => square(device, holders)),
    ),
    muted(`${number(free)} of ${number(total)} free`),
    named,
    holders.size > MAX_NAMED && muted(`and ${holders.size - MAX_NAMED} more`),
  );
}

export function deviceTable({ items, total }) {
  const holders = holdersOf(items);
  const columns = [
    [
      "Device",
      (device) =>
        h(
          "span",
          { class: "devices" },
          h("span", { class: "map", "aria-hidden": "true" }, square(device, holders)),
          device.name,
        ),
    ],
    ["Driver", (device) => device.driver],
    ["State", (device) => [badge(device.state), " ", muted(device.taints.join(", "))]],
    ["Claim", (device) => links("claim", device.claims)],
    ["Pods", (device) => links("pod", device.pods)],
  ];
  return [
    table(items, columns),
    total > items.length && h("p", { class: "muted" }, `The first ${items.length} of ${number(total)}.`),
  ];
}

const holderNames = (device) => (device.pods.length ? device.pods : device.claims);

function holdersOf(devices) {
  const holders = new Map();
  for (const device of devices) {
    const [kind, colour] = [device.pods.length ? "pod" : "claim", holders.size % COLOURS];
    for (const name of holderNames(device)) {
      if (!holders.has(name)) holders.set(name, { name, kind, colour });
    }
  }
  return holders;
}

// The keyboard skips the squares: the names beside them lead to the same pages.
function square(device, holders) {
  const holder = holders.get(holderNames(device)[0]);
  if (!holder) return h("span", { class: device.state, title: `${device.name}: ${device.state}` });
  const href = addressOf(holder.kind, holder.name);
  const title = `${device.name}: ${holderNames(device).join(", ")}`;
  return h("a", { class: `held c${holder.colour}`, href, tabindex: -1, title });
}
