// What the client does only in a page.

import { randomId } from "./connection.js";

const STORED_AS = "propense-id";
let unstored: string | undefined; // for a browser that refuses storage

/** This browser's id, which is made when it is first asked for. */
export function anonymousId(renew = false): string {
  if (renew || !unstored) unstored = `anon-${randomId()}`;
  try {
    const id = (renew ? null : localStorage.getItem(STORED_AS)) ?? unstored;
    localStorage.setItem(STORED_AS, id);
    return id;
  } catch {
    return unstored;
  }
}

/** Browsers differ in which of these two a closing page gets. */
export function onLeaving(act: () => void): void {
  addEventListener("pagehide", act);
  document.addEventListener("visibilitychange", () => {
    if (document.hidden) act();
  });
}

/** Acts once, when any of the element is on screen. Returns a function that stops the wait. */
export function onView(element: Element, act: () => void): () => void {
  const observer = new IntersectionObserver((entries) => {
    if (entries.some((entry) => entry.isIntersecting)) {
      observer.disconnect();
      act();
    }
  });
  observer.observe(element);
  return () => {
    observer.disconnect();
  };
}
