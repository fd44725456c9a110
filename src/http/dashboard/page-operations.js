// These buttons purge, unblock, reprocess or mend pages, after a confirmation.

import * as api from './api.js';
import { confirmAction } from './confirm.js';
import { actionButton, clip, count, el, fill, plural } from './dom.js';
import { firstQueue, hasNamedQueues, queueOptions } from './queues.js';

/** @typedef {api.Operation | 'mend'} Operation */

const WORDS = {
  purge: { verb: 'Purge', done: 'Purged', effect: 'Their texts and the contents of their jobs are removed, and their updates are dropped. This cannot be undone.' },
  unblock: { verb: 'Unblock', done: 'Unblocked', effect: 'The next newer fetch of each page revives it.' },
  reprocess: { verb: 'Reprocess', done: 'Queued', effect: 'A job for each page is queued, behind live work. A page whose job is still waiting gets no second one.' },
  mend: { verb: 'Mend', done: 'Queued', effect: 'A job is queued for each page that is failed or missing, behind live work.' },
};

/** @param {number} pages */
export const pageCount = (pages) => plural(pages, 'page');

/** @param {api.Pages} pages */
export function scope(pages) {
  if ('urls' in pages) return el('code', { class: 'wrap' }, clip(pages.urls.join(' '), 300));
  if (!pages.prefix) return el('p', {}, 'All pages');
  return el('p', {}, 'Urls that start with ', el('code', { class: 'wrap' }, clip(pages.prefix, 300)));
}

/**
 * Returns a function that does the next step, and gives the sums over the steps.
 * @param {Operation} operation
 * @param {api.PagesRequest} pages
 */
function stepsOf(operation, pages) {
  const sums = { matched: 0, changed: 0, isDone: false };
  /** @type {string | null} */
  let cursor = null;
  return async () => {
    const step = operation === 'mend'
      ? await api.operate('reprocess', { ...pages, cursor, out_of_step: true })
      : await api.operate(operation, { ...pages, cursor });
    cursor = step.next;
    sums.matched += step.matched;
    sums.changed += step.queued ?? step.matched;
    sums.isDone = cursor === null;
    return sums;
  };
}

/**
 * @param {Operation} operation
 * @param {api.PagesRequest} pages
 * @param {() => void} changed
 */
function ask(operation, pages, changed) {
  const { verb, done, effect } = WORDS[operation];
  const chooser = el('select', { id: 'target-queue', class: 'grow' });
  const choice = el('div', { class: 'bar', hidden: true }, el('label', { for: 'target-queue' }, 'Queue'), chooser);

  async function offerQueues() {
    const { queues } = await api.stats();
    if (!queues || !hasNamedQueues(queues)) return;
    fill(chooser, ...queueOptions(queues));
    chooser.value = firstQueue(queues);
    choice.hidden = false;
  }

  confirmAction({
    title: `${verb} pages`,
    verb,
    dangerous: operation === 'purge',
    description: [scope(pages), el('p', { class: 'muted' }, effect), choice],
    amount: pageCount,
    none: 'no page',
    async count(goOn) {
      if (operation === 'reprocess' && choice.hidden) await offerQueues();
      const request = { ...pages, queue: pages.queue ?? (chooser.value || undefined) };
      const countNext = stepsOf(operation, { ...request, dry_run: true });
      let counted = await countNext();
      while (!counted.isDone && goOn(counted.matched)) counted = await countNext();

      const doNext = stepsOf(operation, request);
      async function step() {
        const sums = await doNext();
        const waiting = sums.matched > sums.changed ? `; ${count(sums.matched - sums.changed)} had a job waiting` : '';
        return { passed: sums.matched, report: `${done} ${pageCount(sums.changed)}${waiting}`, isDone: sums.isDone };
      }
      return { matched: counted.matched, step, actsOnNone: operation === 'unblock' };
    },
  }, changed);
}

/**
 * @param {string} label
 * @param {Operation} operation
 * @param {() => api.PagesRequest} pages is asked when the button is pressed
 * @param {() => void} changed
 */
export const operationButton = (label, operation, pages, changed) =>
  actionButton(label, operation === 'purge', () => ask(operation, pages(), changed));
