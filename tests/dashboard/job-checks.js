// These checks cover the list of jobs, its filter, and what the panel shows of one job.

import assert from 'node:assert/strict';
import { readFile } from 'node:fs/promises';
import { LATER, details, enter, listed, press, region, see, submitMany, tab } from './steps.js';

const rowOf = (page, id) => page.getByRole('row').filter({ has: page.getByTitle(id) });

export function jobChecks(check) {
  check('with Live off, the row of a cancelled job says so', {}, async ({ page, visit, submit }) => {
    const id = await submit('a', LATER);
    await visit(`jobs?job=${id}`);
    await tab(page, 'queued', 1).waitFor();
    await listed(page, [id]);
    await page.getByLabel('Live').uncheck();
    await press(page, 'Cancel job');
    await see(rowOf(page, id), 'cancelled');
    await see(page, 'Live is off');
  });

  check('a job that is gone leaves nothing in its panel', { refusals: [404] }, async ({ page, visit, submit, call }) => {
    await visit(`jobs?job=${await submit('a')}`);
    await see(region(page, 'Result'), 'done: a');
    // The API answers for a deleted job as it does for an expired one.
    await call('POST', 'jobs/delete?status=succeeded');
    await see(details(page), 'No such job');
    assert.doesNotMatch(await details(page).innerText(), /done: a|Payload|succeeded/i);
  });

  check('the tabs count only the jobs that match the filter', {}, async ({ page, visit, submit }) => {
    await submit('a', { label: 'site=news', ...LATER });
    await submitMany(submit, 101, { label: 'site=shop', ...LATER });
    await visit('jobs');
    await tab(page, 'queued', 102).waitFor();
    await enter(page, 'Filter', 'label.site = news');
    await tab(page, 'queued', 1).waitFor();
    await tab(page, 'all', 1).waitFor();
    await visit('jobs?where=label.site=shop');
    await tab(page, 'queued', '100\\+').waitFor();
  });

  check('a pasted id opens its job', { refusals: [404] }, async ({ page, visit, submit }) => {
    const [first, second] = [await submit('a', LATER), await submit('b', LATER)];
    await visit('jobs');
    await listed(page, [second, first]);
    await enter(page, 'Filter', ` ${first.toUpperCase()} `);
    await see(details(page), first);
    await enter(page, 'Filter', second.slice(-8));
    await see(details(page), second);
    await enter(page, 'Filter', '00000000-0000-7000-8000-000000000000');
    await see(page.getByRole('alert'), 'No job has the id');
  });

  check('a filter understands quotes and "and", and refuses "or"', {}, async ({ page, visit, submit }) => {
    const plain = await submit('a', { label: 'tone=black and white', ...LATER });
    const urgent = await submit('b', { label: 'tone=black and white', priority: 5, ...LATER });
    const odd = await submit('c', { label: 'tone=a and b = c', priority: 5, ...LATER });
    await visit('jobs');
    for (const [filter, ids] of [
      ['label.tone = "black and white"', [urgent, plain]],
      ['label.tone = black and white AND priority > 1', [urgent]],
      ["label.tone='a and b = c' and priority>1", [odd]],
    ]) {
      await listed(page, [odd, urgent, plain]);
      await enter(page, 'Filter', filter);
      await listed(page, ids);
      await page.goBack();
    }
    await listed(page, [odd, urgent, plain]);
    await enter(page, 'Filter', 'label.tone = red or priority > 1');
    await see(page.getByRole('alert'), '“or” is not available');
  });

  check('rows keep their places under the pointer, and stay current', {}, async ({ page, visit, submit, call }) => {
    const first = await submit('a', LATER);
    await visit('jobs?status=queued');
    await page.getByTitle(first).hover();
    const second = await submit('b', LATER);
    await call('POST', `jobs/${first}/cancel`);
    await see(rowOf(page, first), 'cancelled');
    await listed(page, [first]);
    await page.mouse.move(0, 0);
    await listed(page, [second]);
  });

  check('Older shows the top of the next page', {}, async ({ page, visit, submit }) => {
    await submitMany(submit, 55, LATER);
    await page.setViewportSize({ width: 1400, height: 500 });
    await visit('jobs');
    await page.getByRole('link', { name: 'Older' }).click();
    await see(page, 'Page 2');
    const { y } = await page.locator('tbody tr').first().boundingBox();
    assert.ok(y >= 0 && y < 500, `the first row is at ${y}`);
  });

  check('a long payload and result can be read and downloaded', {}, async ({ page, visit, submit }) => {
    const payload = `${'word '.repeat(2000)}the end`;
    await visit(`jobs?job=${await submit(payload)}`);
    for (const [name, whole] of [['Payload', payload], ['Result', `done: ${payload}`]]) {
      await press(region(page, name), 'Show more');
      await see(region(page, name), 'the end');
      const [download] = await Promise.all([page.waitForEvent('download'), press(region(page, name), 'Download')]);
      assert.equal(await readFile(await download.path(), 'utf8'), whole);
    }
  });

  check('one bad byte leaves the rest of a payload readable', {}, async ({ page, visit, submit }) => {
    await visit(`jobs?job=${await submit(Buffer.from('café au lait', 'latin1'), LATER)}`);
    await see(region(page, 'Payload'), 'caf\ufffd au lait');
  });
}
