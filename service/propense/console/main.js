// Shows the page that the address names, and keeps it current.
// A page is {title, content, refresh?, isUnsaved?}. Its `refresh` leaves alone whatever has the focus.

import { auditPage } from "./pages/audit.js";
import { cataloguePage } from "./pages/catalogue.js";
import { cataloguesPage } from "./pages/catalogues.js";
import { eventsPage } from "./pages/events.js";
import { experimentPage } from "./pages/experiment.js";
import { formPage } from "./pages/form.js";
import { listPage } from "./pages/list.js";
import { newPage } from "./pages/new.js";
import { usersPage } from "./pages/users.js";
import { el, fill } from "./shared/dom.js";
import { key } from "./shared/key.js";

const [REFRESH_MS, LONGEST_PAUSE_MS] = [2000, 15_000];
// A pause is this many times as long as its refresh took, so that a large page costs a worker little.
const REST = 10;
const main = document.querySelector("main");
const connection = document.querySelector("#connection");
const forgetKey = document.querySelector("#forget-key");
let [visit, shown] = [0, null];

async function addressedPage() {
  const [, section, name, action] = location.hash.split("/").map(decodeURIComponent);
  if (section === "new") return name === "custom" ? formPage() : newPage(name, action);
  if (section === "catalogues") return name ? cataloguePage(name) : cataloguesPage();
  if (section === "events") return eventsPage();
  if (section === "users") return usersPage();
  if (section === "audit") return auditPage(name);
  if (section !== "experiments" || !name) return listPage();
  return action === "edit" ? formPage(name) : experimentPage(name);
}

function failurePage(error) {
  const title = error.status === 404 ? "Not found" : "This page cannot be shown";
  const again = el("button", { onclick: open }, "Try again");
  const back = el("a", { class: "button", href: "#/" }, "All experiments");
  const actions = el("div", { class: "actions" }, again, back);
  return { title, content: [el("h1", {}, title), el("p", {}, error.message), actions] };
}

async function open() {
  const mine = ++visit;
  shown = null;
  key.mayAskAgain();
  const page = await addressedPage().catch(failurePage);
  if (mine !== visit) return;
  shown = page;
  document.title = `${page.title} · Propense`;
  connection.hidden = true;
  forgetKey.hidden = !key.get();
  fill(main, page.content);
  main.querySelector("h1").tabIndex = -1;
  (main.querySelector("[autofocus]") ?? main.querySelector("h1")).focus();
  while (page.refresh && mine === visit) {
    const started = performance.now();
    if (!document.hidden) await refresh(page, mine);
    const pause = Math.min(REST * (performance.now() - started), LONGEST_PAUSE_MS);
    await new Promise((resolve) => setTimeout(resolve, Math.max(pause, REFRESH_MS)));
  }
}

async function refresh(page, mine) {
  const error = await page.refresh().then(
    () => null,
    (failure) => failure,
  );
  if (mine !== visit) return;
  connection.hidden = !error;
  if (error) fill(connection, `These figures are no longer current. ${error.message}`);
}

const mayLeave = () =>
  !shown?.isUnsaved?.() || confirm("Leave this page, and lose what is not saved?");

forgetKey.addEventListener("click", () => {
  if (!mayLeave()) return;
  key.forget();
  open();
});
addEventListener("hashchange", ({ oldURL }) =>
  mayLeave() ? open() : history.pushState(null, "", oldURL),
);
addEventListener("beforeunload", (event) => shown?.isUnsaved?.() && event.preventDefault());
// The second click of a double click would act on an answer that nobody has read yet.
addEventListener("click", (event) => {
  if (event.detail > 1 && event.target.form && event.target.type === "submit")
    event.preventDefault();
});
open();
