// The page's address: `#/VIEW/NAME?PARAMETERS`.

import { queryString } from "./api.js";

export function here() {
  const [, view, name, query] = location.hash.match(/^#?\/?([^/?]*)\/?([^?]*)(.*)$/);
  return { view: view || "queues", name: decoded(name), parameters: Object.fromEntries(new URLSearchParams(query)) };
}

export function addressOf(view, name = "", parameters = {}) {
  return `#/${view}${name && "/"}${encodeURIComponent(name).replaceAll("%2F", "/")}${queryString(parameters)}`;
}

// This page with other parameters. Unless they name a page of its list, that starts again.
export function hereWith(changes) {
  const { view, name, parameters } = here();
  return addressOf(view, name, { ...parameters, page: "", ...changes });
}

function decoded(text) {
  try {
    return decodeURIComponent(text);
  } catch {
    return text;
  }
}
