// Builds elements, and brings those on screen in line with them. A string only ever becomes a text node.

const PROSE = ["p", "li", "div"];
const LONG_NAME = /\S{24}/;

export function h(tag, attributes, ...children) {
  const wrapped = (child) => (typeof child === "string" && LONG_NAME.test(child) ? breakable(child) : child);
  return fill(document.createElement(tag), attributes, PROSE.includes(tag) ? children.flat(Infinity).map(wrapped) : children);
}

// A long name may wrap after a dot or a slash, as it does after a hyphen.
export const breakable = (text) =>
  text.split(/(?<=[./])(?=[^\d\s])/).map((part, index) => [index > 0 && h("wbr", {}), part]);

export function svg(tag, attributes, ...children) {
  return fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
}

// Changes only what differs, so that focus, scroll and selection last. Siblings are matched by `data-key`, or in order.
export function update(parent, ...children) {
  patchChildren(parent, [...h("div", {}, children).childNodes]);
}

function fill(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (isShown(value)) element.setAttribute(name, value);
  }
  element.append(...children.flat(Infinity).filter((child) => isShown(child) && child !== ""));
  return element;
}

function isShown(value) {
  return value !== false && value !== null && value !== undefined;
}

function patchChildren(parent, wanted) {
  const present = byIdentity(parent.childNodes);
  const fresh = byIdentity(wanted);
  for (const [identity, node] of present) {
    if (!fresh.has(identity)) node.remove();
  }
  let next = parent.firstChild;
  for (const [identity, model] of fresh) {
    const node = present.get(identity) ?? model;
    if (node !== model) patch(node, model);
    if (node === next) next = node.nextSibling;
    else parent.insertBefore(node, next);
  }
}

function byIdentity(nodes) {
  const seen = new Map();
  const found = new Map();
  for (const node of nodes) {
    const kind = `${node.nodeName} ${node.dataset?.key ?? ""}`;
    seen.set(kind, (seen.get(kind) ?? 0) + 1);
    found.set(`${seen.get(kind)} ${kind}`, node);
  }
  return found;
}

function patch(node, model) {
  if (node instanceof Text) {
    if (node.data !== model.data) node.data = model.data;
    return;
  }
  for (const name of node.getAttributeNames()) {
    if (!model.hasAttribute(name)) node.removeAttribute(name);
  }
  for (const { name, value } of model.attributes) {
    if (node.getAttribute(name) !== value) node.setAttribute(name, value);
  }
  if (node instanceof HTMLInputElement && node !== document.activeElement) node.value = model.value;
  const chosen = model.value;
  patchChildren(node, [...model.childNodes]);
  if (node instanceof HTMLSelectElement && node !== document.activeElement) node.value = chosen;
}
