// Changes an experiment, and finds out what really happened if the answer is not a plain yes.

import { call, experimentPath } from "../shared/api.js";

// The versions to which a change was sent from this tab, and got no clear answer.
const unanswered = new Set();

/**
 * Makes a change only if the experiment is still at `version`, which is 0 to create it.
 * `isDone(report)` says whether an experiment shows the change; the report is null if it is gone.
 * Resolves to the report. If someone else came first, the error has their report as `newer`.
 */
export async function change({ name, version, method, action = "", body, isDone }) {
  const [path, attempt] = [experimentPath(name), `${name}/${version}`];
  const condition = version ? { "if-match": `"${version}"` } : { "if-none-match": "*" };
  try {
    return await call(method, path + action, body, condition);
  } catch (error) {
    const isUnanswered = !(error.status < 500);
    const isOvertaken = ["stale_version", "unknown_experiment"].includes(error.code);
    if (isUnanswered) unanswered.add(attempt);
    else if (!isOvertaken) throw error;
    const newer = await reportOrNull(path, isUnanswered);
    if ((newer?.version ?? 0) === version)
      throw new Error(`${error.message} Nothing has changed so far, so try again.`);
    if (unanswered.has(attempt) && isDone(newer)) return newer;
    if (!newer) throw new Error("Nothing was changed: someone else has deleted this experiment.");
    if (!version) throw new Error(`name: an experiment named ${name} already exists`);
    const news = `Nothing was changed: someone else has made version ${newer.version} meanwhile.`;
    throw Object.assign(new Error(news), { newer });
  }
}

const reportOrNull = (path, wasUnanswered) =>
  call("GET", path).catch((error) => {
    if (error.code === "unknown_experiment") return null;
    throw new Error(
      wasUnanswered
        ? `${error.message} The change may or may not have been made. It is safe to try again.`
        : "Nothing was changed: someone else has changed this experiment meanwhile.",
    );
  });
