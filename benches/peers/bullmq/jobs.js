// Times jobs on BullMQ from the first submit to the last stored result, and prints the seconds.
//
//   node jobs.js REDIS_PORT JOBS THREADS BATCH
import { randomUUID } from "node:crypto";
import { Queue, Worker } from "bullmq";

const SUBMITTERS = 64;
const PAYLOAD = "x".repeat(128);

/**
 * Ends the run: a figure from a run with an error in it would mean nothing.
 * @param {unknown} error
 * @returns {never}
 */
function fail(error) {
  console.error(error);
  process.exit(1);
}

/**
 * Runs jobs on a queue of their own, verifies them and removes the queue.
 * @param {number} port
 * @param {number} jobs
 * @param {number} threads
 * @param {number} batch
 * @returns {Promise<number>} seconds
 */
async function run(port, jobs, threads, batch) {
  const name = randomUUID();
  // Given options and not a client, the queue and the worker each open their own connections, so
  // submits do not hold up completions. BullMQ requires unlimited retries for workers.
  // Auto-pipelining stays off: a report on BullMQ's tracker has it breaking job state changes.
  const connection = { host: "127.0.0.1", port, maxRetriesPerRequest: null };
  // Completed jobs are kept by default. Nothing reads the event stream, but trimming it harder
  // would save no writes, so it keeps its default length.
  const queue = new Queue(name, { connection });
  /** @type {Set<string | undefined>} */
  const seen = new Set();
  let runs = 0;
  // An in-process function: a sandboxed processor pays off only for CPU-bound jobs.
  const worker = new Worker(
    name,
    async (job) => {
      runs += 1;
      seen.add(job.id);
      return "";
    },
    { connection, concurrency: threads },
  );
  queue.on("error", fail);
  worker.on("error", fail);
  worker.on("failed", (_job, error) => fail(error));
  // The worker emits this once Redis has acknowledged the result. It costs no request, as a
  // QueueEvents listener or polling would.
  let completed = 0;
  const stored = new Promise((resolve) => {
    worker.on("completed", () => {
      completed += 1;
      if (completed === jobs) resolve(undefined);
    });
  });
  await Promise.all([queue.waitUntilReady(), worker.waitUntilReady()]);

  let submitted = 0;
  const submit = async () => {
    while (submitted < jobs) {
      const count = Math.min(batch, jobs - submitted);
      submitted += count;
      if (batch === 1) {
        await queue.add("nothing", PAYLOAD);
      } else {
        await queue.addBulk(Array.from({ length: count }, () => ({ name: "nothing", data: PAYLOAD })));
      }
    }
  };
  const start = performance.now();
  await Promise.all([stored, ...Array.from({ length: SUBMITTERS }, submit)]);
  const seconds = (performance.now() - start) / 1000;

  await worker.close();
  const counts = await queue.getJobCounts();
  const total = Object.values(counts).reduce((sum, count) => sum + count, 0);
  if ([counts.completed, total, runs, seen.size].some((count) => count !== jobs)) {
    fail(`expected ${jobs} jobs, got ${runs} runs of ${seen.size} and ${JSON.stringify(counts)}`);
  }
  await queue.obliterate();
  await queue.close();
  return seconds;
}

const args = process.argv.slice(2).map(Number);
if (args.length !== 4 || !args.every((arg) => Number.isInteger(arg) && arg > 0)) {
  fail("usage: jobs.js REDIS_PORT JOBS THREADS BATCH");
}
const [port, jobs, threads, batch] = args;
// Lets V8 compile the hot paths and Redis cache the scripts.
await run(port, Math.ceil(jobs / 5), threads, batch);
console.log((await run(port, jobs, threads, batch)).toFixed(6));
