// The dialog that counts the pages of a purge, an unblocking or a reprocessing, asks, and then carries it out.

import * as api from './api.js';
import { clip, count, el, fill, message } from './dom.js';

const WORDS = {
  purge: { verb: 'Purge', done: 'Purged', effect: 'Their texts and the contents of their jobs are removed, and their updates are dropped. This cannot be undone.' },
  unblock: { verb: 'Unblock', done: 'Unblocked', effect: 'The next newer fetch of each page revives it.' },
  reprocess: { verb: 'Reprocess', done: 'Queued', effect: 'A job for each page is queued, behind live work.' },
};

/** @param {number} pages */
const pageCount = (pages) => `${count(pages)} ${pages === 1 ? 'page' : 'pages'}`;

/** @param {api.Pages} pages */
function scope(pages) {
  if ('urls' in pages) return el('code', { class: 'wrap' }, clip(pages.urls.join(' '), 300));
  if (!pages.prefix) return el('p', {}, 'Every live page');
  return el('p', {}, 'Urls that start with ', el('code', { class: 'wrap' }, clip(pages.prefix, 300)));
}

/**
 * @param {api.Operation} operation
 * @param {api.Pages} pages
 * @param {() => void} changed called when the dialog closes, if anything may have changed
 */
async function ask(operation, pages, changed) {
  const { verb, done, effect } = WORDS[operation];
  const state = el('p', { 'aria-live': 'polite' }, 'Counting…');
  const problem = el('p', { class: 'notice', role: 'alert' });
  const leave = el('button', { type: 'button', autofocus: true, click: close }, 'Cancel');
  const go = el('button', { type: 'button', class: operation === 'purge' ? 'danger' : 'primary', disabled: true, click: carryOut }, verb);
  const dialog = el('dialog', { class: 'card', 'aria-label': `${verb} pages` },
    el('div', { class: 'stack' }, el('h2', {}, `${verb} pages`), scope(pages), el('p', { class: 'muted' }, effect),
      state, problem, el('div', { class: 'bar' }, leave, go)));
  let begun = false;

  /** @type {(word: string) => (matched: number) => boolean} */
  const showing = (word) => (matched) => {
    fill(state, `${word} ${pageCount(matched)} so far…`);
    return dialog.open;
  };

  /** @returns {void} */
  function close() {
    dialog.close();
  }

  async function carryOut() {
    begun = go.disabled = true;
    fill(problem);
    fill(leave, 'Stop');
    try {
      fill(state, `${done} ${pageCount(await api.operate(operation, pages, showing(done)))}.`);
      go.remove();
    } catch (error) {
      fill(problem, `${message(error)} It is safe to try again.`);
      go.disabled = false;
    }
    fill(leave, 'Close');
  }

  dialog.addEventListener('close', () => {
    dialog.remove();
    if (begun) changed();
  });
  document.body.append(dialog);
  dialog.showModal();
  try {
    const matched = await api.operate(operation, { ...pages, dry_run: true }, showing('Found'));
    fill(state, matched ? `This applies to ${pageCount(matched)}.` : 'This applies to no page.');
    fill(go, `${verb} ${pageCount(matched)}`);
    go.disabled = matched === 0;
  } catch (error) {
    fill(state);
    fill(problem, message(error));
  }
}

/**
 * @param {string} label
 * @param {api.Operation} operation
 * @param {api.Pages} pages
 * @param {() => void} changed
 */
export const operationButton = (label, operation, pages, changed) =>
  el('button', { type: 'button', class: operation === 'purge' && 'danger', click: () => ask(operation, pages, changed) }, label);
