// Sends a choose and a reward, as an app would.

import { call } from "./api.js";
import { card, el, fill, hint } from "./dom.js";
import { armsField, jsonField, numberField, submitting } from "./fields.js";
import { percent } from "./words.js";

export function tryCard({ name, config }) {
  const context = jsonField("Context", {}, 'Optional, such as {"device": "ios"}.');
  const arms = armsField("Arms of this request", [], "One on each line.");
  const reward = numberField("Reward", config.reward_range[1]);
  const result = el("p", { role: "status" });
  let decision;

  const choosing = submitting({ context, arms }, async () => {
    const candidates = arms.value();
    const body = {
      experiment: name,
      context: context.value(),
      arms: candidates.length ? candidates : null,
    };
    decision = await call("POST", "choose", body);
    fill(
      result,
      "Chose ",
      el("strong", {}, el("bdi", {}, decision.arm)),
      `, which had a chance of ${percent(decision.propensity)}.`,
    );
    rewardForm.hidden = false;
  });
  const rewarding = submitting({ reward }, async () => {
    const body = { decision_id: decision.decision_id, reward: reward.value() };
    const { status } = await call("POST", "reward", body);
    fill(
      result,
      status === "recorded" ? "Recorded the reward for " : "The first reward stands for ",
      el("strong", {}, el("bdi", {}, decision.arm)),
      ".",
    );
  });

  const rewardForm = el(
    "form",
    { hidden: true, onsubmit: rewarding.submit },
    reward.node,
    rewarding.failure,
    el("button", {}, "Send reward"),
  );
  const chooseForm = el(
    "form",
    { onsubmit: choosing.submit },
    context.node,
    !config.arms.length && arms.node,
    choosing.failure,
    el("button", {}, "Choose"),
  );
  const warning = hint("These are real decisions: they are logged and learned from.");
  return card("Try it", warning, chooseForm, result, rewardForm);
}
