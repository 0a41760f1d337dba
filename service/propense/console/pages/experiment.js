// One experiment's page, which puts its cards together and keeps them current.

import { answers } from "../cards/answers.js";
import { armsCard } from "../cards/arms.js";
import { chartsCard } from "../cards/charts.js";
import { connectCard } from "../cards/connect.js";
import { holdoutCard } from "../cards/holdout.js";
import { modelCard } from "../cards/model.js";
import { outcomeCards } from "../cards/outcomes.js";
import { trialCard } from "../cards/trial.js";
import { tryCard } from "../cards/try.js";
import { versionsCard } from "../cards/versions.js";
import { call, experimentPath } from "../shared/api.js";
import { el, hint, renew, reporting } from "../shared/dom.js";
import { durationText, shareText } from "../shared/quantities.js";
import { cataloguePageOf, championName, counted, pageOf, troubleName } from "../shared/words.js";
import { changing } from "./actions.js";

export async function experimentPage(name) {
  const path = experimentPath(name);
  let report = await call("GET", path);
  let [shownVersion, asked] = [undefined, 0];
  const [title, subtitle] = [el("h1", {}, name), hint()];
  const trouble = el("div", { role: "status" });
  const [summary, holdout, model] = [el("div", { class: "answers" }), el("div"), modelCard()];
  const outcomes = el("div", { class: "pair" });
  const actions = changing(() => report, refresh);
  const [trial, arms] = [trialCard(actions), armsCard()];
  const charts = chartsCard(reporting(actions.failure, refresh));
  const [trying, versions] = [tryCard(name), versionsCard(name, actions.rollBack)];
  const isNew = report.rewards === 0;
  const connect = connectCard(isNew);

  async function refresh() {
    const mine = ++asked;
    const parts = ["", `/history?span=${charts.span()}`, "/verdict", "/refusals"];
    const [latest, history, { challenger: verdict }, { refusals }] = await Promise.all(
      parts.map((part) => call("GET", path + part)),
    );
    if (mine !== asked) return; // A later one may be of another span, or a newer version.
    report = latest;
    renew(subtitle, settings(report));
    renew(
      trouble,
      report.trouble.map((one) => warning(one, report)),
    );
    renew(summary, answers(report, verdict));
    trial.show(report.config, verdict);
    arms.show(report, charts.show(history));
    renew(holdout, holdoutCard(report));
    model.show(report);
    renew(outcomes, outcomeCards(report));
    trying.show(report);
    connect.show(report, refusals);
    if (report.version === shownVersion) return;
    actions.onVersion(report.version);
    await Promise.all([versions.show(latest.version), connect.rewrite(latest)]);
    shownVersion = latest.version;
  }

  const buttons = el(
    "div",
    { class: "actions" },
    el("a", { class: "button primary", href: `${pageOf(name)}/edit` }, "Edit"),
    el("a", { class: "button", href: `#/audit/${encodeURIComponent(name)}` }, "Who changed it"),
    el("button", { onclick: actions.remove }, "Delete"),
  );
  const content = [
    el("div", { class: "heading" }, el("div", {}, title, subtitle), buttons),
    [actions.failure, actions.success, trouble, isNew && connect.node, summary],
    [trial.node, holdout, charts.node, model.node, arms.node, outcomes, !isNew && connect.node],
    el("div", { class: "pair" }, trying.node, versions.node),
  ];
  return { title: name, content, refresh };
}

const warning = ({ code, message }, report) =>
  el("p", { class: "notice" }, el("strong", {}, `${troubleName(code, report)}. `), message);

const settings = ({ version, config, sticky_units: units }) =>
  [
    `Version ${version}`,
    championName(config),
    `floor ${shareText(config.floor)}`,
    `reward window ${durationText(config.reward_window_s)}`,
    config.catalogue &&
      el("a", { href: cataloguePageOf(config.catalogue) }, `catalogue ${config.catalogue}`),
    config.half_life_s && `half-life ${durationText(config.half_life_s)}`,
    config.sticky_s && counted(units, "sticky unit"),
    config.mode === "shadow" && "shadow mode",
  ]
    .filter(Boolean)
    .map((part, place) => [place > 0 && " · ", part]);
