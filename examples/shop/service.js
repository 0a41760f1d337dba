// Starts a Propense service for the shop, with its catalogue and its two experiments.

import { spawn } from "node:child_process";
import { randomUUID } from "node:crypto";
import { mkdtempSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";

const EXPERIMENTS = {
  shelf: {
    catalogue: "teas",
    reward_events: { add_to_basket: 1 },
    exclude_after: ["add_to_basket"],
  },
  paywall: {
    arms: ["benefits", "curiosity", "plain"],
    sticky_s: 30 * 86400,
    reward_events: { subscribe: 1 },
    reward_range: [0, 100],
    reward_window_s: 86400,
  },
};

export async function startService(site, items) {
  const keys = {
    public: randomUUID(),
    decide: randomUUID(),
    admin: process.env.ADMIN_KEY ?? randomUUID(),
  };
  const folder = mkdtempSync(join(tmpdir(), "shop-"));
  const env = {
    ...process.env,
    PROPENSE_PUBLIC_KEYS: keys.public,
    PROPENSE_DECIDE_KEYS: keys.decide,
    PROPENSE_ADMIN_KEYS: keys.admin,
  };
  const options = ["--port", "0", "--data-dir", folder, "--cors-origins", site];
  const service = spawn("propense", ["serve", ...options], {
    env,
    stdio: ["ignore", "ignore", "pipe"],
  });
  for (const signal of ["SIGINT", "SIGTERM"]) process.on(signal, () => service.kill());
  process.on("exit", () => service.kill());

  let output = "";
  service.on("exit", (status) => {
    if (status) console.error(output);
    rmSync(folder, { recursive: true, force: true });
    process.exit(status ?? 0);
  });
  const url = await new Promise((resolve) =>
    service.stderr.on("data", (text) => {
      const [, found] = /listening on (\S+) /.exec((output += text)) ?? [];
      if (found) resolve(found);
    }),
  );

  async function manage(method, path, body) {
    const headers = { authorization: `Bearer ${keys.admin}` };
    const reply = await fetch(url + path, { method, headers, body: JSON.stringify(body) });
    if (!reply.ok) throw new Error(await reply.text());
  }
  await manage("POST", "/catalogues/teas/items", { items });
  for (const [name, config] of Object.entries(EXPERIMENTS))
    await manage("PUT", `/experiments/${name}`, config);
  return { url, keys };
}
