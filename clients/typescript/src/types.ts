// What the client takes and gives. Fields have the names that they have in the HTTP API.

import type { components } from "./api.js";
import type { PropenseError } from "./connection.js";

export type Schemas = components["schemas"];

/** Text, or a whole number, which is read as its digits. */
export type Id = Schemas["Event"]["unit"];

export interface Options {
  /** The service's address, with any path that a proxy puts before its routes. */
  url: string;
  /** In a page, a public key. Elsewhere, a decide key. */
  key?: string;
  /** For each call that does not give its own, with all its attempts. By default 3,000. */
  deadlineMs?: number;
  /** Who requests are for, unless they say. In a page, by default the anonymous id; null for nobody. */
  unit?: Id | null;
  /** Told of each failure that is not thrown. By default it warns, at most every ten seconds. */
  onError?: (error: PropenseError) => void;
  fetch?: typeof fetch;
}

export interface Timed {
  deadlineMs?: number;
}

export interface ChooseOptions extends Omit<Schemas["ChooseRequest"], "experiment">, Timed {
  /** The arm to show if anything fails, or one for each slot. With it, `choose` never throws. */
  fallback?: Id | readonly Id[];
}

/** The arm to show, or one for each slot. A fallback has an `error` and no `decision_id`. */
export interface Choice extends Partial<Omit<Schemas["ChooseReply"], "slots">> {
  arm: string;
  /** Empty if the request had none. */
  slots: (Omit<Schemas["SlotReply"], "propensity"> & { propensity?: number })[];
  error?: PropenseError;
}

/** A choice, its `decision_id`, or the experiment with a key or a unit. */
export type Decided = Choice | string | undefined | { experiment: string; key?: Id; unit?: Id };

export type RewardOptions = Omit<
  Schemas["RewardRequest"],
  keyof Schemas["ActivateRequest"] | "unit"
> &
  Timed;

export type EventOptions = Partial<Omit<Schemas["Event"], "name" | "age_s" | "time">> & {
  time?: string | Date;
};

/**
 * `skipped` is for a fallback, about which nothing is sent. `refused` means that the request or the
 * key is wrong, and `unavailable` that the service failed or was too slow.
 */
export type Status =
  Schemas["RewardReply"]["status"] | "late" | "unknown" | "skipped" | "refused" | "unavailable";
