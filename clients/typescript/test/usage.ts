// Must compile against the packed package. A line under @ts-expect-error must not.

import { OpenFeature as onServer } from "@openfeature/server-sdk";
import { OpenFeature as inPage } from "@openfeature/web-sdk";
import { Propense, type Status } from "propense";
import { PropenseProvider, PropenseWebProvider } from "propense/openfeature";

const propense = new Propense({ url: "http://localhost:8000" });
const context = { device: "ios", reader: { age: 41, likes: ["sport"], paid: null } };
const arms = ["a", 7, { id: "b", features: { topic: { main: "sport" } } }];
const filter = { region: ["de", "at"], price: { max: 30 } };
const choice = await propense.choose("shelf", { context, arms, filter, unit: 5001, slots: 3 });
export const status: Status = await propense.reward(choice, { slot: choice.slots[0]?.id });
propense.track("purchase", { unit: "user-17", value: 39.9, time: new Date() });

// @ts-expect-error There is no such field.
await propense.choose("shelf", { user: 5001 });
// @ts-expect-error A value is a number.
propense.track("purchase", { value: "39.9" });

onServer.setProvider(new PropenseProvider(propense));
inPage.setProvider(new PropenseWebProvider(propense));
