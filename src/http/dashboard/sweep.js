// This dialog deletes the pages that a crawl has not met, after a dry run.

import * as api from './api.js';
import { confirmAction } from './confirm.js';
import { count, el } from './dom.js';
import { pageCount, scope } from './page-operations.js';

/**
 * @param {string} prefix
 * @param {() => void} changed
 */
export function askToSweep(prefix, changed) {
  const since = el('input', { type: 'text', placeholder: 'A FetchTime, or a date', autocomplete: 'off', spellcheck: 'false' });
  const percent = el('input', { type: 'number', min: '0', max: '100', step: 'any', value: '10', required: true });

  /** @returns {Promise<import('./confirm.js').Plan>} */
  async function dryRun() {
    const request = { prefix, not_seen_since: since.value.trim() };
    if (!request.not_seen_since) throw new Error('Give the time at which the last whole crawl began, and press Enter.');
    if (!percent.checkValidity()) throw new Error('The largest share is a number from 0 to 100.');
    const share = percent.valueAsNumber / 100;
    const { matched, live, over_max_share: isOver } = await api.sweepPages({ ...request, max_share: share, dry_run: true });
    async function step() {
      // With this share, the server refuses the sweep if a greater part of the pages would go than was counted.
      const swept = await api.sweepPages({ ...request, max_share: Math.min(share, (matched + 0.5) / live) });
      return { passed: swept.matched, report: `Deleted ${count(swept.matched)} of ${pageCount(swept.live)}`, isDone: true };
    }
    const refusal = `That is over ${percent.value}% of the ${count(live)} live ones. If the crawl was whole, raise the share.`;
    return { matched, step, refusal: isOver ? refusal : undefined };
  }

  confirmAction({
    title: 'Sweep pages',
    verb: 'Delete',
    dangerous: true,
    description: [
      scope({ prefix }),
      el('p', { class: 'muted' }, 'Live pages that have been neither fetched nor seen since this time are deleted. A later fetch revives them.'),
      el('label', { class: 'part' }, 'Not seen since', since),
      el('label', { class: 'part' }, 'Largest share, in %', percent),
    ],
    amount: pageCount,
    none: 'no page',
    count: dryRun,
  }, changed);
  since.focus();
}
