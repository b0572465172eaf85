// Amounts, counts and times as text.

const CLASS_DOMAIN = ".deviceclass.resource.k8s.io/";
const DEVICES_SUFFIX = `${CLASS_DOMAIN}devices`;
const BYTE_UNITS = ["", "Ki", "Mi", "Gi", "Ti", "Pi", "Ei"];
const AGE_UNITS = [
  ["d", 86_400],
  ["h", 3_600],
  ["m", 60],
];
const NUMBERS = new Intl.NumberFormat("en", { maximumFractionDigits: 3 });

export const number = (value) => NUMBERS.format(value);
export const plural = (count, noun) => `${number(count)} ${noun}${count === 1 ? "" : "s"}`;
export const sentence = (text) => text.charAt(0).toUpperCase() + text.slice(1) + (/[.?]$/.test(text) ? "" : ".");
export const resourceLabel = (name) =>
  name === "vcore" ? "cpu" : name.replace(DEVICES_SUFFIX, "").replace(CLASS_DOMAIN, "/");

// Extended resources and device classes: those that tell one node from another.
export const isExtended = (name) => (name.includes(CLASS_DOMAIN) ? name.endsWith(DEVICES_SUFFIX) : name.includes("/"));

// CPU and memory first. What every node offers and few pods ask for is left out, unless `limits` has it.
export function resourceNames(amounts, limits = {}) {
  const others = Object.keys({ ...amounts, ...limits }).filter((name) => isExtended(name) || name in limits);
  const first = ["vcore", "memory"].filter((name) => name in amounts || name in limits);
  return [...new Set([...first, ...others.sort()])];
}

export const isBytes = (name) => /^((.*\/)?memory|ephemeral-storage|hugepages-.*)$/.test(name);

export function amount(name, value) {
  if (name === "vcore") return number(value / 1000);
  if (!isBytes(name) || value < 1024) return number(value);
  const power = Math.floor(Math.log2(value) / 10);
  return number(Number((value / 1024 ** power).toFixed(1))) + BYTE_UNITS[power];
}

export function amounts(resources) {
  return resourceNames(resources).map((name) => `${amount(name, resources[name])} ${resourceLabel(name)}`);
}

export function age(time) {
  const seconds = Math.max(0, (Date.now() - new Date(time)) / 1000);
  const [unit, size] = AGE_UNITS.find(([, size]) => seconds >= size) ?? ["s", 1];
  return `${Math.floor(seconds / size)}${unit}`;
}

export function clock(time) {
  return new Date(time).toLocaleString(undefined, { dateStyle: "medium", timeStyle: "medium", hourCycle: "h23" });
}
