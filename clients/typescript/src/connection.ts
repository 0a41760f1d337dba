// A call to the service: its request, its retries, and one deadline over all of it.

import type { Options, Schemas } from "./types.js";

const ATTEMPTS = 4;
const FIRST_PAUSE_MS = 10;

export const inPage = typeof document !== "undefined";

/** A call failed. `reason` is timeout, unreachable, bad_reply, or the API's error code. */
export class PropenseError extends Error {
  override name = "PropenseError";

  constructor(
    message: string,
    readonly reason: string,
    readonly status?: number,
    readonly retryAfterMs = 0,
  ) {
    super(message);
  }

  /** Whether the request may be fine, and may have taken effect. */
  get isOutage(): boolean {
    return !this.status || this.status >= 500 || this.status === 429;
  }
}

export function asError(error: unknown): PropenseError {
  return error instanceof PropenseError
    ? error
    : new PropenseError(String(error), "invalid_request", 422);
}

/** It does not use randomUUID, which a page without HTTPS lacks. */
export function randomId(): string {
  return Array.from(crypto.getRandomValues(new Uint32Array(4)), (part) => part.toString(36)).join(
    "",
  );
}

/** A key with which a retry gets the decision that a lost reply held. */
export const retryKey = (): string => `retry~${randomId()}`;

export class Connection {
  readonly #options: Options;
  #warnedAt = 0;

  constructor(options: Options) {
    this.#options = options;
  }

  /** Posts a body that is safe to repeat. One that `outlivesPage` is not cancelled in a page. */
  async post<Reply>(
    path: string,
    body: object,
    deadlineMs = this.#options.deadlineMs ?? 3000,
    outlivesPage = false,
  ): Promise<Reply> {
    const text = JSON.stringify(body, (_, value: unknown) =>
      typeof value === "bigint" ? String(value) : value,
    );
    const end = performance.now() + deadlineMs;
    const cancel = new AbortController();
    const request = outlivesPage && inPage ? { keepalive: true } : { signal: cancel.signal };
    let timer;
    const expiry = new Promise<never>((_, reject) => {
      timer = setTimeout(() => {
        reject(
          new PropenseError(`Propense did not answer within ${String(deadlineMs)} ms`, "timeout"),
        );
        cancel.abort();
      }, deadlineMs);
    });
    try {
      for (let attempt = 1; ; attempt++) {
        try {
          return await Promise.race([this.#once<Reply>(path, { ...request, body: text }), expiry]);
        } catch (thrown) {
          const error = asError(thrown);
          const pauseMs = error.retryAfterMs + FIRST_PAUSE_MS * 3 ** (attempt - 1) * Math.random();
          const hasTime = !cancel.signal.aborted && performance.now() + pauseMs < end;
          if (!error.isOutage || attempt === ATTEMPTS || !hasTime) throw error;
          await Promise.race([new Promise((resolve) => setTimeout(resolve, pauseMs)), expiry]);
        }
      }
    } finally {
      clearTimeout(timer);
    }
  }

  /** Tells the app of a failure that is not thrown. */
  report(error: PropenseError): void {
    try {
      if (this.#options.onError) {
        this.#options.onError(error);
      } else if (Date.now() > this.#warnedAt + 10_000) {
        this.#warnedAt = Date.now();
        console.warn(`Propense: ${error.message}`);
      }
    } catch (thrown) {
      console.error(thrown); // A faulty handler must not undo the fallback.
    }
  }

  async #once<Reply>(path: string, request: RequestInit): Promise<Reply> {
    const { url, key, fetch: send = fetch } = this.#options;
    // Without headers of its own, a page's request needs no preflight.
    const query = key && inPage ? `?key=${encodeURIComponent(key)}` : "";
    const headers: Record<string, string> =
      key && !inPage ? { authorization: `Bearer ${key}` } : {};
    let response, text;
    try {
      response = await send(`${url.replace(/\/+$/, "")}/${path}${query}`, {
        ...request,
        method: "POST",
        headers,
      });
      text = await response.text();
    } catch {
      // The cause is left out, since it may quote the key.
      const advice = inPage ? "; it may be down, or --cors-origins may lack this site" : "";
      throw new PropenseError(`cannot reach Propense at ${url}${advice}`, "unreachable");
    }
    const reply = parsed(text);
    if (response.ok && reply) return reply as Reply;
    const waitMs = 1000 * Number(response.headers.get("retry-after")) || 0;
    const message = reply?.error?.message ?? reply?.errorDetails;
    throw message
      ? new PropenseError(
          message,
          reply?.error?.code ?? reply?.errorCode ?? "",
          response.status,
          waitMs,
        )
      : badReply(response.status, waitMs);
  }
}

export function badReply(status: number, waitMs = 0): PropenseError {
  const message = `the reply, HTTP ${String(status)}, is not Propense's; check the URL`;
  return new PropenseError(message, "bad_reply", status, waitMs);
}

/** A reply, with what a refusal has in our API or in OpenFeature's. */
type Parsed = Partial<Schemas["ErrorReply"]> & { errorCode?: string; errorDetails?: string };

function parsed(text: string): Parsed | null {
  try {
    return JSON.parse(text) as Parsed | null;
  } catch {
    return null;
  }
}
