// The user's key, and the dialog that asks for it. The page behind the dialog stays as it is.

import { field } from "../editing/fields.js";
import { el } from "./dom.js";

const STORED = "propense-key";
let [asking, declined] = [null, false];

// Kept for this tab only.
export const key = {
  get: () => sessionStorage.getItem(STORED),
  forget: () => sessionStorage.removeItem(STORED),
  mayAskAgain: () => (declined = false),
};

/** Resolves to whether a key was given. After a no, only something that the user does asks again. */
export function askForKey(why, isUsersAction) {
  if (declined && !isUsersAction) return false;
  return (asking ??= dialog(why).then((isGiven) => {
    [asking, declined] = [null, !isGiven];
    document.querySelector("#forget-key").hidden = !key.get();
    return isGiven;
  }));
}

function dialog(why) {
  const input = el("input", { type: "password", required: true, pattern: "[!-~]+" });
  const entry = field("Admin key", input, "A read key will do for looking. Only this tab keeps it.");
  if (why) entry.refuse(why);

  function submit(event) {
    event.preventDefault();
    sessionStorage.setItem(STORED, input.value);
    node.close("given");
  }

  const actions = el(
    "div",
    { class: "actions" },
    el("button", { class: "primary" }, "Continue"),
    el("button", { type: "button", onclick: () => node.close() }, "Cancel"),
  );
  const form = el("form", { onsubmit: submit }, el("h2", {}, "Sign in"), entry.node, actions);
  const node = el("dialog", { class: "card", "aria-label": "Sign in" }, form);
  document.body.append(node);
  node.showModal();
  return new Promise((resolve) =>
    node.addEventListener("close", () => {
      node.remove();
      resolve(node.returnValue === "given");
    }),
  );
}
