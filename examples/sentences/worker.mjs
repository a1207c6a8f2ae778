// @ts-check
// A worker for sentences.yaml. Run as many copies as you like, on any host that reaches the broker.
import { connect, headers } from "@nats-io/transport-node";

/**
 * @typedef {{sentence: string, words: number}} Measure
 * @typedef {object} Request The parts of Weir's request that these tasks read.
 * @property {{text?: string, language?: string} | null} data The job's payload.
 * @property {string} item Under `each`, this instance's element.
 * @property {{measure: Measure[]}} inputs The outputs of the tasks before this one.
 */

/** A failure that no retry will cure. */
class FinalError extends Error {}

/**
 * @param {string} text
 * @param {string | undefined} language
 * @param {"sentence" | "word"} granularity
 */
function segments(text, language, granularity) {
  try {
    return [...new Intl.Segmenter(language ?? "en", { granularity }).segment(text)];
  } catch (err) {
    throw err instanceof RangeError ? new FinalError(`${JSON.stringify(language)} is no language tag`) : err;
  }
}

/** @type {Record<string, (request: Request) => string[] | object>} */
const tasks = {
  split({ data }) {
    if (typeof data?.text !== "string") throw new FinalError('the payload needs a "text"');
    return segments(data.text, data.language, "sentence").map((s) => s.segment.trim()).filter(Boolean);
  },
  measure({ data, item }) {
    return { sentence: item, words: segments(item, data?.language, "word").filter((s) => s.isWordLike).length };
  },
  sum({ inputs: { measure } }) {
    const longest = measure.reduce((a, b) => (b.words > a.words ? b : a), { sentence: "", words: 0 });
    return { sentences: measure.length, words: measure.reduce((n, m) => n + m.words, 0), longest: longest.sentence };
  },
};

/**
 * @param {import("@nats-io/transport-node").Msg} msg
 * @param {(request: Request) => string[] | object} task
 */
function answer(msg, task) {
  try {
    msg.respond(JSON.stringify(task(msg.json())));
  } catch (err) {
    const failure = headers();
    const text = err instanceof Error ? err.message : String(err);
    failure.set(err instanceof FinalError ? "Weir-Final-Error" : "Weir-Error", text.replace(/\s+/g, " "));
    msg.respond("", { headers: failure });
  }
}

const nc = await connect({
  servers: process.env.NATS_URL?.split(","),
  token: process.env.NATS_TOKEN,
  waitOnFirstConnect: true,
  maxReconnectAttempts: -1,
});
for (const [name, task] of Object.entries(tasks)) {
  nc.subscribe(`weir.sentences.worker.${name}`, {
    queue: name,
    callback: (err, msg) => (err ? console.error(err) : answer(msg, task)),
  });
}
// Draining answers the requests that have already come.
for (const signal of ["SIGINT", "SIGTERM"]) process.once(signal, () => nc.drain().catch(() => nc.close()));
await nc.closed();
