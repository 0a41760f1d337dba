// Previews a decision, which teaches nothing. A real decision and its reward must be asked for.

import { armsField } from "../editing/arms-field.js";
import { boxField, jsonField, numberField, submitting, valuesOf } from "../editing/fields.js";
import { call } from "../shared/api.js";
import { card, el, fill, hint, named } from "../shared/dom.js";
import { table } from "../shared/tables.js";
import { percent } from "../shared/words.js";

const [ARMS_SHOWN, ARMS_IN_A_SLOT] = [8, 3];

export function tryCard(name) {
  const fields = {
    context: jsonField("Context", {}, 'Optional, such as {"device": "ios"}.'),
    arms: armsField("Arms of this request", [], "One on each line.", 3),
    slots: numberField("Slots", null, "Optional: how many to fill.", null),
  };
  const real = boxField("Make a real decision", false, "It is logged and learned from.");
  const reward = numberField("Reward", null, "What this decision really earned.", null);
  const [button, result] = [el("button", {}, "Preview"), el("div", { role: "status" })];
  real.input.addEventListener("change", () => fill(button, real.value() ? "Choose" : "Preview"));
  let decision;

  async function ask() {
    const { arms, ...others } = valuesOf(fields);
    const body = { experiment: name, ...others, arms: arms.length ? arms : null };
    decision = real.value() ? await call("POST", "choose", body) : null;
    rewardForm.hidden = !decision;
    fill(result, decision ? chosen(decision) : chances(await call("POST", "preview", body)));
  }

  async function send() {
    if (reward.value() == null) throw new Error("reward: give a number");
    const slot = decision.slots?.[0].id;
    const body = { decision_id: decision.decision_id, reward: reward.value(), slot };
    const { status } = await call("POST", "reward", body);
    const news = status === "recorded" ? "Recorded the reward for " : "The first reward stands for ";
    fill(result, el("p", {}, news, el("strong", {}, named(decision.arm)), "."));
  }

  const form = ({ submit, failure }, inputs, action) =>
    el("form", { onsubmit: submit }, ...inputs.map((one) => one.node), failure, action);
  const sending = submitting(() => ({ reward }), send);
  const rewardForm = form(sending, [reward], el("button", {}, "Send reward"));
  rewardForm.hidden = true;
  const asking = submitting(() => fields, ask);
  const chooseForm = form(asking, [...Object.values(fields), real], button);
  const intro = hint("A preview shows each arm's chance. Nothing is logged or learned from it.");
  // The policy `scores` needs each request to bring the arms with their scores.
  const show = ({ arms, policy }) =>
    (fields.arms.node.hidden = arms.length > 0 && policy.type !== "scores");
  return { node: card("Try it", intro, chooseForm, result, rewardForm), show };
}

const chosen = ({ arm, propensity, slots }) =>
  (slots ?? [{ arm, propensity }]).map((one) =>
    el(
      "p",
      {},
      "Chose ",
      el("strong", {}, named(one.arm)),
      `, which had a chance of ${percent(one.propensity)}.`,
    ),
  );

function chances({ slots }) {
  if (slots[0].slot == null) {
    const rows = slots[0].arms.map(({ arm, probability }) => [named(arm), percent(probability)]);
    return table(["Arm", "Chance"], rows.slice(0, ARMS_SHOWN));
  }
  const line = ({ arm, probability }) => el("div", {}, named(arm), ` ${percent(probability)}`);
  const rows = slots.map(({ slot, arms }) => [slot, arms.slice(0, ARMS_IN_A_SLOT).map(line)]);
  return table(["Slot", "Likeliest arms"], rows, "text");
}
