// Drives the dashboard against daemons with named queues, and through the bulk actions.

import assert from 'node:assert/strict';
import { LATER, MARKUP, button, details, dialog, enter, fact, hold, listed, press, region, scenario, see, status, submitMany, tab } from './steps.js';

const queues = { embed: { threads: 3, rate: '20/s', 'change-jobs': 'text' }, index: { threads: 1 } };
const EMBED = { queue: 'embed' };
/** The dashboard acts on this many jobs in one step. */
const STEP = 500;

const chooser = (scope) => scope.getByLabel('Queue', { exact: true });
const figures = async (call, queue) => (await call('GET', 'stats')).queues[queue];

const isCancelStep = (url) => url.pathname === '/v1/jobs/cancel' && !url.searchParams.has('dry_run');

scenario('the overview shows the figures of each queue, and their sums', { queues }, async ({ page, visit, submit, call }) => {
  const failed = await submit('fail a', EMBED);
  await submit('fail b', EMBED);
  await submit('c', { queue: 'index', ...LATER });
  await visit('overview');
  const embed = region(page, 'Queue embed');
  await fact(embed, 'Unretried failures', 2).waitFor();
  await call('POST', 'scheduler/pause?queue=embed');
  await call('POST', `jobs/${failed}/retry`);
  await fact(embed, 'Unretried failures', 1).waitFor();
  await fact(embed, 'Backlog', 1).waitFor();
  await fact(embed, 'Running', '0 of 3').waitFor();
  await fact(embed, 'Rate limit', '20/s').waitFor();
  await see(embed, /^paused$/);
  await status(page, 'Queue embed paused');
  assert.equal(await region(page, 'Queue index').getByText('paused').count(), 0);
  await page.getByRole('link', { name: /^Jobs queued\s*2/ }).waitFor();
  await see(region(page, 'Job queue'), '2 waiting');
  await page.getByRole('link', { name: /^Jobs failed/ }).click();
  await tab(page, 'failed', 2).waitFor();
});

scenario('the overview shows an outage as text, and the unsent results', { queues }, async ({ page, visit, call }) => {
  const json = { ...(await call('GET', 'stats')), unsent_results: 1234 };
  json.queues.index.unavailable = MARKUP;
  await page.route('**/v1/stats', (route) => route.fulfill({ json }));
  await visit('overview');
  await see(region(page, 'Queue index'), MARKUP);
  await status(page, 'Queue index unavailable');
  await see(page, /Unsent results\s*1,234/);
});

scenario('a server with only the default queue shows no queue cards and no chooser', {}, async ({ page, visit }) => {
  await visit('overview');
  await region(page, 'Workers').waitFor();
  assert.equal(await region(page, 'Queue default').or(page.getByText('Unsent results')).count(), 0);
  await visit('jobs');
  await button(page, 'Submit job').waitFor();
  assert.equal(await chooser(page).isVisible(), false);
});

scenario('the chosen queue decides the list and the counts, and survives a reload', { queues }, async ({ page, visit, submit }) => {
  const plain = await submit('a', LATER);
  const ids = [await submit('b', { ...EMBED, ...LATER }), await submit('c', { ...EMBED, ...LATER })].reverse();
  await visit('jobs');
  await listed(page, [plain]);
  await chooser(page).selectOption('embed');
  await tab(page, 'queued', 2).click();
  await page.reload();
  await listed(page, ids);
  await tab(page, 'queued', 2).waitFor();
  assert.equal(await chooser(page).inputValue(), 'embed');
  await enter(page, 'Filter', 'queue = default');
  await see(page, 'A filter cannot name a queue');
});

scenario('an unknown queue in the address is explained', { queues, refusals: [400] }, async ({ page, visit }) => {
  await visit('jobs?queue=constructor&status=failed');
  await see(page.getByRole('alert'), 'there is no queue');
  await chooser(page).waitFor();
  assert.equal(await button(page, 'Delete all failed').count(), 0);
  await chooser(page).selectOption('default');
  await see(page, 'No jobs match');
});

scenario('an empty default queue without a processor does not open first', { queues, jobs: false }, async ({ page, visit }) => {
  await visit('jobs');
  await see(page, 'docfold job submit --queue embed');
  assert.match(page.url(), /queue=embed/);
});

scenario('a job is submitted to the chosen queue, or its refusal is shown', { queues, jobs: false, refusals: [501] }, async ({ page, visit }) => {
  await visit('jobs?queue=index');
  await press(page, 'Submit job');
  await dialog(page).getByLabel('Payload').fill(MARKUP);
  await press(page, 'Submit');
  await see(region(page, 'Result'), `done: ${MARKUP}`);
  await fact(details(page), 'Queue', 'index').waitFor();
  await chooser(page).selectOption('default');
  await details(page).waitFor({ state: 'detached' });
  await press(page, 'Submit job');
  await press(page, 'Submit');
  await see(dialog(page).getByRole('alert'), /\w/);
});

