// Calls the service. Addresses are relative, so the console also works under a proxy's prefix.

import { askForKey, key } from "./key.js";
import { parseJson } from "./quantities.js";

const PATIENCE_MS = 20_000;

export const experimentPath = (name) => `experiments/${encodeURIComponent(name)}`;

/**
 * Throws an Error that has the reply's `status` and `code`, if there was a reply.
 * If the key is refused, it asks for another and sends the request again.
 */
export async function call(method, path, body, headers = {}) {
  const sentKey = key.get();
  const reply = await fetch(path, {
    method,
    body: body && JSON.stringify(body),
    headers: sentKey ? { ...headers, "x-api-key": sentKey } : headers,
    signal: AbortSignal.timeout(PATIENCE_MS),
  }).catch(() => {
    throw new Error("The service does not answer.");
  });
  const content = await reply.text().then(parseJson).catch(() => null);
  if (reply.status === 204 || (reply.ok && content)) return content;
  if (reply.ok) throw new Error("The service's reply was cut off.");
  const { code, message } = content?.error ?? { message: `The reply was HTTP ${reply.status}.` };
  if (code === "unauthorized" || (code === "forbidden" && sentKey)) {
    const why = code === "forbidden" ? message : sentKey && "The service does not know that key.";
    if (key.get() !== sentKey || (await askForKey(why, method !== "GET")))
      return call(method, path, body, headers);
  }
  throw Object.assign(new Error(message), { status: reply.status, code });
}
