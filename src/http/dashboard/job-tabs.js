// These tabs choose a status, and count the jobs of each status that the filter lets through.

import * as api from './api.js';
import { compact, count, el, fill, newestOnly } from './dom.js';
import { DEFAULT_QUEUE, STATUSES } from './queues.js';

/** @typedef {{ status: api.Status, total: number, more: boolean }} Count `more` says that counting stopped at `total` */

/** The server has no count of matches, so they are listed, up to this many of each status. */
const MOST_COUNTED = 100;

/** @param {URLSearchParams} params */
const scopeOf = (params) => new URLSearchParams([
  ['queue', params.get('queue') ?? DEFAULT_QUEUE],
  ...params.getAll('where').map((where) => ['where', where]),
]);

/** @type {(scope: URLSearchParams, status: api.Status) => Promise<Count>} */
async function countStatus(scope, status) {
  const { jobs, next } = await api.jobs(new URLSearchParams([...scope, ['status', status], ['limit', String(MOST_COUNTED)]]));
  return { status, total: jobs.length, more: next !== null };
}

/** @type {(counts: Count[], tone: string) => HTMLElement} */
function chip(counts, tone) {
  const total = counts.reduce((sum, each) => sum + each.total, 0);
  const more = counts.some((each) => each.more) ? '+' : '';
  return el('span', { class: `chip ${tone}`, title: count(total) + more }, compact(total) + more);
}

/** @param {import('./jobs.js').Link} link */
export function jobTabs(link) {
  const element = el('nav', { class: 'tabs', 'aria-label': 'Job status' });
  const newest = newestOnly();
  let params = new URLSearchParams();
  /** @type {api.JobStats | null} */
  let stats = null;
  /** @type {{ scope: string, counts: Count[] } | null} */
  let matches = null;

  /** @returns {Count[] | null} */
  function currentCounts() {
    if (params.has('where')) return matches?.scope === String(scopeOf(params)) ? matches.counts : null;
    const known = stats;
    return known && STATUSES.map((status) => ({ status, total: known[status], more: false }));
  }

  function draw() {
    const counts = currentCounts();
    fill(element, ...[null, ...STATUSES].map((status) => {
      const current = params.get('status') === status;
      const href = link({ status: status ? [status] : [], cursor: [] });
      return el('a', { href, 'data-focus': status ?? 'all', 'aria-current': current && 'true' }, status ?? 'all',
        counts && chip(counts.filter((each) => !status || each.status === status), status ?? ''));
    }));
  }

  return {
    element,
    /** @type {(address: URLSearchParams, figures: api.JobStats | null) => void} */
    show(address, figures) {
      params = address;
      stats = figures;
      draw();
    },
    /** @param {URLSearchParams} address */
    async countMatches(address) {
      if (!address.has('where')) return;
      const scope = scopeOf(address);
      await newest(Promise.all(STATUSES.map((status) => countStatus(scope, status))), (counts) => {
        matches = { scope: String(scope), counts };
      }, () => {
        // The list shows the error.
        matches = null;
      });
      draw();
    },
  };
}