scenario('Pause and Resume act on one queue, and are busy until the answer', { queues }, async ({ page, visit, call }) => {
  await visit('jobs?queue=embed');
  for (const [verb, busy, paused] of [['Pause', 'Pausing…', true], ['Resume', 'Resuming…', false]]) {
    const release = await hold(page, (url) => url.pathname.endsWith(verb.toLowerCase()));
    await press(page, `${verb} queue`);
    assert.equal(await button(page, busy).getAttribute('aria-busy'), 'true');
    release();
    assert.equal(await button(page, `${verb} queue`).isDisabled(), true);
    assert.equal((await figures(call, 'embed')).paused, paused);
    assert.equal((await figures(call, 'default')).paused, false);
  }
});

scenario('bulk retry and delete act on the confirmed queue, status and filter', { queues }, async ({ page, visit, submit, call }) => {
  for (const payload of [`fail ${MARKUP}`, `fail ${MARKUP}`, 'fail otherwise']) await submit(payload, EMBED);
  await submit(`fail ${MARKUP}`);
  await visit('jobs?queue=default&status=failed');
  await tab(page, 'failed', 1).waitFor();
  await chooser(page).selectOption('embed');
  await tab(page, 'failed', 3).waitFor();
  await call('POST', 'scheduler/pause?queue=embed');
  await press(page, 'Delete all failed');
  await see(dialog(page), 'This applies to 3 jobs.');
  await press(page, 'Close');
  await enter(page, 'Filter', `error.contains = ${MARKUP}`);
  await press(page, 'Retry all matching');
  await see(dialog(page), MARKUP);
  await press(page, 'Retry 2 jobs');
  await see(dialog(page), 'Matched 2 jobs and retried 2.');
  await press(page, 'Close');
  await press(page, 'Retry all matching');
  await see(dialog(page), 'This applies to no job.');
  await press(page, 'Close');
  await press(page, 'Delete all matching');
  await press(page, 'Delete 2 jobs');
  await see(dialog(page), 'Matched 2 jobs and deleted 2.');
  const { queued, failed } = await figures(call, 'embed');
  assert.deepEqual([queued, failed, (await figures(call, 'default')).failed], [2, 1, 1]);
});

scenario('bulk cancel shows its progress after each step', { queues }, async ({ page, visit, submit, call }) => {
  await submitMany(submit, STEP + 1, { ...EMBED, ...LATER });
  const release = await hold(page, isCancelStep, 1);
  await visit('jobs?queue=embed&status=queued');
  await press(page, 'Cancel all queued');
  await press(page, 'Cancel 501 jobs');
  await see(dialog(page), 'Matched 500 jobs and cancelled 500 so far');
  assert.deepEqual(await page.getByRole('progressbar').evaluate((bar) => [bar.value, bar.max]), [STEP, STEP + 1]);
  release();
  await see(dialog(page), 'Matched 501 jobs and cancelled 501.');
  assert.equal((await figures(call, 'embed')).queued, 0);
});

scenario('Stop ends a bulk action after the current step', { queues }, async ({ page, visit, submit, call }) => {
  await submitMany(submit, STEP + 1, { ...EMBED, ...LATER });
  const release = await hold(page, isCancelStep);
  await visit('jobs?queue=embed&status=queued');
  await press(page, 'Cancel all queued');
  await press(page, 'Cancel 501 jobs');
  await press(page, 'Stop');
  release();
  await see(dialog(page), 'Stopped. Matched 500 jobs and cancelled 500.');
  assert.equal((await figures(call, 'embed')).queued, 1);
  await press(page, 'Continue');
  await see(dialog(page), 'Matched 501 jobs and cancelled 501.');
});

scenario('a job opens in its own queue, and links to its retry and back', { queues }, async ({ page, visit, submit }) => {
  const id = await submit('fail', EMBED);
  await visit(`jobs?job=${id}`);
  await listed(page, [id]);
  await fact(details(page), 'Queue', 'embed').waitFor();
  await press(page, 'Retry');
  await fact(details(page), 'Retry of', id).getByRole('link').click();
  await fact(details(page), 'Retried as', '.+').getByRole('link').click();
  await fact(details(page), 'Retry of', id).waitFor();
});

scenario('a document shows its latest job in each queue, and is reprocessed in the chosen one',
  { queues, jobs: false, refusals: [404] }, async ({ page, visit, call }) => {
    await call('POST', 'documents', JSON.stringify({ Url: 'a/1', FetchTime: 1, Text: 'text' }));
    await visit('documents?url=a/1');
    await see(region(page, 'Latest job in embed'), 'Open job');
    await see(region(page, 'Latest job in index'), 'No job');
    await press(page, 'Reprocess');
    await chooser(dialog(page)).selectOption('index');
    await press(page, 'Reprocess 1 page');
    await press(page, 'Close');
    await region(page, 'Latest job in index').getByRole('link', { name: 'Open job' }).click();
    await fact(details(page), 'Queue', 'index').waitFor();
  });

scenario('the queue cards and controls fit a phone', { queues: { ['q'.repeat(60)]: {} }, jobs: false }, async ({ page, visit }) => {
  const overflow = () => page.evaluate(() => document.documentElement.scrollWidth - innerWidth);
  await page.setViewportSize({ width: 360, height: 740 });
  await visit('overview');
  await region(page, 'Queue default').waitFor();
  assert.equal(await overflow(), 0);
  await visit('jobs?status=failed');
  await press(page, 'Pause queue');
  await status(page, 'Queue q+ paused');
  assert.equal(await overflow(), 0);
});
