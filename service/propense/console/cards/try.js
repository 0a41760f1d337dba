// Previews a decision, which teaches nothing. A real decision and its reward must be asked for.

import { usualSlots } from "../connect/plan.js";
import { armsField } from "../editing/arms-field.js";
import {
  boxField,
  field,
  jsonField,
  numberField,
  row,
  submitting,
  textField,
  valuesOf,
} from "../editing/fields.js";
import { call } from "../shared/api.js";
import { card, el, fill, hint, named } from "../shared/dom.js";
import { table } from "../shared/tables.js";
import { percent } from "../shared/words.js";

const [ARMS_SHOWN, ARMS_IN_A_SLOT] = [8, 3];
const SOURCES = {
  repeat: " This unit keeps its arm.",
  holdout: " This unit is in the holdout.",
  baseline: " In shadow mode, the baseline is served.",
};

export function tryCard(name) {
  const fields = {
    unit: textField("Unit", "", "Optional: a user's id."),
    slots: numberField("Slots", null, "Optional: how many to fill.", null),
    context: jsonField("Context", {}, 'Optional, such as {"device": "ios"}.'),
    arms: armsField("Arms of this request", [], "One on each line.", 3),
    filter: jsonField("Filter", {}, 'Optional, such as {"price": {"max": 30}}.'),
    baseline: armsField(
      "Baseline",
      [],
      "What the app would show. With slots, one on each line.",
      2,
    ),
  };
  const real = boxField("Make a real decision", false, "It is logged and learned from.");
  const [button, result] = [el("button", {}, "Preview"), el("div", { role: "status" })];
  const rewarding = el("div");
  real.input.addEventListener("change", () => fill(button, real.value() ? "Choose" : "Preview"));
  let isShadow;

  async function ask() {
    const { arms, filter, baseline, ...others } = valuesOf(fields);
    const body = { experiment: name, ...others, arms: arms.length ? arms : null };
    if (Object.keys(filter).length) body.filter = filter;
    fill(rewarding);
    if (!real.value()) return fill(result, chances(await call("POST", "preview", body)));
    const decision = await call("POST", "choose", {
      ...body,
      ...(isShadow && baselines(baseline, body.slots)),
    });
    fill(result, chosen(decision));
    fill(rewarding, rewardForm(decision));
  }

  function show(report) {
    const { arms, policy, mode, catalogue } = report.config;
    if (isShadow === undefined && usualSlots(report) > 1)
      fields.slots.input.value = usualSlots(report);
    isShadow = mode === "shadow";
    // The policy `scores` needs each request to bring the arms with their scores.
    fields.arms.node.hidden = Boolean(catalogue) || (arms.length > 0 && policy.type !== "scores");
    [fields.filter.node.hidden, fields.baseline.node.hidden] = [!catalogue, !isShadow];
  }

  const { unit, slots, ...wide } = fields;
  const { submit, failure } = submitting(() => fields, ask);
  const inputs = [row(unit, slots), ...[...Object.values(wide), real].map((one) => one.node)];
  const form = el("form", { onsubmit: submit }, inputs, failure, button);
  const intro = hint("A preview shows each arm's chance. Nothing is logged or learned from it.");
  return { node: card("Try it", intro, form, result, rewarding), show };
}

function baselines(arms, slots) {
  if (arms.length !== (slots ?? 1))
    throw new Error(
      `baseline: In shadow mode, give the arm that the app would show${slots > 1 ? " in each slot" : ""}.`,
    );
  return slots ? { slots: arms.map((baseline) => ({ baseline })) } : { baseline: arms[0] };
}

function rewardForm(decision) {
  const filled = decision.slots ?? [{ arm: decision.arm }];
  const options = filled.map(({ id, arm }, place) =>
    el("option", { value: place }, `${id}: ${arm}`),
  );
  const slot = field("In the slot", el("select", {}, options), "", (place) => filled[place]);
  const reward = numberField("Reward", null, "What this decision really earned.", null);
  const news = el("p", { role: "status" });

  async function send() {
    if (reward.value() == null) throw new Error("reward: give a number");
    const { id, arm } = slot.value();
    // The same reward, sent again, counts once even where rewards add up.
    const body = { reward: reward.value(), slot: id, reward_id: `console ${id} ${reward.value()}` };
    const { status } = await call("POST", "reward", { decision_id: decision.decision_id, ...body });
    const what =
      status === "recorded" ? "Recorded the reward for " : "An earlier reward stands for ";
    fill(news, what, el("strong", {}, named(arm)), ".");
  }

  const { submit, failure } = submitting(() => ({ reward, slot }), send);
  const inputs = filled.length > 1 ? row(slot, reward) : reward.node;
  return el("form", { onsubmit: submit }, inputs, failure, el("button", {}, "Send reward"), news);
}

const chosen = ({ arm, propensity, slots, source }) => [
  (slots ?? [{ arm, propensity }]).map((one) =>
    el(
      "p",
      {},
      "Chose ",
      el("strong", {}, named(one.arm)),
      `, which had a chance of ${percent(one.propensity)}.`,
    ),
  ),
  hint(SOURCES[source]),
];

function chances({ slots }) {
  if (slots[0].slot == null) {
    const rows = slots[0].arms.map(({ arm, probability }) => [named(arm), percent(probability)]);
    return table(["Arm", "Chance"], rows.slice(0, ARMS_SHOWN));
  }
  const line = ({ arm, probability }) => el("div", {}, named(arm), ` ${percent(probability)}`);
  const rows = slots.map(({ slot, arms }) => [slot, arms.slice(0, ARMS_IN_A_SLOT).map(line)]);
  return table(["Slot", "Likeliest arms"], rows, "text");
}
