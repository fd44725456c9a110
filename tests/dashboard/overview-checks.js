// These checks cover the figures, the charts and the rejects of the Overview.

import assert from 'node:assert/strict';
import { putOwnedBy } from './document-checks.js';
import { LATER, region, see, status } from './steps.js';

const tile = (page, name, value) =>
  page.locator('.tile').filter({ hasText: name }).locator('.figure').getByText(String(value), { exact: true });

export function overviewChecks(check) {
  check('the overview says which figures are one instance’s', {}, async ({ page, visit, submit, other, sharesJobs }) => {
    await other.submit('theirs', LATER);
    await submit('ours', LATER);
    await visit('overview');
    await see(page, 'These figures are this instance’s alone');
    await tile(page, 'Jobs queued', sharesJobs ? 2 : 1).waitFor();
  });

  check('the chart has a gap where the server did not answer', { refusals: ['net::ERR_'] }, async ({ page, visit }) => {
    const chart = region(page, 'Job throughput');
    await visit('overview');
    await see(chart, /\d jobs\/s/);
    await page.route('**/v1/stats', (route) => route.abort());
    await status(page, 'Offline');
    await see(chart, '– jobs/s');
    await page.unroute('**/v1/stats');
    await chart.locator('.line').nth(1).waitFor({ state: 'attached' });
  });

  check('stuck workers are named, with links to their jobs', {}, async ({ page, visit, submit }) => {
    const id = await submit('held', LATER);
    await page.route('**/v1/stats', async (route) => {
      const json = await (await route.fetch()).json();
      json.queues.default.stuck = [id];
      await route.fulfill({ json });
    });
    await visit('overview');
    await status(page, 'Workers stuck');
    await region(page, 'Workers').getByRole('link', { name: id.slice(-8) }).click();
    await see(page, id);
    await page.unrouteAll({ behavior: 'ignoreErrors' });
  });

  check('a conflict has its own tile', {}, async ({ page, visit, call, statusOf }) => {
    const Url = await putOwnedBy({ call, statusOf }, 'one text');
    await call('POST', 'documents', JSON.stringify({ Url, FetchTime: 1, Text: 'another text' }));
    await visit('overview');
    await tile(page, 'Conflicts', 1).waitFor();
    assert.doesNotMatch(await page.locator('.tiles').innerText(), /\b1 (conflicts|Urls|runs)/);
  });

  check('a too large update is counted, and a phone shows whole reasons', {}, async ({ page, visit, call }) => {
    await call('POST', 'documents', JSON.stringify({ Url: 'large', FetchTime: 1, Text: 'x'.repeat(70_000) }));
    await call('POST', 'documents', JSON.stringify({ Url: 'https://example.com/dated', FetchTime: '2024-05-01T10:00:00Z' }));
    await page.setViewportSize({ width: 360, height: 740 });
    await visit('overview');
    await tile(page, 'Rejected', 2).waitFor();
    const list = page.getByRole('group', { name: 'Reject list' });
    for (const { reason } of (await call('GET', 'rejects')).rejects) await see(list, reason);
    assert.equal(await list.evaluate((frame) => frame.scrollWidth - frame.clientWidth), 0);
    await see(list, 'https://example.com/dated');
  });
}
