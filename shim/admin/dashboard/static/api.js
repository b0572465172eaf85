// Requests to the scheduler, with the tab's token.

const TOKEN_KEY = "ykshim-token";
const TIMEOUT_MS = 20_000;

export class Refusal extends Error {
  // The status is 0 if there was no answer.
  constructor(status, message) {
    super(message);
    this.status = status;
  }
}

export const token = {
  get: () => sessionStorage.getItem(TOKEN_KEY),
  set: (value) => sessionStorage.setItem(TOKEN_KEY, value),
  forget: () => sessionStorage.removeItem(TOKEN_KEY),
};

export async function get(path, parameters, signal) {
  let response, body;
  try {
    response = await fetch(`api/v1/${path}${queryString(parameters)}`, {
      headers: token.get() ? { Authorization: `Bearer ${token.get()}` } : {},
      signal: AbortSignal.any([signal, AbortSignal.timeout(TIMEOUT_MS)]),
    });
    body = await response.json();
  } catch {
    throw new Refusal(response?.status ?? 0, "the scheduler is not answering");
  }
  if (!response.ok) throw new Refusal(response.status, body.message);
  return body;
}

export function queryString(parameters = {}) {
  const text = String(new URLSearchParams(Object.entries(parameters).filter(([, value]) => value)));
  return text && `?${text}`;
}
