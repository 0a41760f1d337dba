// Made from the service's OpenAPI document by scripts/types.js. Do not edit it.

export type paths = Record<string, never>;
export type webhooks = Record<string, never>;
export interface components {
    schemas: {
        /**
         * ChooseRequest
         * @example {
         *       "experiment": "headline"
         *     }
         * @example {
         *       "arms": [
         *         "a",
         *         {
         *           "features": {
         *             "topic": "sport"
         *           },
         *           "id": "b"
         *         }
         *       ],
         *       "context": {
         *         "device": "ios",
         *         "reader": {
         *           "age": 41,
         *           "likes": [
         *             "sport"
         *           ]
         *         }
         *       },
         *       "exclude": [
         *         "c"
         *       ],
         *       "experiment": "headline",
         *       "key": "user-17"
         *     }
         * @example {
         *       "deferred": true,
         *       "experiment": "headline",
         *       "slots": 2,
         *       "unit": "user-17"
         *     }
         */
        ChooseRequest: {
            /** Experiment */
            experiment: string;
            /**
             * Context
             * @description Facts about this visit.
             */
            context?: {
                [key: string]: unknown;
            } | null;
            /**
             * Arms
             * @description Candidates in place of the configured.
             */
            arms?: (string | number | components["schemas"]["RequestArm"])[] | null;
            /** Exclude */
            exclude?: (string | number)[] | null;
            /**
             * Key
             * @description While its window is open, a key gets the same decision again.
             */
            key?: string | number | null;
            /**
             * Unit
             * @description Who this is for, such as a user's id.
             */
            unit?: string | number | null;
            /**
             * Slots
             * @description A count or a list, the most prominent first.
             */
            slots?: number | components["schemas"]["Slot"][] | null;
            /**
             * Deferred
             * @description It counts only once it is activated.
             */
            deferred?: boolean | null;
            /**
             * Baseline
             * @description What the app would show by itself.
             */
            baseline?: string | number | null;
            /**
             * Filter
             * @description On a catalogue: what each of some features must be.
             */
            filter?: {
                [key: string]: string | boolean | number | (string | boolean | number)[] | components["schemas"]["Between"];
            } | null;
            /**
             * Like
             * @description On a catalogue: the items that the page is about.
             */
            like?: (string | number)[] | null;
        };
        /**
         * RequestArm
         * @description An arm as a request brings it.
         */
        RequestArm: {
            /** Id */
            id: string | number;
            /** Features */
            features?: {
                [key: string]: unknown;
            };
            /**
             * Score
             * @description For the policy `scores`. It is logged as the feature `score`.
             */
            score?: number | null;
        };
        /**
         * Slot
         * @description A place on a page that needs an arm of its own.
         */
        Slot: {
            /**
             * Id
             * @description By default its place: "0", "1" and so on.
             */
            id?: string | number | null;
            /** Features */
            features?: {
                [key: string]: unknown;
            } | null;
            /** Exclude */
            exclude?: (string | number)[] | null;
            /**
             * Pin
             * @description The arm that this slot must have.
             */
            pin?: string | number | null;
            /**
             * Baseline
             * @description What the app would show here.
             */
            baseline?: string | number | null;
        };
        /**
         * Between
         * @description A range of numbers, which includes its ends.
         */
        Between: {
            /** Min */
            min?: number | null;
            /** Max */
            max?: number | null;
        };
        /**
         * ChooseReply
         * @example {
         *       "arm": "b",
         *       "decision_id": "headline.00065ad1c2b7e9405f0c6e1d8a3b47f29c04d7e1",
         *       "experiment": "headline",
         *       "propensity": 0.31,
         *       "version": 3
         *     }
         */
        ChooseReply: {
            /** Decision Id */
            decision_id: string;
            /** Experiment */
            experiment: string;
            /** Arm */
            arm: string;
            /**
             * Propensity
             * @description The probability with which this arm was drawn.
             */
            propensity: number;
            /**
             * Version
             * @description The version of the configuration that decided.
             */
            version: number;
            /**
             * Slots
             * @description If the request had slots.
             */
            slots?: components["schemas"]["SlotReply"][] | null;
            /**
             * Source
             * @description Left out if it is `drawn`.
             * @default drawn
             * @enum {string}
             */
            source?: "drawn" | "repeat" | "holdout" | "baseline";
        };
        /** SlotReply */
        SlotReply: {
            /** Id */
            id: string;
            /** Arm */
            arm: string;
            /**
             * Propensity
             * @description The probability of this arm in this slot.
             */
            propensity: number;
        };
        /**
         * ActivateRequest
         * @description A decision, named by `decision_id`, or by `experiment` and `key`.
         * @example {
         *       "decision_id": "headline.00065ad1c2b7e9405f0c6e1d8a3b47f29c04d7e1"
         *     }
         */
        ActivateRequest: {
            /** Decision Id */
            decision_id?: string | number | null;
            /** Experiment */
            experiment?: string | null;
            /** Key */
            key?: string | number | null;
        };
        /**
         * RewardRequest
         * @description A reward, for a decision named by `decision_id`, or by `experiment` and `key` or `unit`.
         * @example {
         *       "decision_id": "headline.00065ad1c2b7e9405f0c6e1d8a3b47f29c04d7e1",
         *       "reward": 1
         *     }
         * @example {
         *       "experiment": "headline",
         *       "key": "user-17"
         *     }
         */
        RewardRequest: {
            /** Decision Id */
            decision_id?: string | number | null;
            /** Experiment */
            experiment?: string | null;
            /** Key */
            key?: string | number | null;
            /**
             * Reward
             * @description By default 1.0.
             */
            reward?: number;
            /**
             * Slot
             * @description The slot that earned it.
             */
            slot?: string | number | null;
            /**
             * Arm
             * @description Or the arm in that slot.
             */
            arm?: string | number | null;
            /**
             * Metric
             * @description It is this metric's, not the reward.
             */
            metric?: string | null;
            /**
             * Reward Id
             * @description A decision takes each id only once.
             */
            reward_id?: string | number | null;
            /**
             * Unit
             * @description For this unit's latest decision.
             */
            unit?: string | number | null;
        };
        /** EventBatch */
        EventBatch: {
            /** Events */
            events: components["schemas"]["Event"][];
        };
        /**
         * Event
         * @description Something that a unit did.
         * @example {
         *       "name": "purchase",
         *       "unit": "user-17",
         *       "value": 39.9
         *     }
         */
        Event: {
            /** Unit */
            unit: string | number;
            /** Name */
            name: string;
            /**
             * Value
             * @description By default 1.0.
             */
            value?: number;
            /**
             * Item
             * @description The id of an arm or an item.
             */
            item?: string | number | null;
            /**
             * Id
             * @description A unit's events of one name take it once.
             */
            id?: string | number | null;
            /**
             * Time
             * @description By default now. Without a zone, UTC.
             */
            time?: string | null;
            /**
             * Age S
             * @description Or how long ago it was, from a sender whose clock may be wrong. By default 0.0.
             */
            age_s?: number;
        };
        /**
         * MergeRequest
         * @description Two ids of one person.
         * @example {
         *       "also": "anon-a81",
         *       "unit": "user-17"
         *     }
         */
        MergeRequest: {
            /** Unit */
            unit: string | number;
            /** Also */
            also: string | number;
        };
        /** RewardResults */
        RewardResults: {
            /** Results */
            results: (components["schemas"]["RewardReply"] | components["schemas"]["ErrorInBatch"])[];
        };
        /**
         * RewardReply
         * @example {
         *       "status": "recorded"
         *     }
         */
        RewardReply: {
            /**
             * Status
             * @enum {string}
             */
            status: "recorded" | "duplicate";
        };
        /** ErrorInBatch */
        ErrorInBatch: {
            error: components["schemas"]["ProblemInBatch"];
        };
        /** ProblemInBatch */
        ProblemInBatch: {
            /** Code */
            code: string;
            /** Message */
            message: string;
            /**
             * Status
             * @description That the request would have got by itself.
             */
            status: number;
        };
        /** ErrorReply */
        ErrorReply: {
            error: components["schemas"]["Problem"];
        };
        /** Problem */
        Problem: {
            /** Code */
            code: string;
            /** Message */
            message: string;
        };
    };
    responses: never;
    parameters: never;
    requestBodies: never;
    headers: never;
    pathItems: never;
}
export type $defs = Record<string, never>;
export type operations = Record<string, never>;
