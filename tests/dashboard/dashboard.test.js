// Drives the dashboard that the binary embeds. Each test also fails on a console error, a CSP
// violation or a request to another origin.

import assert from 'node:assert/strict';
import { LATER, MARKUP, details, enter, listed, press, region, scenario, see, status } from './steps.js';

scenario('filters jobs by status and by criteria', { refusals: [400] }, async ({ page, visit, submit }) => {
  await visit('jobs');
  await see(page, 'No jobs yet');
  const news = await submit('a', { label: 'site=news' });
  const failed = await submit('fail b', { label: 'site=shop' });
  const urgent = await submit('c', { label: 'site=news', priority: 5, ...LATER });
  await listed(page, [urgent, failed, news]);

  await page.getByRole('link', { name: /^failed\s*1$/i }).click();
  await listed(page, [failed]);
  await page.getByRole('link', { name: /^all/i }).click();
  await enter(page, 'Filter', 'label.site = news');
  await listed(page, [urgent, news]);
  await enter(page, 'Filter', 'priority > 1');
  await listed(page, [urgent]);
  await page.reload();
  await listed(page, [urgent]);
  await page.getByRole('link', { name: 'priority > 1' }).click();
  await listed(page, [urgent, news]);

  await enter(page, 'Filter', 'colour = red');
  await see(page.getByRole('alert'), 'colour');
  await listed(page, [urgent, news]);
});

scenario('pages through jobs in both directions', {}, async ({ page, visit, submit }) => {
  const ids = [];
  while (ids.length < 27) ids.unshift(await submit('a', LATER));
  await visit('jobs');
  await listed(page, ids.slice(0, 25));
  await page.getByRole('link', { name: 'Older' }).click();
  await listed(page, ids.slice(25));
  await page.getByRole('link', { name: 'Newer' }).click();
  await listed(page, ids.slice(0, 25));
});

scenario('opens and closes a job with the keyboard', {}, async ({ page, visit, submit }) => {
  const id = await submit('hello', { label: 'site=news' });
  await visit('jobs');
  await page.getByTitle(id).press('Enter');
  await see(details(page), id);
  await see(region(page, 'Labels'), 'site=news');
  await see(region(page, 'Payload'), 'hello');
  await see(region(page, 'Result'), 'done: hello');
  await page.keyboard.press('Escape');
  await details(page).waitFor({ state: 'detached' });
  assert.equal(await page.evaluate(() => document.activeElement.title), id);
});

scenario('previews the start of a payload and links to a successor', {}, async ({ page, visit, submit }) => {
  const replaced = await submit(new Uint8Array([0xff, 0, 0x10]), { key: 'k', version: 1, ...LATER });
  const successor = await submit('€'.repeat(300_000), { key: 'k', version: '18446744073709551615', ...LATER });
  await visit(`jobs?job=${replaced}`);
  await see(region(page, 'Payload'), 'ff 00 10');
  await details(page).getByRole('link', { name: successor }).click();
  await see(details(page), '18446744073709551615');
  await see(region(page, 'Payload'), 'The first 4.0 KiB');
  assert.equal(await region(page, 'Payload').locator('pre').textContent(), '€'.repeat(1365));
});

scenario('cancels a job and retries it', {}, async ({ page, visit, submit, call }) => {
  const id = await submit('again', LATER);
  await visit(`jobs?job=${id}`);
  await press(page, 'Cancel job');
  await see(details(page), /^cancelled$/);
  assert.equal((await call('GET', `jobs/${id}`)).status, 'cancelled');
  await press(page, 'Retry');
  await press(page, 'Run again');
  await see(region(page, 'Result'), 'done: again');
  assert.deepEqual((await call('GET', 'jobs')).jobs.map((job) => job.status), ['succeeded', 'cancelled']);
});

