// Drives the dashboard of one instance on Kafka and PostgreSQL, while either of them is away.

import assert from 'node:assert/strict';
import { after, before, describe, test } from 'node:test';
import { setTimeout as sleep } from 'node:timers/promises';
import { startDaemon, until } from './harness.js';
import { breakable, startKafka, startPostgres } from './services.js';
import { LATER, details, dialog, fact, hold, listed, onPage, press, region, see, status } from './steps.js';

const JOIN_MS = 90_000;
/** Longer than the dashboard waits for an ordinary answer. */
const SLOW_MS = 16_000;

const cleanups = [];
const run = { after: (cleanup) => cleanups.unshift(cleanup) };
let broker, database, daemon;

const stats = () => daemon.call('GET', 'stats');
const isReady = async () => (await stats()).ready;

describe('an instance on Kafka and PostgreSQL', () => {
  before(async () => {
    database = await breakable(run, await startPostgres(run));
    const kafka = await startKafka(run, ['updates']);
    broker = kafka.broker;
    const settings = {
      brokers: kafka.address, 'input-topic': 'updates', 'output-topic': 'documents', 'kafka-format': 'json', 'jobs-database': database.url,
    };
    daemon = await startDaemon(run, { jobs: false, settings, queues: { index: { 'change-jobs': 'text', 'max-queued-jobs': 2 } } });
    await until('it is ready', isReady, JOIN_MS);
  });
  after(async () => {
    for (const cleanup of cleanups) await cleanup();
  });

  test('a job that no node runs says so', () => onPage(daemon, [], async ({ page, visit, submit }) => {
    await visit(`jobs?job=${await submit('a')}`);
    await see(details(page), 'has no processor for the queue default');
  }));

  test('without the database, the list says that it is not live, and keeps its queue', () =>
    onPage(daemon, [503], async ({ page, visit, submit, call }) => {
      const id = await submit('a', { queue: 'index', ...LATER });
      await visit('jobs?queue=index');
      await listed(page, [id]);
      const release = await hold(page, (url) => url.pathname.endsWith('/pause'));
      await press(page, 'Pause queue');
      database.setBroken(true);
      release();
      await see(page, 'The jobs of the queue index cannot be read now');
      await see(region(page, 'Job list').getByRole('alert'), 'It is safe to try again');
      assert.equal(await page.getByLabel('Queue', { exact: true }).inputValue(), 'index');
      database.setBroken(false);
      await status(page, 'Ready');
      await page.waitForFunction(() => [...document.querySelectorAll('.notice')].every((each) => !each.textContent));
      await listed(page, [id]);
      await call('POST', `jobs/${id}/cancel`);
    }));

  test('a purge that has to wait, behind a full backlog, is not taken for a lost server', () =>
    onPage(daemon, [], async ({ page, visit, call }) => {
      await call('POST', 'scheduler/pause?queue=index');
      for (const Url of ['a/1', 'a/2', 'a/3', 'a/4']) await call('POST', 'documents', JSON.stringify({ Url, FetchTime: 1, Text: 'text' }));
      await until('the backlog is full', async () => {
        const { documents, queues } = await stats();
        return documents.emitted === 4 && queues.index.queued === 2;
      });
      await visit('documents?prefix=a/');
      await press(page, 'Purge this prefix');
      await see(dialog(page), 'This applies to 4 pages');
      const release = await hold(page, '**/purge');
      await press(page, 'Purge 4 pages');
      await see(dialog(page), 'The server is still working on it');
      await sleep(SLOW_MS - 5000);
      release();
      await see(dialog(page), 'Purged 4 pages.');
    }));

  test('without the broker, the lag is unknown', () => onPage(daemon, [], async ({ page, visit }) => {
    await visit('overview');
    await see(region(page, 'Kafka lag'), '0 records');
    broker.kill('SIGKILL');
    await fact(region(page, 'Index of index'), 'Updates to fold', 'unknown').waitFor({ timeout: JOIN_MS });
    await see(region(page, 'Kafka lag'), '– records');
  }));
});
