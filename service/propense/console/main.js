// Shows the page that the address names, and keeps it current.
// A page is {title, content, refresh?}. Its `refresh` leaves alone whatever has the focus.

import { auditPage } from "./pages/audit.js";
import { experimentPage } from "./pages/experiment.js";
import { formPage } from "./pages/form.js";
import { listPage } from "./pages/list.js";
import { el, fill } from "./shared/dom.js";
import { key } from "./shared/key.js";

const [REFRESH_MS, LONGEST_PAUSE_MS] = [2000, 15_000];
// A pause is this many times as long as its refresh took, so that a large page costs a worker little.
const REST = 10;
const main = document.querySelector("main");
const connection = document.querySelector("#connection");
const forgetKey = document.querySelector("#forget-key");
let visit = 0;

async function addressedPage() {
  const [, section, name, action] = location.hash.split("/").map(decodeURIComponent);
  if (section === "new") return formPage();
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
  key.mayAskAgain();
  const page = await addressedPage().catch(failurePage);
  if (mine !== visit) return;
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

forgetKey.addEventListener("click", () => {
  key.forget();
  open();
});
addEventListener("hashchange", open);
open();
