// The events that are arriving, and what each experiment has made of them.

import { call } from "../shared/api.js";
import { el, hint, named } from "../shared/dom.js";
import { longTable } from "../shared/tables.js";
import { count, moment, pageOf, unmatched } from "../shared/words.js";

const COLUMNS = [
  { heading: "Event", by: ({ name }) => name, cell: ({ name }) => named(name) },
  { heading: "Received", by: (one) => one.received, cell: (one) => count(one.received) },
  {
    heading: "Latest",
    by: ({ latest }) => latest && Date.parse(latest),
    cell: ({ latest }) => (latest ? moment(latest) : "none has come"),
  },
  { heading: "What became of them", cell: outcomes },
];

export async function eventsPage() {
  const all = longTable("events", "Received");
  const full = el("div", { class: "card text" }, all.node);
  const empty = el(
    "div",
    { class: "card" },
    el("h2", {}, "No events yet"),
    el(
      "p",
      {},
      "An event is something that a user did, such as a purchase. An offer or a shelf has the code to send one, under Connect.",
    ),
  );

  async function refresh() {
    const { events } = await call("GET", "events");
    [full.hidden, empty.hidden] = [!events.length, events.length > 0];
    all.show(COLUMNS, events);
  }

  await refresh();
  const title = el("div", {}, el("h1", {}, "Events"), hint("What users did, by the event's name."));
  const lookUp = el("a", { class: "button", href: "#/users" }, "Look up a user");
  return {
    title: "Events",
    content: [el("div", { class: "heading" }, title, lookUp), full, empty],
    refresh,
  };
}

function outcomes({ received, experiments }) {
  const untaken = (counts) => received - Object.values(counts).reduce((sum, one) => sum + one);
  const inOne = ([name, counts]) =>
    el(
      "div",
      {},
      el("a", { href: pageOf(name) }, name),
      `: ${count(counts.matched)} matched a decision`,
      unmatched(counts).map(([number, why]) => hint(`${count(number)} ${why}`)),
      untaken(counts) > 0 &&
        hint(
          `${count(untaken(counts))} came before it named them, from another app's key, or just now`,
        ),
    );
  const found = Object.entries(experiments).map(inOne);
  return found.length ? found : "No experiment rewards this name, so they count only as history.";
}
