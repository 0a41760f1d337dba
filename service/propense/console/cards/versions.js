// The versions of a configuration, newest first, each with what it changed.

import { differences, differencesTable } from "../editing/differences.js";
import { call, experimentPath } from "../shared/api.js";
import { badge, card, el, fill, hint, reporting } from "../shared/dom.js";
import { count, moment } from "../shared/words.js";

const PAGE = 4;
const SOURCES = { put: "replaced", patch: "edited", promote: "promoted by hand" };

/** `rollBack` is called with the version whose button was pressed. */
export function versionsCard(name, rollBack) {
  const list = el("ul", { class: "versions" });
  const failure = el("p", { class: "error", role: "alert" });
  const showOlder = reporting(failure, async () => {
    const before = oldest;
    const entries = await page(before);
    if (list.lastChild.dataset.version === String(before)) list.append(...entries); // only once
  });
  const older = el("button", { hidden: true, onclick: showOlder }, "Show older");
  let oldest;

  async function page(before, live) {
    // One more than is shown, to compare the last with.
    const query = `limit=${PAGE + 1}&before=${before}`;
    const { versions } = await call("GET", `${experimentPath(name)}/versions?${query}`);
    const shown = versions.slice(0, PAGE);
    [oldest, older.hidden] = [shown.at(-1)?.version, versions.length <= PAGE];
    return shown.map((one, at) =>
      entry(one, versions[at + 1], one.version === live ? null : () => rollBack(one)),
    );
  }

  const show = async (live) => fill(list, await page(live + 1, live));
  return { node: card("Versions", list, older, failure), show };
}

function entry({ version, created_at: at, source, config, evidence }, earlier, onclick) {
  const how = earlier ? (SOURCES[source] ?? source) : version === 1 ? "created" : "the oldest that is kept";
  const action = onclick
    ? el("button", { onclick, "aria-label": `Roll back to version ${version}` }, "Roll back")
    : badge("good", "Live");
  const title = el("div", {}, el("strong", {}, `Version ${version}`), hint(`${moment(at)} · ${how}`));
  // A catalogue can be long, so it is laid out only when asked for.
  const text = el("pre", { tabindex: 0 });
  const ontoggle = () => fill(text, JSON.stringify(config, null, 2));
  return el(
    "li",
    { "data-version": version },
    el("div", { class: "heading" }, title, action),
    earlier && differencesTable(differences(earlier.config, config)),
    evidence && hint(`The evidence, from ${count(evidence.rows)} rows: ${evidence.words.sentences.join(" ")}`),
    el("details", { ontoggle }, el("summary", { class: "hint" }, "All its settings"), text),
  );
}
