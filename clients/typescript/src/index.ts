// The calls that an app makes as it serves a visitor.

import {
  asError,
  badReply,
  Connection,
  inPage,
  PropenseError,
  randomId,
  retryKey,
} from "./connection.js";
import { EventQueue } from "./events.js";
import { anonymousId, onLeaving, onView } from "./page.js";
import type {
  Choice,
  ChooseOptions,
  Decided,
  EventOptions,
  Id,
  Options,
  RewardOptions,
  Schemas,
  Status,
  Timed,
} from "./types.js";

export { PropenseError };
export type { Choice, ChooseOptions, Decided, EventOptions, Id, Options, RewardOptions, Status };

const NOT_FAULTS: Partial<Record<string, Status>> = {
  window_closed: "late",
  unknown_decision: "unknown",
};

/** Make one and share it. Only a `choose` without a fallback ever throws. */
export class Propense {
  /** Who requests are for, unless they say. Set it at a login, in a page. */
  unit: Id | null | undefined;
  readonly connection: Connection;
  readonly #events: EventQueue;
  readonly #deadlineMs: number;

  constructor(options: Options) {
    this.unit = options.unit;
    this.connection = new Connection(options);
    this.#events = new EventQueue(this.connection);
    this.#deadlineMs = options.deadlineMs ?? 3000;
    if (inPage) onLeaving(() => void this.#events.flush(true));
  }

  /** In a page, this browser's id. Send it to your server at a login, to `merge` it there. */
  get anonymousId(): string | undefined {
    return inPage ? anonymousId() : undefined;
  }

  /** The unit of a request that names none. */
  get defaultUnit(): Id | undefined {
    return this.unit === undefined ? this.anonymousId : (this.unit ?? undefined);
  }

  /** Forgets the user and the anonymous id, as at a logout. */
  reset(): void {
    this.unit = undefined;
    if (inPage) anonymousId(true);
  }

  async choose(experiment: string, options: ChooseOptions = {}): Promise<Choice> {
    const { fallback, deadlineMs = this.#deadlineMs, unit = this.defaultUnit, ...fields } = options;
    const end = performance.now() + deadlineMs;
    try {
      if (unit != null && this.#events.has(unit)) await this.#flushWithin(deadlineMs / 2);
      const request: Schemas["ChooseRequest"] = {
        ...fields,
        experiment,
        unit,
        key: fields.key ?? retryKey(),
      };
      const reply = await this.connection.post<Schemas["ChooseReply"]>(
        "choose",
        request,
        Math.ceil(end - performance.now()),
      );
      if (!reply.decision_id) throw badReply(200);
      return { source: "drawn", ...reply, slots: reply.slots ?? [] };
    } catch (thrown) {
      const error = asError(thrown);
      if (fallback === undefined) throw error;
      this.connection.report(error);
      return { ...fallbackFor([fallback].flat().map(String), fields.slots), error };
    }
  }

  /** Says that a deferred choice was shown. */
  activate(decided: Decided, { deadlineMs }: Timed = {}): Promise<Status> {
    return this.#write("activate", naming(decided), deadlineMs);
  }

  /** Activates a deferred choice when its element comes into view. Returns a function that cancels that. */
  activateOnView(decided: Decided, element: Element): () => void {
    return onView(element, () => void this.activate(decided));
  }

  /** Rewards a choice, by default with 1. In a page, the request goes on if the page closes. */
  reward(decided: Decided, options: number | RewardOptions = {}): Promise<Status> {
    const { deadlineMs, ...fields }: RewardOptions =
      typeof options === "number" ? { reward: options } : options;
    const named = naming(decided);
    if (named && !("decision_id" in named) && named.key === undefined)
      named.unit ??= this.defaultUnit;
    // The id keeps a retry from counting twice where rewards add up.
    return this.#write(
      "reward",
      named && { ...named, ...fields, reward_id: fields.reward_id ?? randomId() },
      deadlineMs,
    );
  }

  /** Queues an event. It is sent within a second, before the unit's next choice, or when the page closes. */
  track(
    name: string,
    { unit = this.defaultUnit, id = randomId(), time, ...fields }: EventOptions = {},
  ): void {
    if (unit === undefined) this.connection.report(asError(`unit: the event ${name} needs one`));
    else
      this.#events.add({
        ...fields,
        name,
        unit,
        id,
        time: time instanceof Date ? time.toJSON() : time,
      });
  }

  /** Sends the queued events now, and says whether the service has answered for all. */
  flush(): Promise<boolean> {
    return this.#events.flush();
  }

  /** Makes two ids one person, as at a login. A public key may not. */
  merge(unit: Id, also: Id, { deadlineMs }: Timed = {}): Promise<Status> {
    return this.#write("units/merge", { unit, also } satisfies Schemas["MergeRequest"], deadlineMs);
  }

  async #write(path: string, body: object | undefined, deadlineMs?: number): Promise<Status> {
    if (!body) return "skipped";
    try {
      const { status } = await this.connection.post<Partial<Schemas["RewardReply"]>>(
        path,
        body,
        deadlineMs,
        true,
      );
      if (!status) throw badReply(200);
      return status;
    } catch (thrown) {
      const error = asError(thrown);
      const status = NOT_FAULTS[error.reason];
      if (!status) this.connection.report(error);
      return status ?? (error.isOutage ? "unavailable" : "refused");
    }
  }

  /** What a unit has just done should bear on its next choice, but must not use up the deadline. */
  async #flushWithin(limitMs: number): Promise<void> {
    let timer;
    await Promise.race([
      this.flush(),
      new Promise((resolve) => (timer = setTimeout(resolve, limitMs))),
    ]);
    clearTimeout(timer);
  }
}

/** The fields that name a decision, or nothing for a fallback. */
function naming(
  decided: Decided | null,
): { decision_id: string } | { experiment: string; key?: Id; unit?: Id } | undefined {
  if (decided && typeof decided === "object" && !("arm" in decided)) return { ...decided };
  const id = typeof decided === "object" ? decided?.decision_id : decided;
  return id ? { decision_id: id } : undefined;
}

function fallbackFor(arms: string[], slots: ChooseOptions["slots"]): Choice {
  const listed = Array.isArray(slots) ? slots : [];
  const count = typeof slots === "number" ? slots : listed.length;
  const filled = arms
    .slice(0, count)
    .map((arm, place) => ({ id: String(listed[place]?.id ?? place), arm }));
  return { arm: arms[0] ?? "", slots: filled };
}
