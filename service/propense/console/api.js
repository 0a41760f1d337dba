// Calls the service. Addresses are relative, so the console also works under a proxy's prefix.

const KEY = "propense-key";
const PATIENCE_MS = 20_000;

// Kept for this tab only.
export const key = {
  get: () => sessionStorage.getItem(KEY),
  set: (value) => sessionStorage.setItem(KEY, value),
  forget: () => sessionStorage.removeItem(KEY),
};

export const experimentPath = (name) => `experiments/${encodeURIComponent(name)}`;

export const atVersion = (version) => ({ "if-match": `"${version}"` });

/** Throws an Error that has the reply's `status` and `code`. */
export async function call(method, path, body, headers = {}) {
  const reply = await fetch(path, {
    method,
    body: body && JSON.stringify(body),
    headers: key.get() ? { ...headers, "x-api-key": key.get() } : headers,
    signal: AbortSignal.timeout(PATIENCE_MS),
  }).catch(() => {
    throw new Error("The service does not answer.");
  });
  const content = await reply.json().catch(() => null);
  if (reply.ok) return content;
  const { code, message } = content?.error ?? { message: `The reply was HTTP ${reply.status}.` };
  throw Object.assign(new Error(message), { status: reply.status, code });
}
