// Calls the service. Addresses are relative, so the console also works under a proxy's prefix.

import { askForKey, key } from "./key.js";
import { parseJson } from "./quantities.js";

const [PATIENCE_MS, PATIENCE_FOR_A_FILE_MS] = [20_000, 300_000];

export const experimentPath = (name) => `experiments/${encodeURIComponent(name)}`;

export const cataloguePath = (name) => `catalogues/${encodeURIComponent(name)}`;

export function idPath(id) {
  // A browser would take these two for steps in a path.
  if (/^\.\.?$/.test(id)) throw new Error(`The id ${id} can be reached only through the API.`);
  return encodeURIComponent(id);
}

export const itemPath = (catalogue, id) => `${cataloguePath(catalogue)}/items/${idPath(id)}`;

/** Sends JSON, and resolves to the reply's. It fails as `send` does. */
export async function call(method, path, body, headers = {}) {
  const text = await send(method, path, body && JSON.stringify(body), headers);
  return text ? parseJson(text) : null;
}

/**
 * Resolves to the reply's text, or throws an Error that has any reply's `status` and `code`.
 * If the key is refused, it asks for another and sends the request again.
 */
export async function send(method, path, body, headers = {}) {
  const sentKey = key.get();
  const reply = await fetch(path, {
    method,
    body,
    headers: sentKey ? { ...headers, "x-api-key": sentKey } : headers,
    signal: AbortSignal.timeout(body instanceof File ? PATIENCE_FOR_A_FILE_MS : PATIENCE_MS),
  }).catch(() => {
    throw new Error("The service does not answer.");
  });
  const text = await reply.text().catch(() => "");
  if (reply.status === 204 || (reply.ok && text.startsWith("{"))) return text;
  if (reply.ok) throw new Error("The service's reply was cut off.");
  const { code, message } = problemIn(text) ?? { message: `The reply was HTTP ${reply.status}.` };
  if (code === "unauthorized" || (code === "forbidden" && sentKey)) {
    const why = code === "forbidden" ? message : sentKey && "The service does not know that key.";
    const needsAdmin = method !== "GET" && path !== "preview";
    if (key.get() !== sentKey || (await askForKey(why, needsAdmin)))
      return send(method, path, body, headers);
  }
  throw Object.assign(new Error(message), { status: reply.status, code });
}

function problemIn(text) {
  try {
    return JSON.parse(text).error;
  } catch {
    return undefined;
  }
}

/** Asks for an admin key now, so that nobody fills in a form that their key cannot send. */
export async function requireAdmin() {
  const { role } = await call("GET", "key");
  const why = `This needs an admin key; a ${role} key is not enough.`;
  if (role !== "admin" && !(await askForKey(why, true))) throw new Error(why);
}
