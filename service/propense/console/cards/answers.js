// The four questions at the top of an experiment's page, each with a short answer.

import { el, named } from "../shared/dom.js";
import {
  amount,
  challengerName,
  chance,
  count,
  counted,
  listed,
  relative,
  troubleNames,
} from "../shared/words.js";
import { noun, outlook } from "./gains.js";
import { holdoutShare } from "./holdout.js";
import { tellingFields } from "./model.js";
import { harms } from "./trial.js";

export function answers(report, verdict) {
  const all = {
    "Is it working?": working(report),
    "What has it learned?": learned(report),
    "Is the challenger better?": challenged(report.config, verdict),
    "Is anything wrong?": wrong(report, verdict),
  };
  const rank = ([, [tone]]) => (tone === "bad" ? 0 : 1); // Harm comes before good news.
  return Object.entries(all)
    .sort((a, b) => rank(a) - rank(b))
    .map(([question, [tone, answer, ...detail]]) =>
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
  if (holdout?.verdict === "worse" || (recent && holdout?.verdict === "better")) {
    const [rest, held] = [holdout.rest_mean, holdout.holdout_mean].map(amount);
    const share =
      holdoutShare(holdout) == null ? "" : `, which is ${relative(holdoutShare(holdout))}`;
    const detail = `It earns ${rest} a ${noun(holdout.per)} against the holdout's ${held}${share}. There have been ${traffic}`;
    return holdout.verdict === "better"
      ? ["good", "It beats its holdout", detail]
      : ["bad", "Its holdout earns more", detail];
  }
  if (!recent) return ["", "It is idle", traffic];
  return rewards ? ["good", "Decisions and rewards flow", traffic] : ["", "No reward yet", traffic];
}

/** Whether arms get different visitors, so that their means do not rank them. */
export const isPersonal = ({ leader }) => leader?.comparable === false;

export const isAhead = (leader) => leader.chance > 0.75;

function learned(report) {
  const { leader, model, config } = report;
  const fields = listed(tellingFields(report), 4);
  const depending = model?.fields_that_matter ? "The best arm depends" : "What arms earn depends";
  if (fields) return ["good", "Who likes what", `${depending} on ${fields}.`];
  if (config.catalogue && model?.pulls)
    return [
      "",
      "What each user likes",
      `Its ranker has learned from ${counted(Math.round(model.pulls), "item")} that were shown.`,
    ];
  if (!leader) return ["", "Nothing yet", "It takes results from two arms to compare them."];
  const arm = named(leader.arm);
  if (isPersonal(report)) {
    const none = model ? " No field has shown an effect yet." : "";
    const answer = isAhead(leader) ? [arm, " earns most"] : "No clear difference";
    return [
      "",
      answer,
      `Arms may have had different visitors, so their means are no ranking.${none}`,
    ];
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
  const [harm] = harms(verdict);
  if (harm) return [tone, answer, harm];
  const { relative: share } = verdict.gain;
  const gain =
    share != null && /^(better|worse)$/.test(verdict.verdict)
      ? ` Its gain is ${relative(share)}.`
      : "";
  const standing = `On ${counted(verdict.rows, "row")}, ${challengerName(config)} is ${label}.`;
  return [tone, answer, `${standing}${gain} ${outlook(verdict, config)}`];
}

function wrong(report, verdict) {
  const problems = troubleNames(report);
  if (report.holdout?.verdict === "worse") problems.push("The holdout earns more than the rest");
  // An automatic trial that is worse waits only while it is learning, and says so itself.
  if (verdict?.overall.tone === "bad" && !verdict.waiting_for)
    problems.push("A worse challenger still has traffic");
  if (problems.length) return ["bad", "Yes", `${problems.join(". ")}.`];
  return ["good", "No", "Rewards, refusals, the archive and Redis's memory show no trouble."];
}
