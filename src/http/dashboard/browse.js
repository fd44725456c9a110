// The Documents view's listing of the Urls that have a prefix, and the blocked prefixes.

import * as api from './api.js';
import { actionButton, card, clip, el, empty, route, row, table } from './dom.js';
import { operationButton } from './page-operations.js';
import { standingPill } from './standings.js';
import { askToSweep } from './sweep.js';

/**
 * @typedef {object} Query
 * @property {string} prefix
 * @property {boolean} deleted
 * @property {string | null} outOfStep the queue, if only the pages that are out of step with it are wanted
 * @property {string[]} cursors all that led here, because the API pages one way only
 */

const PAGE_SIZE = '25';
/** An answer may be empty before the end. After this many of those, the user decides whether to go on. */
const MOST_EMPTY_ANSWERS = 20;

/** @param {Pick<api.Listed, 'Blocked' | 'Deleted'>} doc */
export function statePill(doc) {
  if (doc.Blocked) return el('span', { class: 'pill failed' }, 'purged');
  return doc.Deleted ? el('span', { class: 'pill cancelled' }, 'deleted') : el('span', { class: 'pill succeeded' }, 'live');
}

/** @param {api.Listed} doc */
const documentRow = (doc) => row(
  el('a', { class: 'wrap', href: route('documents', { url: doc.Url }) }, clip(doc.Url, 200)),
  el('span', { class: 'wrap' }, clip(doc.Meta?.title ?? '', 100)),
  el('div', { class: 'chips' }, statePill(doc), doc.State !== undefined && standingPill(doc.State)),
  el('code', {}, String(doc.FetchTime)));

/** @param {Query} query */
export function addressOf({ prefix, deleted, outOfStep, cursors }) {
  const params = new URLSearchParams({ prefix, deleted: String(deleted) });
  if (outOfStep) params.set('out_of_step', outOfStep);
  for (const cursor of cursors) params.append('cursor', cursor);
  return route('documents', params);
}

/** @param {Query} query */
async function firstPages({ prefix, deleted, outOfStep, cursors }) {
  /** @type {Record<string, string>} */
  const choice = outOfStep ? { out_of_step: 'true', queue: outOfStep } : { deleted: String(deleted) };
  const after = (/** @type {string} */ cursor) => api.documents({ ...choice, prefix, cursor, limit: PAGE_SIZE });
  let listing = await after(cursors.at(-1) ?? '');
  for (let asked = 1; listing.documents.length === 0 && listing.next !== null && asked < MOST_EMPTY_ANSWERS; asked++) {
    listing = await after(listing.next);
  }
  return listing;
}

/** @type {(query: Query, next: string | null) => Promise<HTMLElement>} */
async function whyNone(query, next) {
  if (next !== null) return empty('None so far', 'There may be some further on.');
  if (query.cursors.length > 0) return empty('No further pages');
  if (query.outOfStep) return empty('No page is out of step', `The queue ${query.outOfStep} has had each of these pages as it is now.`);
  const { documents } = await api.documents({ prefix: query.prefix, deleted: 'true', limit: '1' });
  if (documents.length === 0) return empty('No pages here', 'Prefixes compare byte for byte, and include the scheme.');
  return empty('No live pages here', 'They are all deleted or purged. ', el('a', { href: addressOf({ ...query, deleted: true }) }, 'List them'));
}

/**
 * @param {Query} query
 * @param {() => string} typedPrefix The buttons act on what the box has when they are pressed.
 * @param {() => void} changed
 */
function prefixButtons({ prefix, outOfStep }, typedPrefix, changed) {
  // A button that names a prefix must not come to act on all pages.
  const pages = () => ({ prefix: typedPrefix() || prefix });
  if (outOfStep) return [operationButton('Mend these pages', 'mend', () => ({ ...pages(), queue: outOfStep }), changed)];
  return [
    operationButton(prefix ? 'Reprocess this prefix' : 'Reprocess all', 'reprocess', pages, changed),
    actionButton(prefix ? 'Sweep this prefix' : 'Sweep all', true, () => askToSweep(pages().prefix, changed)),
    prefix && operationButton('Purge this prefix', 'purge', pages, changed),
  ];
}

/**
 * @param {Query} query
 * @param {() => string} typedPrefix
 * @param {() => void} changed
 */
export async function listCard(query, typedPrefix, changed) {
  const { documents, next } = await firstPages(query);
  /** @type {(name: string, cursors: string[]) => HTMLElement} */
  const turn = (name, cursors) => el('a', { class: 'button', href: addressOf({ ...query, cursors }), 'data-turn': name }, name);
  return card(query.outOfStep ? `Pages out of step with ${query.outOfStep}` : 'Pages',
    documents.length ? table(['Url', 'Title', 'State', 'FetchTime'], el('tbody', {}, ...documents.map(documentRow))) : await whyNone(query, next),
    el('div', { class: 'bar actions' },
      query.cursors.length > 0 && turn('Previous', query.cursors.slice(0, -1)),
      next !== null && turn('Next', [...query.cursors, next]),
      el('span', { class: 'grow' }),
      ...prefixButtons(query, typedPrefix, changed)));
}

/** @param {() => void} changed */
export async function blockedCard(changed) {
  const { prefixes } = await api.blockedPrefixes();
  return prefixes.length > 0 && card('Blocked prefixes',
    el('p', { class: 'muted' }, 'These have been purged, and no page is accepted under them.'),
    ...prefixes.map((prefix) => el('div', { class: 'bar', role: 'group', 'aria-label': prefix },
      el('code', { class: 'wrap grow' }, clip(prefix, 200)), operationButton('Unblock', 'unblock', () => ({ prefix }), changed))));
}
