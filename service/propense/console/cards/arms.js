// The table of arms, which keeps what was observed apart from what is assumed.

import { badge, card, el, hint, named, renew } from "../shared/dom.js";
import { longTable } from "../shared/tables.js";
import { amount, count, percent } from "../shared/words.js";
import { isAhead, isPersonal } from "./answers.js";
import { commonScale, interval } from "./intervals.js";

const ownPulls = (arm) => arm.pulls - arm.initial_pulls;

const kindsOfPulls = ({ pending, taught_pulls: taught }) =>
  [pending >= 1 && `${count(pending)} pending`, taught > 0 && `${count(taught)} taught`]
    .filter(Boolean)
    .join(", ");

const allTimeMean = (arm) =>
  ownPulls(arm) > 0 ? (arm.reward_sum - arm.initial_reward_sum) / ownPulls(arm) : null;

const allowsForSlots = (report) => report.slots.length > 1 && !isPersonal(report);

export function armsCard() {
  const [arms, notes] = [longTable("arms", "Pulls"), el("div")];
  const empty = el("p", { hidden: true }, "Arms appear as requests bring them.");

  /** `colourOf` gives an arm's colour in the charts. */
  function show(report, colourOf) {
    const { config } = report;
    const total = report.arms.reduce((sum, arm) => sum + ownPulls(arm), 0) || 1;
    const hasInitial = report.arms.some((arm) => arm.initial_pulls);
    const figure = (heading, by, format, note) => ({
      heading,
      by,
      cell: (arm) => [format(by(arm)), note && hint(note(arm))],
    });
    const initial = (arm) => arm.initial_pulls > 0 && `${count(arm.initial_pulls)} initial pulls`;
    let place;
    const columns = [
      { heading: "Arm", by: (arm) => arm.id, cell: (arm) => label(arm, report, colourOf) },
      figure("Pulls", ownPulls, count, kindsOfPulls),
      figure("Share so far", (arm) => ownPulls(arm) / total, percent),
      config.half_life_s && figure("All-time mean", allTimeMean, amount),
      figure(config.half_life_s ? "Recent mean" : "Observed mean", (a) => a.observed?.mean, amount),
      {
        heading: "95% interval",
        cell: (arm) => (arm.observed ? interval(arm.observed, place) : "no data"),
      },
      (hasInitial || allowsForSlots(report)) &&
        figure("Assumed mean", (arm) => arm.assumed_mean, amount, initial),
      !config.catalogue && figure("Chance now", (arm) => arm.probability, percent),
    ];
    [arms.node.hidden, empty.hidden] = [!report.arms.length, report.arms.length > 0];
    arms.show(columns.filter(Boolean), report.arms, (shown) => {
      place = commonScale(shown.flatMap((arm) => arm.observed ?? []));
    });
    renew(notes, report.arms.length > 0 && explanation(report, hasInitial));
  }

  return { node: card("Arms", arms.node, empty, notes), show };
}

function label(arm, report, colourOf) {
  const { config, leader } = report;
  const leads = leader?.arm === arm.id && isAhead(leader) && !isPersonal(report);
  return [
    el("span", { class: "swatch", style: { background: colourOf(arm.id) } }),
    named(arm.id),
    leads && badge("good", leader.proven ? "best" : "leads"),
    config.blocked.includes(arm.id) && badge("bad", "blocked"),
    !arm.configured && config.arms.length > 0 && badge("", "not configured"),
  ];
}

const explanation = (report, hasInitial) =>
  hint(
    "Observed figures leave out pulls whose rewards are still pending. ",
    report.config.half_life_s && "The recent mean discounts old pulls by the half-life. ",
    allowsForSlots(report) && "The assumed mean is an estimate for the best slot. ",
    hasInitial && "The assumed mean adds the initial counts, as a counting policy does. ",
    "Intervals hold however often you look, if an arm's mean is steady. ",
    report.intervals === "variance" &&
      "They go by the rewards' variance, so they are approximate. ",
    isPersonal(report) && "Arms may have had different visitors, so their means do not rank them. ",
    !report.config.catalogue && "The chance is for a request without context.",
  );
