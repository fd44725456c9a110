// The Documents view's listing of the Urls that have a prefix.

import * as api from './api.js';
import { card, clip, el, empty, route, row, table } from './dom.js';
import { operationButton } from './page-operations.js';

const PAGE_SIZE = '25';

/** @param {Pick<api.Listed, 'Blocked' | 'Deleted'>} doc */
export function statePill(doc) {
  if (doc.Blocked) return el('span', { class: 'pill failed' }, 'purged');
  return doc.Deleted ? el('span', { class: 'pill cancelled' }, 'deleted') : el('span', { class: 'pill succeeded' }, 'live');
}

/** @param {api.Listed} doc */
const documentRow = (doc) => row(
  el('a', { class: 'wrap', href: route('documents', { url: doc.Url }) }, clip(doc.Url, 200)),
  el('span', { class: 'wrap' }, clip(doc.Meta?.title ?? '', 100)),
  statePill(doc),
  el('code', {}, String(doc.FetchTime)));

/**
 * @param {{ prefix: string, deleted: string, cursor: string }} query
 * @param {() => void} changed
 */
export async function listCard(query, changed) {
  const { documents, next } = await api.documents({ ...query, limit: PAGE_SIZE });
  const { prefix, deleted } = query;
  const none = next === null ? empty('No pages here', 'Prefixes compare byte for byte, and include the scheme.')
    : empty('Only deleted pages so far', 'There may be live ones further on.');
  return card('Pages',
    documents.length ? table(['Url', 'Title', 'State', 'FetchTime'], el('tbody', {}, ...documents.map(documentRow))) : none,
    el('div', { class: 'bar actions' },
      query.cursor && el('a', { class: 'button', href: route('documents', { prefix, deleted }) }, 'First'),
      next !== null && el('a', { class: 'button', href: route('documents', { prefix, deleted, cursor: next }) }, 'Next'),
      el('span', { class: 'grow' }),
      operationButton(prefix ? 'Reprocess this prefix' : 'Reprocess all', 'reprocess', { prefix }, changed),
      prefix && operationButton('Purge this prefix', 'purge', { prefix }, changed)));
}
