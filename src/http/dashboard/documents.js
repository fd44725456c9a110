// The Documents view: one Url's current state and its latest jobs, or the pages under a prefix.

import * as api from './api.js';
import { addressOf, blockedCard, listCard, statePill } from './browse.js';
import { card, clip, count, el, empty, facts, fill, message, moment, newestOnly, notice, part, route } from './dom.js';
import { latestJobs, ownerLink } from './latest-jobs.js';
import { operationButton } from './page-operations.js';

/** Laying out megabytes of text would freeze the page. */
const SHOWN_CHARACTERS = 20_000;

/** @param {string} text */
const textPart = (text) => el('div', { class: 'part' }, el('h3', {}, 'Text'),
  text ? el('pre', { tabindex: '0' }, clip(text, SHOWN_CHARACTERS)) : el('p', { class: 'muted' }, 'Empty'),
  text.length > SHOWN_CHARACTERS && el('p', { class: 'muted' }, `The first ${count(SHOWN_CHARACTERS)} characters`));

/** @param {Record<string, string>} meta */
const metaPart = (meta) => part('Meta',
  el('dl', {}, ...Object.entries(meta).flatMap(([name, value]) => [el('dt', {}, clip(name, 40)), el('dd', {}, clip(value, 2000))])));

/**
 * @param {api.Doc} doc
 * @param {string | null} owner
 * @param {() => void} changed
 */
function documentCard(doc, owner, changed) {
  // Times are opaque: their unit is the producer's choice, so they are never shown as dates.
  const time = (/** @type {api.U64} */ value) => el('code', {}, String(value));
  const pages = () => ({ urls: [doc.Url] });
  return card('Document',
    el('div', { class: 'spread' }, el('code', { class: 'wrap url' }, doc.Url), statePill(doc)),
    el('p', { class: 'muted' }, 'Read at ', moment(Date.now()),
      ...(owner ? [' from its owner, ', ownerLink(owner, doc.Url)] : [])),
    facts({
      PubDate: time(doc.PubDate), FirstFetchTime: time(doc.FirstFetchTime), FetchTime: time(doc.FetchTime),
      LastSeen: doc.LastSeen !== undefined && time(doc.LastSeen),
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
 * @type {(url: string) => Promise<{ doc: api.Doc, owner: string | null }>}
 */
async function stateOf(url) {
  try {
    return await api.documentAt(url);
  } catch (error) {
    if (!api.hasStatus(error, 410)) throw error;
    const { documents: [found] } = await api.documents({ prefix: url, deleted: 'true', limit: '1' });
    if (found?.Url !== url || !found.Deleted) throw error;
    return { doc: { ...found, Text: '' }, owner: error instanceof api.ApiError ? error.owner : null };
  }
}

/**
 * A Url may really have spaces. Only if there is no such page are they taken for an accident of pasting.
 * @param {string} typed
 */
async function stateOfTyped(typed) {
  let absence = null;
  for (const url of new Set([typed, typed.trim(), typed.trim().replaceAll(' ', '%20')].filter(Boolean))) {
    try {
      return await stateOf(url);
    } catch (error) {
      if (!api.hasStatus(error, 404)) throw error;
      absence = error;
    }
  }
  throw absence;
}

/** @param {unknown} error */
function explain(error) {
  if (api.hasStatus(error, 404)) return empty('No document has this Url', 'Urls compare byte for byte: check letter case and a trailing slash.');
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
  /** @type {import('./browse.js').Query} */
  let query = { prefix: '', deleted: false, outOfStep: null, cursors: [] };
  const typedPrefix = () => prefixInput.value.trim();
  /** @type {string | null} The link that has turned the page gets the focus back, or else the one beside it does. */
  let turnedBy = null;
  let stale = false;
  /** @type {api.Stats | null} */
  let stats = null;
  /** @type {ReturnType<typeof latestJobs> | null} */
  let jobs = null;

  async function cards() {
    if (!url) {
      const [main, side] = await Promise.all([listCard(query, typedPrefix, load), blockedCard(load)]);
      return { main, side, latest: null };
    }
    const { doc, owner } = await stateOfTyped(url);
    const latest = latestJobs(doc.Url, owner, load);
    return { main: documentCard(doc, owner, load), side: latest.element, latest };
  }

  function fetchCards() {
    stale = false;
    return newest(cards(), ({ main, side, latest }) => {
      jobs = latest;
      outcome.replaceChildren(main, ...(side ? [side] : []));
      const turn = turnedBy && (main.querySelector(`[data-turn="${turnedBy}"]`) ?? main.querySelector('[data-turn]'));
      if (turn instanceof HTMLElement) turn.focus();
      if (stats) jobs?.refresh(stats);
    }, (error) => {
      stale = api.mayPass(error) || api.hasStatus(error, 401);
      fill(outcome, el('div', { class: 'card' }, explain(error)));
    });
  }

  /** Clears the last answer at once, so that it cannot pass for the answer to a slow lookup. */
  function load() {
    jobs = null;
    turnedBy = document.activeElement?.getAttribute('data-turn') ?? null;
    fill(outcome, el('div', { class: 'card' }, empty('Loading…')));
    return fetchCards();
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
    const address = addressOf({ ...query, prefix: typedPrefix(), deleted: deletedInput.checked, cursors: [] });
    if (address === location.hash) load();
    else location.assign(address);
  }

  return {
    title: 'Documents',
    element: el('div', { class: 'stack' }, el('h1', {}, 'Documents'),
      el('form', { class: 'bar', role: 'search', submit }, input, el('button', { class: 'primary' }, 'Look up')),
      el('form', { class: 'bar actions prefix', submit: browse },
        prefixInput, el('label', { class: 'bar' }, deletedInput, 'Deleted too'), el('button', {}, 'Browse')),
      outcome),
    open(params) {
      input.value = params.get('url') ?? '';
      url = input.value.trim() && input.value;
      prefixInput.value = params.get('prefix') ?? '';
      deletedInput.checked = params.get('deleted') === 'true';
      query = { prefix: typedPrefix(), deleted: deletedInput.checked, outOfStep: params.get('out_of_step'), cursors: params.getAll('cursor') };
      load();
    },
    // A document may be megabytes, so it is fetched again only after a failure that will pass.
    async refresh(latest) {
      stats = latest;
      if (stale) await fetchCards();
      else await jobs?.refresh(stats);
    },
  };
}
