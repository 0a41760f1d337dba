// The user's key, and the dialog that asks for it. The page behind the dialog stays as it is.

import { field, submitting } from "../editing/fields.js";
import { el } from "./dom.js";

const STORED = "propense-key";
let [asking, declined] = [null, false];

// Kept for this tab only.
export const key = {
  get: () => sessionStorage.getItem(STORED),
  forget: () => sessionStorage.removeItem(STORED),
  mayAskAgain: () => (declined = false),
};

/**
 * Resolves to whether a key was given, which then has the role that is needed. After a no, only
 * something that the user does asks again.
 */
export function askForKey(why, needsAdmin) {
  if (declined && !needsAdmin) return false;
  return (asking ??= dialog(why, needsAdmin).then((isGiven) => {
    [asking, declined] = [null, !isGiven];
    document.querySelector("#forget-key").hidden = !key.get();
    return isGiven;
  }));
}

/** Throws unless the service takes this key. Until it does, the key that is kept stays. */
async function check(typed, needsAdmin) {
  if (!/^[!-~]+$/.test(typed))
    throw new Error("key: A key has only ASCII characters, and no spaces.");
  const reply = await fetch("key", { headers: { "x-api-key": typed } }).catch(() => null);
  const { role, error } = (await reply?.json().catch(() => null)) ?? {};
  if (reply?.status === 401) throw new Error("key: The service does not know that key.");
  if (!role) throw new Error(`key: ${error?.message ?? "The service does not answer."}`);
  if (needsAdmin && role !== "admin")
    throw new Error(`key: This needs an admin key; a ${role} key is not enough.`);
}

function dialog(why, needsAdmin) {
  const input = el("input", { type: "password", required: true });
  const help = `${needsAdmin ? "" : "A read key will do for looking. "}Only this tab keeps it.`;
  const entry = field("Admin key", input, help, (text) => text.trim());
  if (why) entry.refuse(why);
  const { submit, failure } = submitting(
    () => ({ key: entry }),
    async () => {
      input.select(); // so that the next try replaces this one
      await check(entry.value(), needsAdmin);
      sessionStorage.setItem(STORED, entry.value());
      node.close("given");
    },
  );
  const actions = el(
    "div",
    { class: "actions" },
    el("button", { class: "primary" }, "Continue"),
    el("button", { type: "button", onclick: () => node.close() }, "Cancel"),
  );
  const form = el(
    "form",
    { onsubmit: submit },
    el("h2", {}, "Sign in"),
    entry.node,
    failure,
    actions,
  );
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
