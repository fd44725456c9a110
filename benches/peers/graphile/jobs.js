// Times jobs on Graphile Worker from the first submit to the last committed completion, and prints
// the seconds.
//
//   node jobs.js POSTGRES_URL JOBS THREADS BATCH
//
// Submissions and completions are committed synchronously, as those of the other contenders are.
// Its guarantees differ from theirs in two ways. It completes a job by deleting the row, so it keeps
// neither a result nor a record that the job ran. And after a crash, the jobs in its local queue and
// those whose completions were not yet committed stay locked for four hours before they run again.
import { setTimeout as sleep } from "node:timers/promises";
import { Logger, makeWorkerUtils, run as startRunner } from "graphile-worker";

const SUBMITTERS = 64;
// Every submission sends a NOTIFY, and PostgreSQL commits such transactions one at a time. A connection
// for each submitter therefore shares no fsyncs: it measured no faster singly, and slower in batches.
const SUBMIT_CONNECTIONS = 4;
const JOB = { identifier: "nothing", payload: { payload: "x".repeat(128) } };

/**
 * Ends the run: a figure from a run with an error in it would mean nothing.
 * @param {unknown} error
 * @returns {never}
 */
function fail(error) {
  console.error(error);
  process.exit(1);
}

const [connectionString, ...rest] = process.argv.slice(2);
const numbers = rest.map(Number);
if (numbers.length !== 3 || !numbers.every((number) => Number.isInteger(number) && number > 0)) {
  fail("usage: jobs.js POSTGRES_URL JOBS THREADS BATCH");
}
const [jobs, threads, batch] = numbers;

// The default logger writes to stdout, which is for the result.
const logger = new Logger(() => (level, message) => {
  if (level === "error") fail(message);
  if (level === "warning") console.error(message);
});

// The submitters have a pool apart from the workers', so that submits do not hold up fetches and
// completions. Making the pool also migrates the database.
const utils = await makeWorkerUtils({ connectionString, logger, maxPoolSize: SUBMIT_CONNECTIONS });

/** Tells whether the table holds a job whose completion is not committed. */
async function anyJobIsLeft() {
  const sql = "SELECT FROM graphile_worker.jobs LIMIT 1";
  const { rows } = await utils.withPgClient((client) => client.query(sql));
  return rows.length > 0;
}

/** @type {Set<string>} */
const seen = new Set();
let runs = 0;
let submitted = 0;
let afterEachRun = () => {};

const runner = await startRunner({
  logger,
  noHandleSignals: true,
  taskList: {
    nothing: (_payload, { job }) => {
      runs += 1;
      seen.add(job.id);
      afterEachRun();
    },
  },
  // These are the settings with which Graphile Worker's page on performance gets its best figures.
  // The page's more cautious ones, a local queue of THREADS + 1 and delays of 25 ms, measured no faster.
  preset: {
    worker: {
      connectionString,
      concurrentJobs: threads,
      maxPoolSize: threads + 1,
      localQueue: { size: 500 },
      completeJobBatchDelay: 0,
      failJobBatchDelay: 0,
    },
  },
});
runner.events.on("job:error", ({ error }) => fail(error));

/**
 * Submits jobs and waits until all of their completions are committed.
 * @param {number} count
 * @returns {Promise<number>} seconds
 */
async function run(count) {
  const total = submitted + count;
  const allRan = new Promise((resolve) => {
    afterEachRun = () => {
      if (runs === total) resolve(undefined);
    };
  });
  const submit = async () => {
    while (submitted < total) {
      const size = Math.min(batch, total - submitted);
      submitted += size;
      if (batch === 1) {
        await utils.addJob(JOB.identifier, JOB.payload);
      } else {
        await utils.addJobs(Array.from({ length: size }, () => JOB));
      }
    }
  };
  const start = performance.now();
  await Promise.all([allRan, ...Array.from({ length: SUBMITTERS }, submit)]);
  // The event "job:complete" comes before the batch of completions is written, so only an empty table
  // shows that all are committed. The polling starts after the last job has run, and so slows no job.
  while (await anyJobIsLeft()) {
    await sleep(1);
  }
  return (performance.now() - start) / 1000;
}

// The warm-up lets V8 compile the hot paths, and opens the connections. Unlike River's, it is not followed
// by ANALYZE: the table is empty by then, and plans made for an empty table are many times slower.
await run(Math.ceil(jobs / 5));
const seconds = await run(jobs);

await runner.stop();
await utils.release();
if (runs !== submitted || seen.size !== submitted) {
  fail(`expected ${submitted} jobs with the warm-up, got ${runs} runs of ${seen.size}`);
}
console.log(seconds.toFixed(6));