scenario('pauses and resumes the scheduler', {}, async ({ page, visit, submit, call }) => {
  await visit('jobs');
  await press(page, 'Pause scheduler');
  await status(page, 'Paused');
  assert.equal((await call('GET', 'stats')).queues.default.paused, true);
  await visit(`jobs?job=${await submit('held')}`);
  await see(details(page), /^queued$/);
  await press(page, 'Resume scheduler');
  await status(page, 'Ready');
  await see(region(page, 'Result'), 'done: held');
});

scenario('looks up a Url and shows its times exactly', { refusals: [404] }, async ({ page, visit, call }) => {
  const Url = 'https://example.com/a b?c=d+e&f=%20#é';
  await call('POST', 'documents', JSON.stringify({ Url, PubDate: 0, FetchTime: '9007199254740993', Text: 'old' }));
  await call('POST', 'documents', JSON.stringify({ Url, PubDate: 7, FetchTime: '18446744073709551615', Text: 'new' }));
  await visit('documents');
  await enter(page, 'Url', Url);
  await see(region(page, 'Document'), /^new$/);
  assert.deepEqual(await region(page, 'Document').locator('dd').allTextContents(), ['0', '9007199254740993', '18446744073709551615']);
  await page.getByRole('link', { name: 'Open job' }).click();
  await see(region(page, 'Payload'), 'new');

  await visit('documents');
  await enter(page, 'Url', 'https://example.com/missing');
  await see(page, 'No document has this Url');
});

const put = (call, Url, more = {}) => call('POST', 'documents', JSON.stringify({ Url, FetchTime: 1, Text: 'secret', ...more }));
const urls = (page, expected) => page.waitForFunction(
  (wanted) => [...document.querySelectorAll('tbody a')].map((link) => link.textContent).join() === wanted, expected.join());

scenario('browses by prefix, and shows Meta and deleted pages', { refusals: [410] }, async ({ page, visit, call }) => {
  const many = Array.from({ length: 26 }, (_, index) => `https://a.example/${10 + index}`);
  for (const url of many) await put(call, url);
  await put(call, 'https://b.example/gone', { Deleted: true, Meta: { status: 404 } });
  await put(call, 'https://b.example/live', { Meta: { title: MARKUP } });
  await visit('documents');
  await enter(page, 'Prefix', 'https://a.');
  await urls(page, many.slice(0, 25));
  await page.getByRole('link', { name: 'Next' }).click();
  await urls(page, many.slice(25));

  await enter(page, 'Prefix', 'https://b.');
  await urls(page, ['https://b.example/live']);
  await see(region(page, 'Pages'), MARKUP);
  await page.getByLabel('Deleted too').check();
  await page.getByRole('link', { name: 'https://b.example/gone' }).click();
  await see(region(page, 'Document'), /^deleted$/);
  assert.deepEqual(await region(page, 'Meta').locator('dt, dd').allTextContents(), ['status', '404']);
});

scenario('purges and reprocesses only after a confirmation', { refusals: [410] }, async ({ page, visit, call }) => {
  for (const url of ['a/1', 'a/2', 'b/1']) await put(call, url);
  const live = async () => (await call('GET', 'documents/list')).documents.map((doc) => doc.Url);
  await visit('documents?prefix=a/');
  await press(page, 'Purge this prefix');
  await see(page.getByRole('dialog'), 'This applies to 2 pages');
  await press(page, 'Cancel');
  assert.deepEqual(await live(), ['a/1', 'a/2', 'b/1']);
  await press(page, 'Purge this prefix');
  await press(page, 'Purge 2 pages');
  await see(page.getByRole('dialog'), 'Purged 2 pages.');
  await press(page, 'Close');
  await see(page, 'They are all deleted or purged');
  assert.deepEqual(await live(), ['b/1']);

  const { jobs } = await call('GET', 'jobs?where=key=a/1');
  await visit(`jobs?job=${jobs.at(-1).id}`);
  await see(details(page), 'has been purged');
  await visit('documents?url=a/1');
  await region(page, 'Document').waitFor();
  await press(page, 'Unblock');
  await press(page, 'Unblock 1 page');
  await press(page, 'Close');
  await see(region(page, 'Document'), /^deleted$/);

  await visit('documents?url=b/1');
  await press(page, 'Reprocess');
  await press(page, 'Reprocess 1 page');
  await see(page.getByRole('dialog'), 'Queued 1 page.');
  assert.equal((await call('GET', 'documents/job?url=b/1')).priority, -1);
});

