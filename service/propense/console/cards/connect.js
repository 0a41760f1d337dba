// Code that connects an app to this experiment, and what has arrived from it so far.

import { LANGUAGES } from "../connect/languages.js";
import { plan } from "../connect/plan.js";
import { call, cataloguePath } from "../shared/api.js";
import { badge, el, fill, hint, named, renew } from "../shared/dom.js";
import { count, counted, quoted, unmatched } from "../shared/words.js";

export function connectCard(isOpen) {
  const code = el("pre", { tabindex: 0, "aria-label": "Code" });
  const [note, copied, arrived] = [
    hint(),
    el("span", { role: "status", class: "hint" }),
    el("div", { role: "status" }),
  ];
  const buttons = Object.keys(LANGUAGES).map((one) =>
    el("button", { onclick: () => write(one) }, one),
  );
  let [language, planned] = ["curl", null];

  function write(chosen) {
    language = chosen;
    for (const button of buttons)
      button.setAttribute("aria-pressed", button.textContent === language);
    renew(code, LANGUAGES[language](planned));
    fill(copied);
  }

  async function copy() {
    getSelection().selectAllChildren(code);
    // A page without HTTPS has no clipboard.
    const isDone = await navigator.clipboard?.writeText(code.textContent).then(
      () => true,
      () => false,
    );
    fill(copied, isDone ? "Copied." : "It is selected. Press Ctrl-C or ⌘-C.");
  }

  /** Writes the code anew, for a version of the experiment. */
  async function rewrite(report) {
    const [key, items] = await Promise.all([
      call("GET", "key"),
      someItems(report.config.catalogue),
    ]);
    planned = plan(report, items, key.name != null);
    write(language);
    fill(
      note,
      "The unit is your own id for the user. ",
      planned.needsKey &&
        "Set PROPENSE_KEY to a decide key. A request with a wrong key or name gets an error, and does not show here.",
    );
  }

  const tools = el(
    "div",
    { class: "actions tools" },
    buttons,
    el("button", { class: "plain", onclick: copy }, "Copy"),
    copied,
  );
  const node = el(
    "details",
    { class: "card", role: "region", "aria-label": "Connect", open: isOpen },
    el("summary", {}, "Connect your app"),
    el("div", { class: "connect" }, el("div", {}, tools, code, note), arrived),
  );
  return { node, rewrite, show: (report, refusals) => renew(arrived, arrivals(report, refusals)) };
}

async function someItems(catalogue) {
  // The key may reach the experiment and not its catalogue.
  const page =
    catalogue &&
    (await call("GET", `${cataloguePath(catalogue)}/items?limit=200`).catch(() => null));
  return (page?.items ?? []).filter((item) => item.available).map((item) => item.id);
}

function arrivals({ decisions, rewards, events, arms }, refusals) {
  const played = arms.filter((arm) => arm.pulls > arm.initial_pulls + arm.taught_pulls);
  const first = decisions === 1 && played.map(({ id }, place) => [place ? ", " : ": ", named(id)]);
  const step = (noun, number, ...detail) =>
    el(
      "li",
      { "aria-label": `First ${noun}` },
      el("strong", {}, `First ${noun}`),
      number ? badge("good", "Arrived") : badge("", "Waiting"),
      number > 0 && hint(`${counted(number, noun)} so far`, detail),
    );
  const problems = [
    ...refusals.map(
      ({ requests, message }) => `${counted(requests, "request")} lately refused, as “${message}”`,
    ),
    ...Object.entries(events).flatMap(([name, counts]) =>
      unmatched(counts).map(
        ([number, why]) => `${count(number)} of the events named ${quoted(name)} ${why}.`,
      ),
    ),
  ];
  return [
    el("ul", { class: "steps" }, step("decision", decisions, first), step("reward", rewards)),
    problems.map((problem) => el("p", { class: "error" }, problem)),
  ];
}
