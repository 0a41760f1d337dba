// The versions of a configuration, newest first.

import { call } from "./api.js";
import { card, el, fill, hint, reporting } from "./dom.js";
import { moment } from "./words.js";

const PAGE = 5;

/** `rollback(version)` makes the handler of that version's button. */
export function versionsCard(path, rollback) {
  const list = el("ul", { class: "versions" });
  const failure = el("p", { class: "error", role: "alert" });
  const older = el(
    "button",
    { hidden: true, onclick: reporting(failure, showOlder) },
    "Show older",
  );
  let oldest;

  async function page(before, live) {
    const { versions } = await call("GET", `${path}/versions?limit=${PAGE}&before=${before}`);
    oldest = versions.at(-1);
    older.hidden = !oldest?.changed.length;
    return versions.map((one) => entry(one, one.version === live ? null : rollback(one.version)));
  }

  async function showOlder() {
    list.append(...(await page(oldest.version)));
  }

  const show = async (live) => fill(list, await page(live + 1, live));
  return { node: card("Versions", list, older, failure), show };
}

function entry({ version, created_at: at, source, changed, config }, onclick) {
  const summary = el(
    "summary",
    {},
    el("strong", {}, `Version ${version}`),
    changed.length ? ` changed ${changed.join(", ")}` : " created it",
    hint(`${moment(at)} · ${source}`),
  );
  // A catalogue can be long, so it is laid out only when asked for.
  const text = el("pre", { tabindex: 0 });
  const ontoggle = () => fill(text, JSON.stringify(config, null, 2));
  const action = onclick
    ? el("button", { onclick, "aria-label": `Roll back to version ${version}` }, "Roll back")
    : el("span", { class: "badge good" }, "Live");
  return el("li", {}, el("details", { ontoggle }, summary, text), action);
}
