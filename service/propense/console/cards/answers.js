// The four questions at the top of an experiment's page, each with a short answer.

import { el, named } from "../shared/dom.js";
import { TROUBLE, amount, challengerName, chance, count, counted, listed } from "../shared/words.js";

export function answers(report, verdict) {
  const all = {
    "Is it working?": working(report),
    "What has it learned?": learned(report),
    "Is the challenger better?": challenged(report.config, verdict),
    "Is anything wrong?": wrong(report, verdict),
  };
  return Object.entries(all).map(([question, [tone, answer, ...detail]]) =>
    el(
      "section",
      { class: `card answer ${tone}`, "aria-label": question },
      el("h2", {}, question),
      el("p", { class: "lead" }, answer),
      el("p", { class: "hint" }, detail),
    ),
  );
}

// Each of these gives [tone, answer, ...detail].

function working({ decisions, rewards, recent_decisions: recent, holdout, trouble }) {
  if (!decisions) return ["", "No traffic yet", "Your app has yet to call /choose."];
  const lately = recent < decisions ? `, ${count(recent)} of them in the last 10 minutes,` : "";
  const traffic = `${counted(decisions, "decision")}${lately} and ${counted(rewards, "reward")}.`;
  if (trouble.some(({ code }) => code === "rewards_stopped"))
    return ["bad", "It gets no rewards", traffic];
  if (!recent) return ["", "It is idle", traffic];
  if (holdout?.verdict === "better" || holdout?.verdict === "worse") {
    const [rest, held] = [holdout.rest_mean, holdout.holdout_mean].map(amount);
    const detail = `It earns ${rest} a ${holdout.per}, and the holdout ${held}. There have been ${traffic}`;
    return holdout.verdict === "better"
      ? ["good", "It beats its holdout", detail]
      : ["bad", "Its holdout earns more", detail];
  }
  return rewards ? ["good", "Decisions and rewards flow", traffic] : ["", "No reward yet", traffic];
}

/** Whether arms get different visitors, so that their means do not rank them. */
export const isPersonal = ({ leader }) => leader?.comparable === false;

export const isAhead = (leader) => leader.chance > 0.75;

function learned(report) {
  const { leader, model, config } = report;
  const fields = listed(model?.fields_that_matter ?? [], 4);
  if (fields) return ["good", "Who likes what", `The best arm depends on ${fields}.`];
  if (model?.context_fields.length && !model.fields_that_matter)
    return ["", "Who likes what", `Its model goes by ${listed(model.context_fields, 4)}.`];
  if (!leader) return ["", "Nothing yet", "It takes results from two arms to compare them."];
  const arm = named(leader.arm);
  if (isPersonal(report)) {
    const none = model?.fields_that_matter ? " No field has shown an effect yet." : "";
    return ["", [arm, " earns most"], `Arms may have had different visitors, so this is no ranking.${none}`];
  }
  const lately = config.half_life_s ? " of late" : "";
  if (leader.proven)
    return ["good", [arm, ` is the best${lately}`], "It is proven above all others, at 95%."];
  const sureness = ` chance of being the best is ${chance(leader.chance)}`;
  const next = [" Next is ", named(leader.runner_up), "."];
  return isAhead(leader)
    ? ["", [arm, ` leads${lately}`], `Its${sureness}, which is not yet proof.`, next]
    : ["", "Too close to call", arm, ` is ahead, but its${sureness}.`, next];
}

function challenged(config, verdict) {
  if (!config.challenger || !verdict) return ["", "No trial is running", "Start one under Edit."];
  const { tone, answer, label } = verdict.overall;
  const more = verdict.more_rows_needed;
  const traffic = more ? ` About ${count(more)} more rows would settle it, if the estimate holds.` : "";
  return [tone, answer, `On ${counted(verdict.rows, "row")}, ${challengerName(config)} is ${label}.`, traffic];
}

function wrong({ trouble }, verdict) {
  const problems = [...new Set(trouble.map(({ code }) => TROUBLE[code]))];
  // An automatic trial that is worse waits only while it is learning, and says so itself.
  if (verdict?.overall.tone === "bad" && !verdict.waiting_for)
    problems.push("A worse challenger still has traffic");
  if (problems.length) return ["bad", "Yes", `${problems.join(". ")}.`];
  return ["good", "No", "Rewards, refusals, the archive and Redis's memory show no trouble."];
}
