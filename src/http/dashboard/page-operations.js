// These buttons purge, unblock or reprocess pages, after a confirmation.

import * as api from './api.js';
import { confirmAction } from './confirm.js';
import { clip, el, fill, plural } from './dom.js';
import { firstQueue, hasNamedQueues, queueOptions } from './queues.js';

const WORDS = {
  purge: { verb: 'Purge', done: 'Purged', effect: 'Their texts and the contents of their jobs are removed, and their updates are dropped. This cannot be undone.' },
  unblock: { verb: 'Unblock', done: 'Unblocked', effect: 'The next newer fetch of each page revives it.' },
  reprocess: { verb: 'Reprocess', done: 'Queued', effect: 'A job for each page is queued, behind live work. Repeating this adds jobs only for pages whose job is no longer waiting.' },
};

/** @param {number} pages */
const pageCount = (pages) => plural(pages, 'page');

/** @param {api.Pages} pages */
function scope(pages) {
  if ('urls' in pages) return el('code', { class: 'wrap' }, clip(pages.urls.join(' '), 300));
  if (!pages.prefix) return el('p', {}, 'Every live page');
  return el('p', {}, 'Urls that start with ', el('code', { class: 'wrap' }, clip(pages.prefix, 300)));
}

/**
 * @param {api.Operation} operation
 * @param {api.Pages} pages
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
    async count(progress) {
      if (operation === 'reprocess' && choice.hidden) await offerQueues();
      return api.operate(operation, { ...pages, queue: chooser.value, dry_run: true }, progress);
    },
    async run(progress) {
      const matched = await api.operate(operation, { ...pages, queue: chooser.value },
        (soFar) => progress(soFar, `${done} ${pageCount(soFar)}`));
      return `${done} ${pageCount(matched)}`;
    },
  }, changed);
}

/**
 * @param {string} label
 * @param {api.Operation} operation
 * @param {api.Pages} pages
 * @param {() => void} changed
 */
export const operationButton = (label, operation, pages, changed) =>
  el('button', { type: 'button', class: operation === 'purge' && 'danger', click: () => ask(operation, pages, changed) }, label);
