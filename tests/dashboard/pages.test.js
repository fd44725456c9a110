// Drives what the dashboard says of the index, and its lists and actions for pages.

import assert from 'node:assert/strict';
import { until } from './harness.js';
import { button, dialog, enter, fact, press, putMany, region, scenario, see } from './steps.js';

const put = (call, update) => call('POST', 'documents', JSON.stringify(update));
const live = async (call) => (await call('GET', 'documents/list')).documents.map((doc) => doc.Url);
const focused = (page, text) => page.waitForFunction((wanted) => document.activeElement.textContent === wanted, text);

/** A worker that fails each page whose payload has "poison". */
const WORKER = `
import json, sys
for line in sys.stdin:
    results = [{"error": "it is poison"} if "poison" in json.dumps(job) else {} for job in json.loads(line)]
    print(json.dumps(results), flush=True)`;
const INDEX = { index: { command: ['python3', '-c', WORKER], worker: true, 'batch-size': 8, 'change-jobs': 'text', heal: 'off' } };

scenario('the overview says whether the index is in step, and a page says why it is not', { queues: INDEX, jobs: false },
  async ({ page, visit, call }) => {
    const index = region(page, 'Index of index');
    await visit('overview');
    await see(index, 'In step');
    assert.equal(await region(page, 'Index of default').count(), 0);
    await call('POST', 'scheduler/pause?queue=index');
    await put(call, { Url: 'a/bad', FetchTime: 1, Text: 'poison' });
    await put(call, { Url: 'a/bad', FetchTime: 7 });
    await put(call, { Url: 'a/good', FetchTime: 1, Text: 'text' });
    await see(index, 'Catching up');
    await fact(index, 'Pending pages', '2, the oldest for .*').waitFor();
    await call('POST', 'scheduler/resume?queue=index');
    await see(index, 'Out of step');
    await fact(index, 'Failed pages', '1, the oldest for .*').waitFor();
    await fact(region(page, 'Queue index'), 'Batches', '2 jobs on average, of 8; the last had 2').waitFor();

    await index.getByRole('link').click();
    await page.getByRole('link', { name: 'a/bad' }).waitFor();
    assert.equal(await page.getByText('a/good').count(), 0);
    await page.getByRole('link', { name: 'a/bad' }).click();
    await fact(region(page, 'Document'), 'LastSeen', 7).waitFor();
    await see(region(page, 'In index'), 'it is poison');
    await fact(region(page, 'In index'), 'Last delivered', 'never').waitFor();
  });

scenario('one button mends a page, or all that are out of step', { refusals: [404] }, async ({ page, visit, call }) => {
  await putMany(call, 'a/', 3, 'documents/import?no_jobs=true');
  await visit('documents?url=a/10000');
  await see(region(page, 'In default'), /^missing$/);
  await press(page, 'Mend');
  await press(page, 'Mend 1 page');
  await press(page, 'Close');
  await see(region(page, 'In default'), /^current$/);
  await visit('documents?out_of_step=default');
  await press(page, 'Mend these pages');
  await press(page, 'Mend 2 pages');
  await see(dialog(page), 'Queued 2 pages.');
  await until('their jobs have run', async () => (await call('GET', 'stats')).queues.default.succeeded === 3);
  await press(page, 'Close');
  await see(page, 'No page is out of step');
});

scenario('a sweep counts first, and keeps to its share', {}, async ({ page, visit, call }) => {
  for (const [Url, FetchTime] of [['a/kept', 9], ['a/gone', 1], ['b/other', 1]]) await put(call, { Url, FetchTime, Text: 'text' });
  await visit('documents?prefix=a/');
  await press(page, 'Sweep this prefix');
  await enter(page, 'Not seen since', '5');
  await see(dialog(page), 'That is over 10% of the 2 live ones');
  assert.equal(await button(page, 'Delete 1 page').isDisabled(), true);
  await enter(page, 'Largest share, in %', '50');
  assert.equal((await live(call)).length, 3);
  await press(page, 'Delete 1 page');
  await see(dialog(page), 'Deleted 1 of 2 pages.');
  assert.deepEqual(await live(call), ['a/kept', 'b/other']);
});

scenario('a purge takes the prefix in the box, which can then be unblocked', {}, async ({ page, visit, call }) => {
  for (const Url of ['a/1', 'a/x/1']) await put(call, { Url, FetchTime: 1, Text: 'text' });
  await call('POST', 'documents/purge', JSON.stringify({ prefix: 'empty/' }));
  await visit('documents?prefix=a/');
  await button(page, 'Purge this prefix').waitFor();
  await page.getByLabel('Prefix', { exact: true }).fill('a/x/');
  await press(page, 'Purge this prefix');
  await press(page, 'Purge 1 page');
  await press(page, 'Close');
  assert.deepEqual(await live(call), ['a/1']);
  for (const [prefix, confirmation] of [['a/x/', 'Unblock 1 page'], ['empty/', 'Unblock']]) {
    await press(region(page, 'Blocked prefixes').getByRole('group', { name: prefix }), 'Unblock');
    await see(dialog(page), 'This applies to');
    await press(dialog(page), confirmation);
    await press(page, 'Close');
  }
  assert.deepEqual((await call('GET', 'documents/blocked-prefixes')).prefixes, []);
});

scenario('the list of pages turns both ways, and keeps the focus', { changeJobs: 'off' }, async ({ page, visit, call }) => {
  await putMany(call, 'a/', 60);
  await visit('documents');
  await page.getByRole('link', { name: 'Next' }).focus();
  for (const [first, focus] of [['a/10025', 'Next'], ['a/10050', 'Previous'], ['a/10025', 'Previous'], ['a/10000', 'Next']]) {
    await page.keyboard.press('Enter');
    await page.getByRole('link', { name: first }).waitFor();
    await focused(page, focus);
  }
});

scenario('a pasted Url is found in spite of its spaces', { refusals: [404] }, async ({ page, visit, call }) => {
  await put(call, { Url: 'https://example.com/a%20b', FetchTime: 1, Text: 'found' });
  await visit('documents');
  await enter(page, 'Url', '  https://example.com/a b ');
  await see(region(page, 'Document'), 'found');
});

scenario('a phone shows the prefix box and the pills whole', { queues: { ['q'.repeat(60)]: {} } }, async ({ page, visit, call }) => {
  await put(call, { Url: `https://example.com/${'long'.repeat(20)}`, FetchTime: 1_700_000_000_000, Text: 'a', Meta: { title: 'A title' } });
  await call('POST', `scheduler/pause?queue=${'q'.repeat(60)}`);
  await page.setViewportSize({ width: 360, height: 740 });
  await visit('documents');
  await see(region(page, 'Pages'), /^live$/);
  await see(page, 'paused');
  assert.ok((await page.getByLabel('Prefix', { exact: true }).boundingBox()).width > 300);
  const isClipped = (each) => each.scrollWidth > each.clientWidth || each.getBoundingClientRect().right > innerWidth;
  for (const each of await page.locator('.pill:visible, table').all()) assert.equal(await each.evaluate(isClipped), false);
});
