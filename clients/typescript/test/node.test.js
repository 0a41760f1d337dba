// The packed client under Node, against a real service. tests/typescript starts both.

import assert from "node:assert/strict";
import { once } from "node:events";
import { createServer } from "node:http";
import { buffer } from "node:stream/consumers";
import { test } from "node:test";
import { setTimeout as sleep } from "node:timers/promises";

import { OpenFeature } from "@openfeature/server-sdk";
import { Propense, PropenseError } from "propense";
import { PropenseProvider } from "propense/openfeature";

const { PROPENSE_URL: url, DECIDE_KEY: key, PUBLIC_KEY, ADMIN_KEY } = process.env;
const SHOP = {
  arms: ["a", "b"],
  reward_aggregation: "sum",
  reward_range: [0, 9999],
  reward_events: { purchase: 1 },
};

async function admin(path, body) {
  const headers = { authorization: `Bearer ${ADMIN_KEY}` };
  const reply = await fetch(url + path, {
    method: body ? "PUT" : "GET",
    headers,
    body: JSON.stringify(body),
  });
  assert(reply.ok);
  return reply.json();
}

async function earned(name, expected) {
  const total = async () =>
    (await admin(`/experiments/${name}`)).arms.reduce((sum, arm) => sum + arm.reward_sum, 0);
  for (let tries = 0; tries < 300 && (await total()) < expected; tries++) await sleep(100);
  assert.equal(await total(), expected);
}

function client(options = {}) {
  const errors = [];
  const onError = (error) => errors.push(error);
  return Object.assign(new Propense({ url, key, deadlineMs: 30_000, onError, ...options }), {
    errors,
  });
}

/** The URL of a server that calls `answer` with a function that passes the request on. */
async function inFront(context, answer) {
  const server = createServer(async (request, response) => {
    const sent = {
      method: "POST",
      headers: { authorization: request.headers.authorization },
      body: await buffer(request),
    };
    answer(response, async () => (await fetch(url + request.url, sent)).text());
  }).listen(0, "127.0.0.1");
  await once(server, "listening");
  context.after(() => server.close().closeAllConnections());
  return `http://127.0.0.1:${server.address().port}`;
}

test("it chooses, fills slots, activates and rewards", async () => {
  await admin("/experiments/page", SHOP);
  const propense = client();
  const page = await propense.choose("page", {
    unit: 5001n,
    slots: [{ id: "hero", pin: "b" }, {}],
    deferred: true,
  });
  assert.deepEqual(
    page.slots.map((slot) => [slot.id, slot.arm]),
    [
      ["hero", "b"],
      ["1", "a"],
    ],
  );
  assert.deepEqual(
    [await propense.activate(page), await propense.activate(page)],
    ["recorded", "duplicate"],
  );
  assert.equal(await propense.reward(page.decision_id, { reward: 2, slot: "hero" }), "recorded");
  assert.equal(await propense.reward({ experiment: "page", unit: 5001 }, { arm: "a" }), "recorded");
  assert.deepEqual(
    [await propense.reward("made-up"), await propense.reward(page, 1)],
    ["unknown", "refused"],
  );
  assert.match(propense.errors.join(), /say which one earned/);
  await earned("page", 3);
});

test("only a choice without a fallback throws", async () => {
  const circular = {};
  circular.self = circular;
  const mistakes = [
    [client(), {}, "unknown_experiment"],
    [client(), { context: circular }, "invalid_request"],
    [client({ key: "wrong" }), {}, "unauthorized"],
    [client({ key: PUBLIC_KEY }), { unit: "" }, "invalid_request"],
    [client({ url: "not a URL" }), {}, "unreachable"],
  ];
  for (const [propense, fields, reason] of mistakes) {
    await assert.rejects(
      propense.choose("missing", fields),
      (error) => error instanceof PropenseError,
    );
    const choice = await propense.choose("missing", { ...fields, slots: 2, fallback: ["y", "z"] });
    assert.deepEqual(
      [choice.arm, choice.slots[1], choice.error.reason],
      ["y", { id: "1", arm: "z" }, reason],
    );
    assert.deepEqual([await propense.reward(choice), propense.errors], ["skipped", [choice.error]]);
  }
});

