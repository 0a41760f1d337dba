// Small apps on Microsoft's npm clients, as in apps.py: apps.js NAME ENDPOINT KEY VISITS.

const assert = require("node:assert");
const { setTimeout: sleep } = require("node:timers/promises");

const BEST = { sunny: "lemonade", rainy: "tea" };
const actions = ["water", "tea", "cola", "lemonade"].map((id) => ({
  id,
  features: [{ drink: { is: id } }, { price: 2 }],
}));

const apps = {
  async first_version(endpoint, key) {
    const { PersonalizerClient } = require("@azure/cognitiveservices-personalizer");
    const { ApiKeyCredentials } = require("@azure/ms-rest-js");
    const credentials = new ApiKeyCredentials({ inHeader: { "Ocp-Apim-Subscription-Key": key } });
    const client = new PersonalizerClient(credentials, endpoint);
    await assert.rejects(client.rank({ actions: [] }), { statusCode: 400, code: "BadRequest" });

    return async (number, weather) => {
      const { eventId, rewardActionId } = await client.rank({
        actions,
        contextFeatures: [{ weather }],
        eventId: `a/b c+${number}`,
        deferActivation: true,
      });
      await client.events.activate(eventId);
      await client.events.reward(eventId, { value: Number(rewardActionId === BEST[weather]) });
      return rewardActionId;
    };
  },

  async preview(endpoint, key) {
    const { default: connect, isUnexpected } = require("@azure-rest/ai-personalizer");
    const client = connect(endpoint, { key }, { allowInsecureConnection: true });
    const settings = await client.path("/configurations/service").get();
    const stored = await client.path("/configurations/service").put({ body: settings.body });
    assert.deepEqual([stored.status, stored.body], ["200", settings.body]);
    const slots = [{ id: "top", baselineAction: "water" }];

    return async (number, weather) => {
      const prefix = number % 2 ? "" : "/multislot";
      const body = { actions, contextFeatures: [{ weather }], ...(prefix && { slots }) };
      const ranked = await client.path(`${prefix}/rank`).post({ body });
      assert(!isUnexpected(ranked));
      const drink = (ranked.body.slots?.[0] ?? ranked.body).rewardActionId;
      const value = Number(drink === BEST[weather]);
      const rewarded = await client
        .path(`${prefix}/events/{eventId}/reward`, ranked.body.eventId)
        .post({ body: prefix ? { reward: [{ slotId: "top", value }] } : { value } });
      assert.equal(rewarded.status, "204");
      return drink;
    };
  },
};

// Sends two rewards of 1 for one event, with the option that the manual asks for.
async function rewardTwice(endpoint, key) {
  const { PersonalizerClient } = require("@azure/cognitiveservices-personalizer");
  const { ApiKeyCredentials, exponentialRetryPolicy } = require("@azure/ms-rest-js");
  const credentials = new ApiKeyCredentials({ inHeader: { "Ocp-Apim-Subscription-Key": key } });
  const client = new PersonalizerClient(credentials, endpoint, {
    generateClientRequestIdHeader: true,
    requestPolicyFactories: (usual) => [...usual, exponentialRetryPolicy(3, 1, 1, 1)], // sooner
  });
  const { eventId } = await client.rank({ actions });
  for (const value of [1, 1]) await client.events.reward(eventId, { value });
}

async function main(name, endpoint, key, visits) {
  if (name === "reward_twice") return rewardTwice(endpoint, key);
  const visit = await apps[name](endpoint, key);
  for (let number = 0; number < visits; number++) {
    const weather = Object.keys(BEST)[Math.floor(number / 2) % 2];
    console.log((await visit(number, weather)) === BEST[weather]);
    await sleep(5);
  }
}

main(...process.argv.slice(2));
