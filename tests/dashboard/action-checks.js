// These checks cover the controls that change something, and who may use them.

import assert from 'node:assert/strict';
import { LATER, button, details, dialog, enter, fact, hold, listed, press, region, see, status } from './steps.js';

const statuses = async (call) => (await call('GET', 'jobs')).jobs.map((job) => job.status);

/** Lets the next request that `matches` reach the server, and drops its answer. */
const loseAnswer = (page, matches) => page.route(matches, async (route) => {
  await route.fetch();
  await route.abort();
}, { times: 1 });

export function actionChecks(check) {
  check('a late click or a second Enter on Cancel does not run the job again', {}, async ({ page, visit, submit, call }) => {
    await visit(`jobs?job=${await submit('a', LATER)}`);
    const place = await button(page, 'Cancel job').boundingBox();
    const release = await hold(page, '**/cancel');
    await button(page, 'Cancel job').press('Enter');
    assert.equal(await button(page, 'Cancelling…').getAttribute('aria-busy'), 'true');
    release();
    await see(details(page), /^cancelled$/);
    await button(page, 'Cancel job').waitFor();
    await page.keyboard.press('Enter');
    await page.mouse.click(place.x + place.width / 2, place.y + place.height / 2);
    assert.equal(await dialog(page).or(button(page, 'Retrying…')).count(), 0);
    assert.deepEqual(await statuses(call), ['cancelled']);
  });

  check('the retry of a job that did not fail needs a confirmation', {}, async ({ page, visit, submit, call }) => {
    const id = await submit('a');
    await visit(`jobs?job=${id}`);
    await see(region(page, 'Result'), 'done: a');
    await button(page, 'Retry').press('Enter');
    await see(dialog(page), 'It has succeeded.');
    await page.keyboard.press('Enter');
    await dialog(page).waitFor({ state: 'detached' });
    assert.deepEqual(await statuses(call), ['succeeded']);
    await press(page, 'Retry');
    await press(page, 'Run again');
    await fact(details(page), 'Retry of', id).waitFor();
  });

  check('a second click on Pause does not resume', {}, async ({ page, visit, call }) => {
    await visit('jobs');
    await button(page, 'Pause scheduler').dblclick();
    await status(page, 'Paused');
    await page.mouse.down();
    await page.mouse.up();
    assert.equal(await button(page, 'Resume scheduler').isEnabled(), true);
    assert.equal((await call('GET', 'stats')).queues.default.paused, true);
  });

  check('a retry whose answer is lost makes one job when repeated', { refusals: ['net::ERR_'] }, async ({ page, visit, submit, call }) => {
    const id = await submit('fail');
    await visit(`jobs?job=${id}`);
    await see(details(page), /^failed$/);
    await loseAnswer(page, (url) => url.pathname.endsWith('/retry'));
    await press(page, 'Retry');
    await see(page.getByRole('alert'), 'does not answer');
    await press(page, 'Retry');
    await fact(details(page), 'Retry of', id).waitFor();
    assert.equal((await statuses(call)).length, 2);
  });

  check('a submission whose answer is lost makes one job when repeated', { refusals: ['net::ERR_'] }, async ({ page, visit, call }) => {
    await visit('jobs');
    await press(page, 'Submit job');
    await dialog(page).getByLabel('Payload').fill('once');
    await loseAnswer(page, (url) => url.pathname === '/v1/jobs' && !url.searchParams.has('limit'));
    await press(page, 'Submit');
    await see(page.getByRole('alert'), 'does not answer');
    await press(page, 'Submit');
    await see(region(page, 'Payload'), 'once');
    assert.equal((await statuses(call)).length, 1);
  });

  check('failed jobs whose retries were cancelled and deleted are unretried again', {}, async ({ page, visit, submit, call }) => {
    const unretried = async () => (await call('GET', 'stats')).queues.default.unretried;
    for (const id of [await submit('fail a'), await submit('fail b', { key: 'k', version: 1 })]) await call('GET', `jobs/${id}?wait=30`);
    await call('POST', 'scheduler/pause');
    for (const [status, verb, left] of [['failed', 'Retry', 0], ['queued', 'Cancel', 0], ['cancelled', 'Delete', 2], ['failed', 'Retry', 0]]) {
      await visit(`jobs?status=${status}`);
      await press(page, `${verb} all ${status}`);
      await press(page, `${verb} 2 jobs`);
      await see(dialog(page), /Matched 2 jobs and \w+ 2\./);
      await press(page, 'Close');
      assert.equal(await unretried(), left);
    }
  });

  check('signing out forgets the token and what it has read', { refusals: [401] }, async ({ page, visit, submit }) => {
    await visit(`jobs?job=${await submit('secret', LATER)}`);
    await see(region(page, 'Payload'), 'secret');
    await press(page, 'Sign out');
    await see(dialog(page), 'needs a token');
    assert.equal(await page.getByText('secret').count(), 0);
    assert.equal(await page.evaluate(() => sessionStorage.length), 0);
  });

  check('a read-only token is told so at once, and is offered no action', { refusals: [401] }, async ({ page, visit, submit, readToken }) => {
    const id = await submit('a', LATER);
    await visit(`jobs?status=queued&job=${id}`);
    await press(page, 'Sign out');
    await enter(page, 'Token', readToken);
    await see(page, 'Read only');
    await see(region(page, 'Payload'), 'a');
    assert.equal(await page.getByRole('button', { name: /Cancel|Retry|Submit|Pause/ }).count(), 0);
    await page.reload();
    await listed(page, [id]);
  });
}
