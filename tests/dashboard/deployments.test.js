// Runs every check on two Kafka instances that each keep their own jobs, and on two that share jobs in PostgreSQL.

import { after, before, describe, test } from 'node:test';
import { actionChecks } from './action-checks.js';
import { changeJobChecks, documentChecks } from './document-checks.js';
import { startDaemon, until } from './harness.js';
import { jobChecks } from './job-checks.js';
import { overviewChecks } from './overview-checks.js';
import { freePorts, startKafka, startPostgres } from './services.js';
import { onPage } from './steps.js';

const TOKEN = 'the-full-token-0123';
const READ_TOKEN = 'the-read-token-0123';
const JOIN_MS = 90_000;

const cleanups = [];
const run = { after: (cleanup) => cleanups.unshift(cleanup) };
const pairs = {};

async function ownsPartition(daemon) {
  const { ready, kafka } = await daemon.call('GET', 'stats');
  return ready && kafka?.phase === 'running' && kafka.partitions.length > 0;
}

async function startPair(name, ports, settings) {
  const topics = { 'input-topic': `${name}-updates`, 'output-topic': `${name}-documents`, 'kafka-format': 'json' };
  const options = { token: TOKEN, readToken: READ_TOKEN, settings: { ...settings, ...topics, 'max-record-size': '64KiB' } };
  const pair = [];
  // Instances that each keep their own jobs may not feed a queue.
  const changeJobs = name === 'postgres' ? 'text' : 'off';
  for (const port of ports) pair.push(await startDaemon(run, { ...options, changeJobs, port }));
  await until('each instance owns a partition', async () => (await Promise.all(pair.map(ownsPartition))).every(Boolean), JOIN_MS);
  pairs[name] = pair;
}

/** Starting instances for each check would take too long, so each one starts by clearing what the last has left. */
async function clearJobs({ call }) {
  await call('POST', 'scheduler/resume');
  await until('no job is left', async () => {
    for (const status of ['queued', 'running']) await call('POST', `jobs/cancel?status=${status}`);
    for (const status of ['succeeded', 'failed', 'cancelled']) await call('POST', `jobs/delete?status=${status}`);
    return (await call('GET', 'jobs')).jobs.length === 0;
  });
}

/** Returns a function that defines a test, which runs signed in to the first instance of a pair. */
const checkOn = (name) => (title, { refusals = [] }, body) => test(title, async () => {
  const [daemon, other] = pairs[name];
  await clearJobs(daemon);
  await onPage(daemon, refusals, async (tools) => {
    await tools.page.addInitScript((token) => {
      // The window's name outlasts a reload, so a reload does not sign in again.
      if (!window.name) sessionStorage.setItem('docfold.token', token);
      window.name = 'signed in once';
    }, TOKEN);
    await body({ ...tools, other, sharesJobs: name === 'postgres', readToken: READ_TOKEN });
  });
});

// The checks mostly wait for the page's next poll, so the two pairs are checked side by side.
describe('two Kafka instances', { concurrency: 2 }, () => {
  before(async () => {
    const database = await startPostgres(run);
    const { address: brokers } = await startKafka(run, ['sled-updates', 'postgres-updates']);
    const ports = await freePorts(4);
    await Promise.all([
      startPair('sled', ports.slice(0, 2), { brokers }),
      startPair('postgres', ports.slice(2), { brokers, 'jobs-database': database }),
    ]);
  });
  after(async () => {
    for (const cleanup of cleanups) await cleanup();
  });

  for (const name of ['sled', 'postgres']) {
    describe(`with jobs in ${name}`, { concurrency: 1 }, () => {
      for (const define of [actionChecks, jobChecks, documentChecks, overviewChecks]) define(checkOn(name));
      if (name === 'postgres') changeJobChecks(checkOn(name));
    });
  }
});
