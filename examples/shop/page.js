// The shop's page. It has only the public key, and works even while Propense is down.

import { Propense } from "/propense/index.js";

const PITCHES = {
  benefits: "Members get every brewing guide, and a new tea each month.",
  curiosity: "There is one more step, and most people get it wrong.",
  plain: "Subscribe to read on.",
};

const { url, key, items } = await (await fetch("/shop.json")).json();
const propense = new Propense({ url, key, deadlineMs: 1500, unit: sessionStorage.user });
const find = (selector) => document.querySelector(selector);

async function showShelf() {
  const fallback = items.slice(0, 4).map((item) => item.id);
  const { slots } = await propense.choose("shelf", { slots: 4, fallback });
  const cards = slots.map(({ arm }) => {
    const { title, price } = items.find((item) => item.id === arm).features;
    const card = find("#card").content.firstElementChild.cloneNode(true);
    card.querySelector("h3").textContent = title;
    card.querySelector("p").textContent = `€${price}`;
    card.querySelector("button").onclick = ({ target }) => {
      propense.track("add_to_basket", { item: arm });
      Object.assign(target, { disabled: true, textContent: "In your basket" });
    };
    return card;
  });
  find("#shelf").replaceChildren(...cards);
}

async function showPaywall() {
  // It lies below the fold, so it is deferred, and counts only for those who scroll to it.
  const choice = await propense.choose("paywall", { deferred: true, fallback: "plain" });
  const form = find("#paywall");
  find("#pitch").textContent = PITCHES[choice.arm];
  form.hidden = false;
  propense.activateOnView(choice, form);
  form.onsubmit = async (event) => {
    event.preventDefault();
    const body = new URLSearchParams({
      name: find("#name").value,
      anonymousId: propense.anonymousId,
    });
    const { user } = await (await fetch("/subscribe", { method: "POST", body })).json();
    propense.unit = sessionStorage.user = user;
    showRest();
  };
}

function showRest() {
  find("#paywall").hidden = true;
  find("#rest").hidden = false;
}

await Promise.all([showShelf(), sessionStorage.user ? showRest() : showPaywall()]);
