// A plan as code that runs as it is. Whatever users have named goes in as a quoted literal.

/** JSON with spaces. A plan has only text and numbers, so this is also Python. */
function literal(value) {
  if (Array.isArray(value)) return `[${value.map(literal).join(", ")}]`;
  if (typeof value !== "object") return JSON.stringify(value);
  return `{${given(value)
    .map(([name, one]) => `${literal(name)}: ${literal(one)}`)
    .join(", ")}}`;
}

const given = (fields) => Object.entries(fields).filter(([, one]) => one !== undefined);
const lines = (...all) =>
  all
    .flat()
    .filter((line) => typeof line === "string")
    .join("\n");
const inShell = (text) => `'${text.replaceAll("'", `'\\''`)}'`;

function curl({ url, needsKey, name, request, hasSlots, outcome }) {
  const header = needsKey ? ' -H "Authorization: Bearer $PROPENSE_KEY"' : "";
  const post = (path, body) => `curl -sS ${inShell(`${url}/${path}`)}${header} \\\n  -d ${body}`;
  const choose = post("choose", inShell(literal({ experiment: name, ...request })));
  const { event, value, when, hasItem } = outcome;
  const { unit } = request;
  if (!event) {
    const reward = { experiment: name, unit, slot: hasSlots ? "0" : undefined, reward: value };
    return lines(choose, "", `# ${when}`, post("reward", inShell(literal(reward))));
  }
  const sent = literal({ unit, name: event, value });
  if (!hasItem)
    return lines(choose, "", `# ${when}`, post("events", inShell(`{"events": [${sent}]}`)));
  return lines(
    `CHOICE=$(${choose})`,
    `printf '%s\\n' "$CHOICE"`,
    String.raw`ITEM=$(printf '%s' "$CHOICE" | sed -E 's/.*"arm":("([^"\\]|\\.)*").*/\1/')`,
    "",
    `# ${when}`,
    post("events", `${inShell(`{"events": [${sent.slice(0, -1)}, "item": `)}"$ITEM"'}]}'`),
  );
}

function python({ url, needsKey, name, request, hasSlots, fallback, outcome }) {
  const { event, value, when, hasItem } = outcome;
  const sent = literal({ unit: request.unit, name: event, value });
  const reward = ["choice", value, hasSlots ? "slot=choice.slots[0].id" : undefined];
  return lines(
    needsKey && ["import os", ""],
    "from propense import Client",
    "",
    `propense = Client(${literal(url)}${needsKey ? ', api_key=os.environ["PROPENSE_KEY"]' : ""})`,
    "",
    "choice = propense.choose(",
    `    ${literal(name)},`,
    given({ ...request, fallback }).map(([field, one]) => `    ${field}=${literal(one)},`),
    ")",
    hasSlots ? "print([slot.arm for slot in choice.slots])" : "print(choice.arm)",
    "",
    `# ${when}`,
    event
      ? `print(propense.send_events([${hasItem ? `${sent.slice(0, -1)}, "item": choice.arm}` : sent}]))`
      : `print(propense.reward(${reward.filter((part) => part !== undefined).join(", ")}))`,
  );
}

function typescript({ url, needsKey, name, request, hasSlots, fallback, outcome }) {
  const { event, value, when, hasItem } = outcome;
  const object = (fields) =>
    `{ ${given(fields)
      .map(([field, code]) => `${field}: ${code}`)
      .join(", ")} }`;
  const sent = { unit: literal(request.unit), value, item: hasItem ? "choice.arm" : undefined };
  const reward = hasSlots ? object({ reward: value, slot: "choice.slots[0]?.id" }) : value;
  return lines(
    'import { Propense } from "propense";',
    "",
    `const propense = new Propense(${object({ url: literal(url), key: needsKey ? "process.env.PROPENSE_KEY" : undefined })});`,
    "",
    `const choice = await propense.choose(${literal(name)}, {`,
    given({ ...request, fallback }).map(([field, one]) => `  ${field}: ${literal(one)},`),
    "});",
    hasSlots ? "console.log(choice.slots.map((slot) => slot.arm));" : "console.log(choice.arm);",
    "",
    `// ${when}`,
    event
      ? [`propense.track(${literal(event)}, ${object(sent)});`, "await propense.flush();"]
      : `console.log(await propense.reward(choice${reward === undefined ? "" : `, ${reward}`}));`,
  );
}

export const LANGUAGES = { curl, Python: python, TypeScript: typescript };
