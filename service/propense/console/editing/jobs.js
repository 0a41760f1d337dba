// The jobs that a new experiment starts from. Each has a few questions, named for the settings that
// they become, and turns their answers into a configuration. `notes` tell Connect what to write.

import { el } from "../shared/dom.js";
import { counted, idOf } from "../shared/words.js";
import { armsField } from "./arms-field.js";
import { boxField, choiceField, durationField, field, numberField } from "./fields.js";

const [MINUTE, DAY] = [60, 86_400];
const HELD_OUT = 0.1;
const MOST_SLOTS = 50;

const holdout = (policy) => ({ share: HELD_OUT, policy });
const alwaysFirst = (arms) => holdout({ type: "fixed", arm: idOf(arms[0] ?? "") });
const windowField = (label, seconds) =>
  durationField(label, seconds, "Results are judged once this has passed.", seconds);
const eventField = (label, name, help) =>
  field(label, el("input", { value: name, autocomplete: "off" }), help, (text) => text.trim());

/** `problems` has, for each question that it names, whether its answer is wrong and why. */
function refuse(problems) {
  for (const [name, [isWrong, why]] of Object.entries(problems))
    if (isWrong) throw new Error(`${name}: ${why}`);
}

const tooFew = (arms) => [arms.length === 0, "Give some arms, one on each line."];
const badSlots = (slots, most) => [
  !(Number.isInteger(slots) && slots >= 1 && slots <= Math.min(most, MOST_SLOTS)),
  `Give a whole number from 1 to ${Math.min(most, MOST_SLOTS)}.`,
];

export const JOBS = {
  headline: {
    title: "A headline",
    about: "Find the text or the picture that gets the most clicks.",
    defaults:
      "Traffic moves to what earns most. A tenth of the users get arms at random, to measure the gain.",
    questions: () => ({
      arms: armsField("Arms", [], "The headlines, one on each line."),
      slots: numberField("How many are shown at once", 1, "", 1),
      reward_window_s: windowField("How long a click may take", 10 * MINUTE),
      policy: boxField(
        "Pick for each reader",
        false,
        "By their past, and by what your app says of them.",
      ),
    }),
    check: ({ arms, slots }) => refuse({ arms: tooFew(arms), slots: badSlots(slots, arms.length) }),
    config: ({ arms, slots, reward_window_s, policy }) => ({
      arms,
      policy: { type: policy ? "auto" : "thompson" },
      reward_window_s,
      holdout: holdout({ type: "uniform" }),
      notes: { job: "headline", slots },
    }),
  },

  offer: {
    title: "An offer with revenue",
    about: "Find the price or the discount that earns most from each user.",
    defaults:
      "Each user keeps their offer. Their purchase events count, less their refund events. " +
      "A tenth always get the first offer, to measure the gain.",
    questions: () => ({
      arms: armsField("Arms", [], "The offers, one on each line. Put what you show today first."),
      reward_range: numberField(
        "The most that one user spends",
        null,
        "Within the time below. More is cut off, so be generous.",
        null,
      ),
      reward_window_s: windowField("How long a purchase may take", 7 * DAY),
      reward_events: eventField(
        "The name of the purchase event",
        "purchase",
        "Its value is what the order earned.",
      ),
    }),
    check: ({ arms, reward_range: most, reward_events: event }) =>
      refuse({
        arms: tooFew(arms),
        reward_range: [!(most > 0), "Give an amount above 0, such as 500."],
        reward_events: [!event || event === "refund", "Give a name, such as purchase."],
      }),
    config: ({ arms, reward_range: most, reward_window_s, reward_events: event }) => ({
      arms,
      policy: { type: "auto" },
      reward_events: { [event]: 1, refund: -1 },
      reward_aggregation: "sum",
      reward_range: [0, most ?? 1],
      reward_window_s,
      sticky_s: Math.max(reward_window_s, DAY),
      holdout: alwaysFirst(arms),
      notes: { job: "offer" },
    }),
  },

  shelf: {
    title: "A shelf from a catalogue",
    about: "Recommend items to each user, by what they and others did.",
    defaults:
      "There is nothing to train. A tenth of the users see the most popular items, to measure the gain.",
    questions: ({ catalogues, chosen }) => ({
      catalogue: choiceField(
        "Catalogue",
        chosen,
        Object.fromEntries(
          catalogues.map(({ name, items }) => [name, `${name} (${counted(items, "item")})`]),
        ),
        el("a", { href: "#/catalogues" }, "Load a catalogue from a spreadsheet"),
      ),
      slots: numberField("How many are shown at once", 5, "", 5),
      reward_events: eventField(
        "The event that is a success",
        "click",
        "Send it with the item, and with no value.",
      ),
      reward_window_s: windowField("How long it may take", 60 * MINUTE),
      exclude_after: eventField(
        "Never show an item again after the event",
        "purchase",
        "Empty for none.",
      ),
    }),
    check: ({ catalogue, slots, reward_events: event }) =>
      refuse({
        catalogue: [!catalogue, "There is no catalogue yet, so load one first."],
        slots: badSlots(slots, MOST_SLOTS),
        reward_events: [!event, "Give a name, such as click."],
      }),
    config: ({
      catalogue,
      slots,
      reward_events: event,
      reward_window_s,
      exclude_after: barring,
    }) => ({
      catalogue,
      policy: { type: "auto" },
      reward_events: { [event]: 1 },
      exclude_after: barring ? [barring] : [],
      reward_window_s,
      holdout: holdout({ type: "popular" }),
      notes: { job: "shelf", slots },
    }),
  },

  routing: {
    title: "Routing by text",
    about: "Send each question or ticket to the model or the team that suits it.",
    defaults:
      "It reads the words of each request. The reward, from −1 to 1, is the result's quality less its cost. " +
      "A tenth of the users always get the first route, to measure the gain.",
    questions: () => ({
      arms: armsField(
        "Arms",
        [],
        "The routes, one on each line. Put the one that you use today first.",
      ),
      reward_window_s: windowField("How long a result may take", 10 * MINUTE),
    }),
    check: ({ arms }) => refuse({ arms: tooFew(arms) }),
    config: ({ arms, reward_window_s }) => ({
      arms,
      policy: { type: "auto" },
      reward_range: [-1, 1],
      reward_window_s,
      holdout: alwaysFirst(arms),
      notes: { job: "routing" },
    }),
  },
};
