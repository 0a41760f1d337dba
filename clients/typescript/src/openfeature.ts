// OpenFeature providers, for its server SDK and its web SDK. A flag is an experiment.

import type {
  ErrorCode,
  EvaluationContext,
  FlagValue,
  JsonValue,
  ResolutionDetails,
  TrackingEventDetails,
} from "@openfeature/core";

import { asError, retryKey } from "./connection.js";
import type { Id, Propense } from "./index.js";

/** A flag as the service's OFREP routes give it. */
interface Flag {
  key?: string;
  value?: FlagValue;
  variant?: string;
  reason?: string;
  metadata?: { decision_id: string };
  errorCode?: string;
  errorDetails?: string;
}

const FLAGS = "ofrep/v1/evaluate/flags";

function resolved<T extends FlagValue>(flag: Flag, usual: T): ResolutionDetails<T> {
  const { value, variant, reason, metadata } = flag;
  if (value !== undefined && typeof value === typeof usual) {
    return { value: value as T, variant, reason, flagMetadata: metadata };
  }
  // The enum itself is not imported, so that this package needs no other.
  const errorCode = (flag.errorCode ?? "TYPE_MISMATCH") as unknown as ErrorCode;
  return {
    value: usual,
    reason: "ERROR",
    errorCode,
    errorMessage: flag.errorDetails ?? `the value is no ${typeof usual}`,
  };
}

abstract class Tracking {
  readonly metadata = { name: "Propense" };

  constructor(protected readonly client: Propense) {}

  /** Sends an event for the context's `targetingKey`. The details may have `value`, `item` and `id`. */
  track(name: string, context: EvaluationContext, details: TrackingEventDetails = {}): void {
    const { value, item, id } = details as { value?: number; item?: Id; id?: Id };
    this.client.track(name, { unit: context.targetingKey, value, item, id });
  }

  async onClose(): Promise<void> {
    await this.client.flush();
  }

  protected body(context: EvaluationContext, own: object = {}): object {
    const targetingKey = context.targetingKey ?? this.client.defaultUnit;
    return {
      context: { ...context, targetingKey, propense: { ...own, ...(context.propense as object) } },
    };
  }
}

/** For @openfeature/server-sdk. Each evaluation is a decision. */
export class PropenseProvider extends Tracking {
  readonly runsOn = "server";

  resolveBooleanEvaluation = this.#resolve<boolean>;
  resolveStringEvaluation = this.#resolve<string>;
  resolveNumberEvaluation = this.#resolve<number>;
  resolveObjectEvaluation: <T extends JsonValue>(
    key: string,
    usual: T,
    context: EvaluationContext,
  ) => Promise<ResolutionDetails<T>> = this.#resolve;

  async #resolve<T extends FlagValue>(
    key: string,
    usual: T,
    context: EvaluationContext,
  ): Promise<ResolutionDetails<T>> {
    try {
      const path = `${FLAGS}/${encodeURIComponent(key)}`;
      return resolved(
        await this.client.connection.post<Flag>(path, this.body(context, { key: retryKey() })),
        usual,
      );
    } catch (thrown) {
      const error = asError(thrown);
      this.client.connection.report(error);
      const isOpenFeatures = error.reason === error.reason.toUpperCase();
      return resolved(
        { errorCode: isOpenFeatures ? error.reason : "GENERAL", errorDetails: error.message },
        usual,
      );
    }
  }
}

/**
 * For @openfeature/web-sdk. It fetches all flags for each context, and keeps none between visits.
 * A flag's decision counts once the flag has been evaluated.
 */
export class PropenseWebProvider extends Tracking {
  readonly runsOn = "client";
  #context: EvaluationContext = {};
  #flags: Flag[] = [];
  readonly #shown = new WeakSet<Flag>();

  resolveBooleanEvaluation = this.#resolve<boolean>;
  resolveStringEvaluation = this.#resolve<string>;
  resolveNumberEvaluation = this.#resolve<number>;
  resolveObjectEvaluation: <T extends JsonValue>(key: string, usual: T) => ResolutionDetails<T> =
    this.#resolve;

  initialize(context: EvaluationContext = {}): Promise<void> {
    return this.#fetch(context);
  }

  onContextChange(_: EvaluationContext, context: EvaluationContext): Promise<void> {
    this.#flags = []; // If the fetch fails, a new user must not get the last one's flags.
    return this.#fetch(context);
  }

  async #fetch(context: EvaluationContext): Promise<void> {
    this.#context = context;
    const { flags } = await this.client.connection.post<{ flags: Flag[] }>(
      FLAGS,
      this.body(context),
    );
    if (this.#context === context) this.#flags = flags;
  }

  #resolve<T extends FlagValue>(key: string, usual: T): ResolutionDetails<T> {
    const flag = this.#flags.find((one) => one.key === key);
    const details = resolved(
      flag ?? { errorCode: "FLAG_NOT_FOUND", errorDetails: `there is no flag ${key}` },
      usual,
    );
    if (flag && !details.errorCode && !this.#shown.has(flag)) void this.#activate(flag);
    return details;
  }

  async #activate(flag: Flag): Promise<void> {
    this.#shown.add(flag);
    const status = await this.client.activate(flag.metadata?.decision_id);
    if (status === "unavailable") this.#shown.delete(flag);
    // The page has outlasted the reward window, so later evaluations need new decisions.
    if (status === "late") {
      await this.#fetch(this.#context).catch((error: unknown) => {
        this.client.connection.report(asError(error));
      });
    }
  }
}
