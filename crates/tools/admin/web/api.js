// Calls to the admin API. The token stays in this origin's storage, which no other port of the host can read.

const TOKEN = "shoal.token";

export const isLoggedIn = () => localStorage.getItem(TOKEN) !== null;

/**
 * A path with each value in it escaped.
 * @param {TemplateStringsArray} parts
 * @param {...(string | number)} values
 */
export function path(parts, ...values) {
  return values.reduce((/** @type {string} */ text, value, place) => {
    // A browser resolves these even when they are escaped, and would ask about something else.
    if (!text.includes("?") && (value === "." || value === "..")) {
      throw new Error(`a browser cannot name "${value}"; use the command line`);
    }
    return text + encodeURIComponent(value) + parts[place + 1];
  }, parts[0]);
}

/**
 * @template T
 * @param {"GET" | "POST" | "PUT" | "DELETE"} method
 * @param {string} route
 * @param {object} [body]
 * @returns {Promise<T>}
 */
export async function call(method, route, body) {
  const token = localStorage.getItem(TOKEN);
  const headers = { "Content-Type": "application/json", ...(token && { Authorization: `Bearer ${token}` }) };
  const response = await fetch(`/api/v1/${route}`, { method, headers, body: body && JSON.stringify(body) }).catch(
    () => {
      throw new Error("the node that serves this dashboard does not answer");
    },
  );
  if (response.status === 401 && token === localStorage.getItem(TOKEN) && token) forget();
  if (!response.ok) {
    /** @type {Failure} */
    const failure = await response.json().catch(() => ({ error: `the answer has the status ${response.status}` }));
    throw new Error(failure.error);
  }
  return response.status === 204 ? /** @type {T} */ (undefined) : response.json();
}

/**
 * @param {string} name
 * @param {string} password
 */
export async function logIn(name, password) {
  /** @type {Session} */
  const session = await call("POST", "session", { name, password });
  localStorage.setItem(TOKEN, session.token);
  dispatchEvent(new Event("session"));
}

export async function logOut() {
  await call("DELETE", "session").finally(forget);
}

function forget() {
  localStorage.removeItem(TOKEN);
  dispatchEvent(new Event("session"));
}
