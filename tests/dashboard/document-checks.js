// These checks cover the lookup of a document where two instances share the Urls.

import assert from 'node:assert/strict';
import { until } from './harness.js';
import { enter, hold, region, see } from './steps.js';

let pages = 0;

/** Adds pages until one belongs to `owner`, and returns its Url. */
export async function putOwnedBy(owner, Text) {
  for (;;) {
    const Url = `https://example.com/${pages++}`;
    await owner.call('POST', 'documents', JSON.stringify({ Url, FetchTime: 1, Text }));
    const place = await until(`${Url} is folded or found elsewhere`, async () => {
      const status = await owner.statusOf(`documents?${new URLSearchParams({ url: Url })}`);
      return [200, 307].includes(status) && status;
    });
    if (place === 200) return Url;
  }
}

export function documentChecks(check) {
  check('a Url that the other instance owns is shown, with its job or the way to it', { refusals: [404] },
    async ({ page, visit, other, sharesJobs }) => {
      const url = await putOwnedBy(other, 'far away');
      await visit(`documents?url=${url}`);
      await see(region(page, 'Document'), 'far away');
      await see(region(page, 'Document'), `from its owner, ${other.origin}`);
      const latest = region(page, 'Latest job');
      if (sharesJobs) {
        await see(latest, /^succeeded$/);
        return;
      }
      await see(latest, 'Its jobs are on another instance');
      assert.equal(await latest.getByRole('link').getAttribute('href'), `${other.origin}/#/documents?${new URLSearchParams({ url })}`);
    });

  check('a deleted page of the other instance links to its owner', { refusals: [404, 410] }, async ({ page, visit, other }) => {
    const Url = await putOwnedBy(other, 'soon gone');
    await other.call('POST', 'documents', JSON.stringify({ Url, FetchTime: 2, Deleted: true }));
    await until('it is deleted', async () => await other.statusOf(`documents?url=${Url}`) === 410);
    await visit(`documents?url=${Url}`);
    await see(region(page, 'Document'), /^deleted$/);
    await region(page, 'Document').getByRole('link', { name: other.origin }).waitFor();
  });

  check('a slow lookup takes the last document down', { refusals: [404] }, async ({ page, visit, call, statusOf }) => {
    const first = await putOwnedBy({ call, statusOf }, 'first text');
    const second = await putOwnedBy({ call, statusOf }, 'second text');
    await visit(`documents?url=${first}`);
    await see(page, 'first text');
    const release = await hold(page, (url) => url.pathname === '/v1/documents');
    await enter(page, 'Url', second);
    await see(page, 'Loading…');
    assert.equal(await page.getByText('first text').count(), 0);
    release();
    await see(page, 'second text');
  });
}

export function changeJobChecks(check) {
  check('the overview has the lag of the group beside this instance’s', {}, async ({ page, visit }) => {
    await visit('overview');
    await see(region(page, 'Index of default'), '0 in the group, 0 here');
  });

  check('the latest job follows its progress', { refusals: [404] }, async ({ page, visit, call, statusOf }) => {
    await call('POST', 'scheduler/pause');
    await visit(`documents?url=${await putOwnedBy({ call, statusOf }, 'text')}`);
    await see(region(page, 'Latest job'), /^queued$/);
    await call('POST', 'scheduler/resume');
    await see(region(page, 'Latest job'), /^succeeded$/);
  });
}
