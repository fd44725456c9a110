// Drives the bulk actions while they are interrupted, or meet live traffic or a full backlog.

import assert from 'node:assert/strict';
import { until } from './harness.js';
import { LATER, button, details, dialog, enter, hold, listed, press, putMany, region, scenario, see, submitMany, tab } from './steps.js';

const figures = async (call) => (await call('GET', 'stats')).queues.default;
const livePages = async (call) => (await call('GET', 'stats')).documents.live_pages;

async function fail({ submit, call }, total) {
  const before = (await figures(call)).failed;
  for (let sent = 0; sent < total; sent++) await submit('fail');
  await until('they have failed', async () => (await figures(call)).failed === before + total);
}

scenario('a deletion touches only the jobs that it has counted, though older ones fail meanwhile', {}, async (tools) => {
  const { page, visit, submit, call } = tools;
  for (let sent = 0; sent < 15; sent++) await submit('fail', { delay: 6 });
  await fail(tools, 2);
  await visit('jobs?status=failed');
  await press(page, 'Delete all failed');
  const confirm = dialog(page).getByRole('button', { name: /^Delete \d/ });
  const counted = Number(/\d+/.exec(await confirm.textContent()));
  await until('the older ones have failed', async () => (await figures(call)).failed === 17);
  await fail(tools, 1);
  await confirm.click();
  await see(dialog(page), `and deleted ${counted}.`);
  assert.equal((await figures(call)).failed, 18 - counted);
});

scenario('a cancellation touches only the jobs that it has counted', {}, async ({ page, visit, submit, call }) => {
  await submitMany(submit, 2, LATER);
  await visit('jobs?status=queued');
  await press(page, 'Cancel all queued');
  await button(page, 'Cancel 2 jobs').waitFor();
  await submitMany(submit, 15, LATER);
  await press(page, 'Cancel 2 jobs');
  await see(dialog(page), 'Matched 2 jobs and cancelled 2.');
  assert.equal((await figures(call)).queued, 15);
});

scenario('neither Escape nor Back ends a purge', { changeJobs: 'off' }, async ({ page, visit, call }) => {
  await putMany(call, 'a/', 4000);
  await visit('overview');
  await visit('documents?prefix=a/');
  await press(page, 'Purge this prefix');
  await button(page, 'Purge 4,000 pages').waitFor();
  const release = await hold(page, '**/purge', 1);
  await press(page, 'Purge 4,000 pages');
  await see(dialog(page), 'Purged 1,000 pages so far');
  for (let presses = 0; presses < 3; presses++) await page.keyboard.press('Escape');
  await page.goBack();
  release();
  await see(dialog(page), 'Purged 4,000 pages.');
  assert.equal(await livePages(call), 0);
});

scenario('a purge that fails says how far it came, and goes on from there', { changeJobs: 'off', refusals: ['net::ERR_'] },
  async ({ page, visit, call }) => {
    await putMany(call, 'a/', 1500);
    await visit('documents?prefix=a/');
    await press(page, 'Purge this prefix');
    await button(page, 'Purge 1,500 pages').waitFor();
    let steps = 0;
    await page.route('**/purge', (route) => (++steps === 2 ? route.abort() : route.continue()));
    await press(page, 'Purge 1,500 pages');
    await see(dialog(page), 'Purged 1,000 pages. The rest is not done.');
    await press(page, 'Try again');
    await see(dialog(page), 'Purged 1,500 pages.');
    assert.deepEqual([steps, await livePages(call)], [3, 0]);
  });

const SMALL_BACKLOG = { 'max-queued-jobs': 10 };

scenario('a bulk retry waits for room in the backlog, and reports its total', { settings: SMALL_BACKLOG }, async (tools) => {
  const { page, visit, call } = tools;
  for (let round = 0; round < 3; round++) await fail(tools, 8);
  await call('POST', 'scheduler/pause');
  await visit('jobs?status=failed');
  await press(page, 'Retry all failed');
  await press(page, 'Retry 24 jobs');
  await see(dialog(page), 'retried 5 so far');
  await see(dialog(page), 'Waiting: the backlog');
  await call('POST', 'scheduler/resume');
  await see(dialog(page), 'Matched 24 jobs and retried 24.');
  await until('each retry has run once', async () => (await figures(call)).failed === 48);
});

