// The Documents view: one Url's current state and its latest jobs, or the pages under a prefix.

import * as api from './api.js';
import { listCard, statePill } from './browse.js';
import { card, clip, count, el, empty, facts, fill, message, newestOnly, notice, pill, route } from './dom.js';
import { jobTimes } from './job-panel.js';
import { operationButton } from './page-operations.js';
import { DEFAULT_QUEUE, hasNamedQueues, queuesInUse } from './queues.js';

/** Laying out megabytes of text would freeze the page. */
const SHOWN_CHARACTERS = 20_000;

/** @param {string} text */
const textPart = (text) => el('div', { class: 'part' }, el('h3', {}, 'Text'),
  text ? el('pre', { tabindex: '0' }, clip(text, SHOWN_CHARACTERS)) : el('p', { class: 'muted' }, 'Empty'),
  text.length > SHOWN_CHARACTERS && el('p', { class: 'muted' }, `The first ${count(SHOWN_CHARACTERS)} characters`));

/** @param {Record<string, string>} meta */
const metaPart = (meta) => el('section', { class: 'part', 'aria-label': 'Meta' }, el('h3', {}, 'Meta'),
  el('dl', {}, ...Object.entries(meta).flatMap(([name, value]) => [el('dt', {}, clip(name, 40)), el('dd', {}, clip(value, 2000))])));

/**
 * @param {api.Doc} doc
 * @param {() => void} changed
 */
function documentCard(doc, changed) {
  // Times are opaque: their unit is the producer's choice, so they are never shown as dates.
  const time = (/** @type {api.U64} */ value) => el('code', {}, String(value));
  const pages = { urls: [doc.Url] };
  return card('Document',
    el('div', { class: 'spread' }, el('code', { class: 'wrap url' }, doc.Url), statePill(doc)),
    facts({
      PubDate: time(doc.PubDate), FirstFetchTime: time(doc.FirstFetchTime), FetchTime: time(doc.FetchTime),
      Generation: doc.Generation !== undefined && time(doc.Generation),
    }),
    doc.Meta !== undefined && metaPart(doc.Meta),
    !doc.Deleted && textPart(doc.Text),
    el('div', { class: 'bar actions' },
      !doc.Deleted && operationButton('Reprocess', 'reprocess', pages, changed),
      doc.Blocked === true && operationButton('Unblock', 'unblock', pages, changed),
      el('span', { class: 'grow' }),
      !doc.Blocked && operationButton('Purge', 'purge', pages, changed)));
}

/**
 * A lookup of a deleted page answers 410, and a listing has what is left of it.
 * @type {(url: string) => Promise<api.Doc>}
 */
async function stateOf(url) {
  try {
    return await api.documentAt(url);
  } catch (error) {
    if (!api.hasStatus(error, 410)) throw error;
    const { documents: [found] } = await api.documents({ prefix: url, deleted: 'true', limit: '1' });
    if (found?.Url !== url || !found.Deleted) throw error;
    return { ...found, Text: '' };
  }
}

/** @type {(url: string, queue: string, title: string) => Promise<HTMLElement>} */
async function jobCard(url, queue, title) {
  try {
    const job = await api.latestJob(url, queue);
    return card(title,
      el('div', { class: 'spread' },
        pill(job.status), el('a', { href: route('jobs', { queue, job: job.id }), 'data-focus': job.id }, 'Open job')),
      facts({ Attempts: count(job.attempts), ...jobTimes(job) }),
      job.error !== null && el('pre', { class: 'error', tabindex: '0' }, job.error));
  } catch (error) {
    const none = api.hasStatus(error, 404) || api.hasStatus(error, 501);
    return card(title, none ? empty('No job', message(error)) : notice(error));
  }
}

/** @param {string} url */
async function jobCards(url) {
  const queues = (await api.stats()).queues ?? {};
  if (!hasNamedQueues(queues)) return jobCard(url, DEFAULT_QUEUE, 'Latest job');
  const cards = await Promise.all(queuesInUse(queues).map((queue) => jobCard(url, queue, `Latest job in ${queue}`)));
  return el('div', { class: 'stack' }, ...cards);
}

/** @param {unknown} error */
function explain(error) {
  if (api.hasStatus(error, 404)) return empty('No document has this Url', 'Urls compare byte for byte: check letter case and a trailing slash.');
  if (api.hasStatus(error, 307)) {
    return empty('Another instance owns this Url',
      'A browser may not follow the redirect to it. Open that instance’s dashboard, or use ', el('code', {}, 'docfold doc get'), '.');
  }
  return api.hasStatus(error, 503) ? empty('Not available yet', message(error)) : notice(error);
}

/** @returns {import('./app.js').View} */
export function documentsView() {
  const input = el('input', {
    type: 'text', class: 'grow', 'aria-label': 'Url', placeholder: 'https://example.com/page',
    autocomplete: 'off', autocapitalize: 'off', spellcheck: 'false', required: true,
  });
  const prefixInput = el('input', {
    type: 'text', class: 'grow', 'aria-label': 'Prefix', placeholder: 'https://example.com/',
    autocomplete: 'off', autocapitalize: 'off', spellcheck: 'false',
  });
  const deletedInput = el('input', { type: 'checkbox', change: browse });
  const outcome = el('div', { class: 'lookup', 'aria-live': 'polite' });
  const newest = newestOnly();
  let url = '';
  let query = { prefix: '', deleted: 'false', cursor: '' };
  let stale = false;

  async function cards() {
    if (!url) return [await listCard(query, load)];
    return Promise.all([stateOf(url).then((doc) => documentCard(doc, load)), jobCards(url)]);
  }

  function load() {
    stale = false;
    return newest(cards(), (found) => outcome.replaceChildren(...found), (error) => {
      stale = [0, 401, 503].some((status) => api.hasStatus(error, status));
      fill(outcome, el('div', { class: 'card' }, explain(error)));
    });
  }

  /** @param {Event} event */
  function submit(event) {
    event.preventDefault();
    if (input.value === url) load();
    else location.assign(route('documents', { url: input.value }));
  }

  /** @param {Event} event */
  function browse(event) {
    event.preventDefault();
    const address = route('documents', { prefix: prefixInput.value, deleted: String(deletedInput.checked) });
    if (address === location.hash) load();
    else location.assign(address);
  }

  return {
    title: 'Documents',
    element: el('div', { class: 'stack' }, el('h1', {}, 'Documents'),
      el('form', { class: 'bar', role: 'search', submit }, input, el('button', { class: 'primary' }, 'Look up')),
      el('form', { class: 'bar', submit: browse },
        prefixInput, el('label', { class: 'bar' }, deletedInput, 'Deleted too'), el('button', {}, 'Browse')),
      outcome),
    open(params) {
      url = input.value = params.get('url') ?? '';
      prefixInput.value = params.get('prefix') ?? '';
      deletedInput.checked = params.get('deleted') === 'true';
      query = { prefix: prefixInput.value, deleted: String(deletedInput.checked), cursor: params.get('cursor') ?? '' };
      load();
    },
    // A document may be megabytes, so it is fetched again only after a failure that will pass.
    async refresh() {
      if (stale) await load();
    },
  };
}
