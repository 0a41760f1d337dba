// A tea shop's server. It does what a page must not: it merges ids, and says what an order was worth.

import { once } from "node:events";
import { readFile } from "node:fs/promises";
import { createServer } from "node:http";
import { text } from "node:stream/consumers";

import { Propense } from "propense";

import { startService } from "./service.js";

const SUBSCRIPTION_PRICE = 24;
const items = ["Green", "Black", "White", "Oolong"].flatMap((kind, row) =>
  ["Jasmine", "Mint", "Ginger", "Lemon", "Rose"].map((flavour, column) => ({
    id: `${kind}-${flavour}`.toLowerCase(),
    features: {
      title: `${kind} tea with ${flavour.toLowerCase()}`,
      kind,
      flavour,
      price: 4 + row + column,
    },
  })),
);

const server = createServer().listen(process.env.PORT ?? 3000, "127.0.0.1");
await once(server, "listening");
const site = `http://127.0.0.1:${server.address().port}`;
const { url, keys } = await startService(site, items);
const propense = new Propense({ url, key: keys.decide });

async function subscribe(request) {
  const form = new URLSearchParams(await text(request));
  const user = form.get("name"); // A real shop takes this from its own login.
  await propense.merge(user, form.get("anonymousId"));
  propense.track("subscribe", { unit: user, value: SUBSCRIPTION_PRICE });
  return { user };
}

async function answer(request) {
  const json = (value) => ["application/json", JSON.stringify(value)];
  const file = async (type, path, base = import.meta.url) => [
    type,
    await readFile(new URL(path, base)),
  ];
  const [, ofClient] = /^\/propense\/([a-z]+\.js)$/.exec(request.url) ?? [];
  if (ofClient) return file("text/javascript", ofClient, import.meta.resolve("propense"));
  if (request.url === "/page.js") return file("text/javascript", "page.js");
  if (request.url === "/shop.json") return json({ url, key: keys.public, items });
  if (request.url === "/subscribe" && request.method === "POST")
    return json(await subscribe(request));
  return file("text/html", "index.html");
}

server.on("request", (request, response) =>
  answer(request).then(
    ([type, body]) => response.setHeader("content-type", `${type}; charset=utf-8`).end(body),
    () => response.writeHead(404).end(),
  ),
);
console.log(`The shop is at ${site}\nIts console is at ${url} and takes the key ${keys.admin}`);