scenario('lists recent rejects', {}, async ({ page, visit, call }) => {
  await visit('overview');
  await see(page, 'Nothing was rejected');
  await call('POST', 'documents', '{"Url": "https://example.com/"}');
  const [reject] = (await call('GET', 'rejects')).rejects;
  await see(region(page, 'Recent rejects'), reject.reason);
});

scenario('shows Kafka partitions and why the server is not ready', {}, async ({ page, visit, call }) => {
  const partitions = [{ topic: 'updates', partition: 3, committed: 1000, end: 1250, lag: 250 }];
  const kafka = { phase: 'restoring', restore_remaining: 42, lag: 250, nulls: 0, forwarded: 0, partitions };
  const json = { ...(await call('GET', 'stats')), ready: false, reason: 'state is being restored', kafka };
  await page.route('**/v1/stats', (route) => route.fulfill({ json }));
  await visit('overview');
  await status(page, 'Not ready');
  await see(page.getByRole('alert'), json.reason);
  await see(region(page, 'Kafka lag'), '250 records');
  assert.deepEqual(await region(page, 'Kafka partitions').locator('td').allTextContents(), ['updates', '3', '1,000', '1,250', '250']);
});

scenario('keeps markup and control characters as text', { refusals: [404] }, async ({ page, visit, submit, call }) => {
  const noMarkup = async () => assert.equal(await page.locator('img, b').count(), 0);
  const Url = `https://example.com/${MARKUP}`;
  await call('POST', 'documents', JSON.stringify({ Url, FetchTime: 1, Text: `${MARKUP}\u202e\u001b` }));
  await visit('documents');
  await enter(page, 'Url', Url);
  await see(region(page, 'Document'), Url);
  await see(region(page, 'Document'), `${MARKUP}‹U+202E›‹U+001B›`);
  await noMarkup();

  await visit(`jobs?job=${await submit(`fail ${MARKUP}`, { key: MARKUP, version: 1, label: `note=${MARKUP}` })}`);
  for (const name of ['Error', 'Labels', 'Payload', 'Job list']) await see(region(page, name), MARKUP);
  await noMarkup();
});

scenario('asks for the token until it is right', { token: 'the-right-token-0123', refusals: [401] }, async ({ page, visit, submit }) => {
  const id = await submit('a');
  await visit('jobs');
  await enter(page, 'Token', 'wrong');
  await see(page.getByRole('dialog'), 'refused that token');
  await enter(page, 'Token', 'the-right-token-0123');
  await listed(page, [id]);
  await page.reload();
  await listed(page, [id]);
  assert.equal(await page.getByRole('dialog').count(), 0);
  assert.equal(await page.evaluate(() => localStorage.length), 0);
});

scenario('explains a missing processor and a stopped server', { jobs: false, refusals: [501, 'net::ERR_'] }, async ({ page, visit, stop }) => {
  await visit('jobs');
  await see(page, 'This server runs no jobs');
  await status(page, 'Ready');
  await stop();
  await status(page, 'Offline');
});

scenario('follows the system theme until it is switched', {}, async ({ page, visit }) => {
  const scheme = (name) => page.waitForFunction((expected) => getComputedStyle(document.body).colorScheme === expected, name);
  await visit('overview');
  await scheme('light');
  await page.emulateMedia({ colorScheme: 'dark' });
  await scheme('dark');
  await press(page, 'Dark theme');
  await page.reload();
  await scheme('light');
});