scenario('a reprocessing waits for room in the backlog, and queues each page once',
  { settings: SMALL_BACKLOG, changeJobs: 'off', refusals: [429] }, async ({ page, visit, call }) => {
    await putMany(call, 'a/', 12);
    await call('POST', 'scheduler/pause');
    await visit('documents');
    await press(page, 'Reprocess all');
    await press(page, 'Reprocess 12 pages');
    await see(dialog(page), 'Queued 5 pages so far');
    await see(dialog(page), /Waiting: .*backlog is half full/);
    await call('POST', 'scheduler/resume');
    await see(dialog(page), 'Queued 12 pages.');
    assert.equal((await call('GET', 'jobs')).jobs.length, 12);
  });

scenario('the failed jobs show which are handled, and a retry counts only the others', {}, async ({ page, visit, submit, call }) => {
  const ids = [await submit('fail a', { key: 'k', version: 1 }), await submit('fail b'), await submit('fail c')];
  for (const id of ids) await call('GET', `jobs/${id}?wait=30`);
  await call('POST', 'scheduler/pause');
  await submit('newer', { key: 'k', version: 2 });
  await call('POST', `jobs/${ids[1]}/retry`);
  await visit('jobs?status=failed');
  await listed(page, ids.toReversed());
  assert.deepEqual(await page.locator('tbody td:nth-child(2)').allTextContents(), ['failed', 'failedretried', 'failedsuperseded']);
  await press(page, 'Retry all failed');
  await see(dialog(page), 'This applies to 1 job.');
});

scenario('a failed count can be tried again, and Back closes the dialog', { refusals: ['net::ERR_'] }, async ({ page, visit, submit }) => {
  await submit('a', LATER);
  await visit('jobs');
  await tab(page, 'queued', 1).click();
  await page.route((url) => url.pathname === '/v1/jobs/cancel', (route) => route.abort(), { times: 1 });
  await press(page, 'Cancel all queued');
  await press(page, 'Try again');
  await button(page, 'Cancel 1 job').waitFor();
  await page.goBack();
  await dialog(page).waitFor({ state: 'detached' });
});

scenario('the filter takes a part of an id, and commas between criteria', {}, async ({ page, visit, submit }) => {
  const wanted = await submit('wanted', { label: 'site=news', priority: 5, ...LATER });
  await submitMany(submit, 30, { label: 'site=news', ...LATER });
  await visit('jobs');
  await enter(page, 'Filter', wanted.slice(-6));
  await see(details(page), wanted);
  await enter(page, 'Filter', wanted.slice(0, 4));
  await see(region(page, 'Job list').getByRole('alert'), 'Give more of it');
  await enter(page, 'Filter', 'label.site = news, shop');
  await see(region(page, 'Job list').getByRole('alert'), 'A criterion takes one value');
  await enter(page, 'Filter', 'label.site = news, priority > 1');
  await listed(page, [wanted]);
});

scenario('a page’s job can be retried again once its retry is cancelled and deleted', {},
  async ({ page, visit, call }) => {
    await call('POST', 'documents', JSON.stringify({ Url: 'a/1', FetchTime: 1, Text: 'text' }));
    await until('its job has ended', async () => (await figures(call)).succeeded === 1);
    await call('POST', 'scheduler/pause');
    for (const action of ['retry?status=succeeded', 'cancel?status=queued', 'delete?status=cancelled']) {
      assert.equal((await call('POST', `jobs/${action}`)).done, 1);
    }
    await visit('jobs?status=succeeded');
    await press(page, 'Retry all succeeded');
    await press(page, 'Retry 1 job');
    await see(dialog(page), 'Matched 1 job and retried 1.');
  });
