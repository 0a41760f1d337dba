// Events that wait to be sent in batches. Each stays until the service has answered for it.

import { asError, badReply, type Connection, inPage, PropenseError } from "./connection.js";
import type { Id, Schemas } from "./types.js";

// A closing page may have only 64 kB of requests under way.
const BATCH = inPage ? 100 : 1000;
const MOST_WAITING = 10_000;
const PAUSE_MS = 1000;
const LONGEST_PAUSE_MS = 30_000;

interface Waiting {
  event: Schemas["Event"];
  since: number;
  sending?: Promise<void>;
}

export class EventQueue {
  readonly #connection: Connection;
  readonly #waiting = new Set<Waiting>();
  #unsent = 0;
  #pauseMs = PAUSE_MS;
  #timer?: ReturnType<typeof setTimeout>;

  constructor(connection: Connection) {
    this.#connection = connection;
  }

  add(event: Schemas["Event"]): void {
    if (this.#waiting.size >= MOST_WAITING) {
      this.#connection.report(
        new PropenseError("an event was dropped, as too many wait to be sent", "overloaded"),
      );
      return;
    }
    this.#waiting.add({ event, since: Date.now() });
    // A hidden page may be closed with no further notice.
    if (++this.#unsent >= BATCH || (inPage && document.hidden)) void this.flush();
    else this.#timer ??= setTimeout(() => void this.flush(), PAUSE_MS);
  }

  has(unit: Id): boolean {
    for (const { event } of this.#waiting) if (String(event.unit) === String(unit)) return true;
    return false;
  }

  /** Says whether the service has answered for all. With `again`, even those under way are sent. */
  async flush(again = false): Promise<boolean> {
    clearTimeout(this.#timer);
    this.#timer = undefined;
    this.#unsent = 0;
    const all = [...this.#waiting];
    const due = all.filter((one) => again || !one.sending);
    while (due.length) {
      const batch = due.splice(0, BATCH);
      const sending = this.#send(batch);
      for (const one of batch) one.sending = sending;
    }
    await Promise.all(all.map((one) => one.sending ?? Promise.resolve()));
    return !all.some((one) => this.#waiting.has(one));
  }

  async #send(batch: Waiting[]): Promise<void> {
    // The age, and not the time, since a visitor's clock may be wrong.
    const events = batch.map(({ event, since }) =>
      event.time ? event : { ...event, age_s: Math.max(Date.now() - since, 0) / 1000 },
    );
    let errors: (PropenseError | undefined)[];
    try {
      const { results } = await this.#connection.post<Partial<Schemas["RewardResults"]>>(
        "events",
        { events },
        undefined,
        true,
      );
      if (results?.length !== batch.length) throw badReply(200);
      errors = results.map((one) =>
        "error" in one
          ? new PropenseError(one.error.message, one.error.code, one.error.status)
          : undefined,
      );
    } catch (thrown) {
      const error = asError(thrown);
      errors = batch.map(() => error);
    }
    batch.forEach((one, place) => {
      one.sending = undefined;
      if (!errors[place]?.isOutage) this.#waiting.delete(one);
    });
    for (const error of new Set(errors)) if (error) this.#connection.report(error);
    const outage = errors.find((error) => error?.isOutage);
    this.#pauseMs = outage ? Math.min(2 * this.#pauseMs, LONGEST_PAUSE_MS) : PAUSE_MS;
    if (outage && !this.#timer) {
      this.#timer = setTimeout(
        () => void this.flush(),
        Math.max(this.#pauseMs, outage.retryAfterMs),
      );
      // Otherwise a script could never end while the service is down.
      (this.#timer as { unref?: () => void }).unref?.();
    }
  }
}