test("a service that hangs, trickles, is cut off or is another's gives the fallback", async (context) => {
  const faults = [
    [() => {}, "timeout"],
    [(response) => response.write("{"), "timeout"],
    [(response) => response.destroy(), "unreachable"],
    [(response) => response.end("{}"), "bad_reply"],
    [(response) => response.writeHead(502).end("<html>"), "bad_reply"],
  ];
  for (const [answer, reason] of faults) {
    const propense = client({
      url: await inFront(context, answer),
      deadlineMs: reason === "timeout" ? 50 : 30_000,
    });
    const { arm, error } = await propense.choose("e", { fallback: "safe" });
    assert.deepEqual([arm, error.reason], ["safe", reason]);
    assert.match(await propense.reward("e.1"), /unavailable|refused/);
  }
});

test("whatever is retried after its reply was lost counts once", async (context) => {
  await admin("/experiments/retried", SHOP);
  let requests = 0;
  const flaky = await inFront(context, async (response, passOn) => {
    const reply = await passOn();
    if (requests++ % 2) response.end(reply);
    else response.destroy();
  });
  const propense = client({ url: flaky, unit: "retrier" });
  assert.equal(await propense.reward(await propense.choose("retried"), 5), "duplicate");
  propense.track("purchase", { value: 20 });
  assert(await propense.flush());
  await earned("retried", 25);
  assert.deepEqual([(await admin("/experiments/retried")).decisions, requests], [1, 6]);
});

test("events go in batches, fail alone, and follow a merge", async (context) => {
  await admin("/experiments/orders", SHOP);
  let requests = 0;
  const counting = await inFront(context, async (response, passOn) =>
    response.end((requests++, await passOn())),
  );
  const propense = client({ url: counting });
  await propense.choose("orders", { unit: "anon-1" });
  assert.equal(await propense.merge("buyer", "anon-1"), "recorded");
  for (let unit = 0; unit < 1500; unit++) propense.track("view", { unit });
  propense.track("purchase", { unit: "buyer", value: NaN });
  propense.track("purchase", { unit: "buyer", value: 39.5 });
  propense.track("purchase");
  await earned("orders", 39.5);
  assert(await propense.flush());
  assert.equal(requests, 4);
  assert.deepEqual(
    propense.errors.map((error) => error.message.split(":")[0]),
    ["unit", "value"],
  );
});

test("an event outlasts an outage, and counts for the decision that came before it", async (context) => {
  await admin("/experiments/outage", SHOP);
  let isDown = true;
  const failing = await inFront(context, async (response, passOn) =>
    isDown ? response.writeHead(503).end() : response.end(await passOn()),
  );
  const [direct, queued] = [client({ unit: "patient" }), client({ url: failing, unit: "patient" })];
  await direct.choose("outage", { arms: ["a"] });
  queued.track("purchase", { value: 7 });
  assert.equal(await queued.flush(), false);
  await sleep(1500); // longer than the event can take to arrive, which its age leaves out
  await direct.choose("outage", { arms: ["b"] });
  isDown = false;
  await earned("outage", 7);
  assert.equal(
    (await admin("/experiments/outage")).arms.find((arm) => arm.id === "a").reward_sum,
    7,
  );
});

test("a choice knows what its unit has just done", async () => {
  await admin("/experiments/next", SHOP);
  const propense = client({ unit: "browser" });
  propense.track("view", { item: "a" });
  await propense.choose("next");
  const { events, decisions } = await admin("/units/browser");
  assert(Date.parse(events[0].time) <= Date.parse(decisions[0].time));
});

test("OpenFeature's server SDK evaluates flags and tracks events", async () => {
  await admin("/experiments/flag", { ...SHOP, arms: [{ id: "wide", features: { value: 3 } }] });
  await OpenFeature.setProviderAndWait(new PropenseProvider(client()));
  const [flags, context] = [OpenFeature.getClient(), { targetingKey: "flagged", plan: "pro" }];
  const details = await flags.getNumberDetails("flag", 1, context);
  assert.deepEqual(
    [details.value, details.variant, details.flagMetadata.propensity],
    [3, "wide", 1],
  );
  assert.equal((await flags.getStringDetails("flag", "", context)).errorCode, "TYPE_MISMATCH");
  assert.equal(
    (await flags.getBooleanDetails("missing", true, context)).errorCode,
    "FLAG_NOT_FOUND",
  );
  flags.track("purchase", context, { value: 12.5 });
  await OpenFeature.close();
  await earned("flag", 12.5);
});
