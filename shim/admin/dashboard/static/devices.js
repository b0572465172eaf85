// A node's devices: as a map with a square for each, and as a table.

import { addressOf } from "./address.js";
import { h } from "./dom.js";
import { number } from "./format.js";
import { badge, link, links, muted, table } from "./widgets.js";

const COLOURS = 5;
const MAX_NAMED = 3;
const IN_USE = ["allocated", "shared"];

const idOf = ({ driver, pool, name }) => `${driver}/${pool}/${name}`;

export function deviceMap({ items, states, total }) {
  const users = usersOf(items);
  const named = [...users.values()]
    .slice(0, MAX_NAMED)
    .map((user) => h("span", { class: `holder c${user.colour}` }, link(user.kind, user.name)));
  const flagged = Object.entries(states).filter(([state]) => state !== "free" && !IN_USE.includes(state));
  return h(
    "div",
    { class: "devices" },
    h(
      "span",
      { class: "map", "aria-hidden": "true" },
      items.map((device) => square(device, users)),
    ),
    muted(`${number(states.free ?? 0)} of ${number(total)} free`),
    flagged.map(([state, count]) => badge(state, `${number(count)} ${state}`)),
    named,
    users.size > MAX_NAMED && muted(`and ${users.size - MAX_NAMED} more`),
  );
}

export function deviceTable({ items, total }) {
  const users = usersOf(items);
  const name = (device) =>
    h(
      "span",
      { class: "devices" },
      h("span", { class: "map", "aria-hidden": "true" }, square(device, users)),
      link("device", idOf(device), device.name),
    );
  const columns = [
    ["Device", name],
    ["Driver", (device) => device.driver],
    ["State", (device) => [badge(device.state), " ", muted([...device.taints, device.reason].filter(Boolean).join(", "))]],
    ["Holders", (device) => device.holders.map(holderLine), "prose"],
  ];
  return [
    table(items, columns, idOf),
    total > items.length && h("p", { class: "muted" }, `The first ${items.length} of ${number(total)}.`),
  ];
}

export function holderLine({ claim, pods, reservedFor, share }) {
  const amounts = Object.entries(share).map(([name, amount]) => `${amount} ${name}`);
  return h(
    "div",
    { class: "holding" },
    claim && [link("claim", claim), pods.length > 0 && " for "],
    links("pod", pods),
    reservedFor.length > 0 && [" reserved for ", links("app", reservedFor)],
    amounts.length > 0 && muted(` · ${amounts.join(", ")}`),
  );
}

// The pods of a device, or else its claims.
function namesOn({ holders }) {
  return holders.flatMap(({ claim, pods }) =>
    pods.length ? pods.map((name) => ["pod", name]) : claim ? [["claim", claim]] : [],
  );
}

function usersOf(devices) {
  const users = new Map();
  for (const [kind, name] of devices.filter((device) => IN_USE.includes(device.state)).flatMap(namesOn)) {
    if (!users.has(name)) users.set(name, { name, kind, colour: users.size % COLOURS });
  }
  return users;
}

// The keyboard skips the squares: the table on the node's page has the same links.
function square(device, users) {
  const names = namesOn(device).map(([, name]) => name);
  const user = IN_USE.includes(device.state) && users.get(names[0]);
  const title = `${device.name}: ${user ? names.join(", ") : device.state}`;
  const kind = user ? `held c${user.colour}` : IN_USE.includes(device.state) ? "held" : device.state;
  return h("a", { class: kind, href: addressOf("device", idOf(device)), tabindex: -1, title });
}
