// This card says for each queue why a page is or is not indexed.

import * as api from './api.js';
import { card, el, facts, moment, notice, part } from './dom.js';
import { operationButton } from './page-operations.js';

/** @type {Record<string, [string, string]>} For each state, its tone and its meaning. */
const STATES = {
  current: ['succeeded', 'The index has the page as it is now.'],
  pending: ['queued', 'A job for the present page is queued or running.'],
  failed: ['failed', 'The last job for the present page has failed.'],
  missing: ['failed', 'No job has carried the present page, or its job was cancelled.'],
};

/** @param {string} state */
export const standingPill = (state) => el('span', { class: `pill ${STATES[state]?.[0]}` }, state);

/** @type {(url: string, queue: string, standing: api.Standing, changed: () => void) => HTMLElement} */
const standingPart = (url, queue, { state, error, delivered_at: delivered, next_try: next }, changed) => part(`In ${queue}`,
  el('div', { class: 'spread' }, standingPill(state),
    ['failed', 'missing'].includes(state) && operationButton('Mend', 'mend', () => ({ urls: [url], queue }), changed)),
  el('p', {}, STATES[state]?.[1] ?? null),
  facts({ 'Last delivered': delivered === null ? 'never' : moment(delivered), 'Next try': next !== null && moment(next) }),
  error !== null && el('pre', { class: 'error', tabindex: '0' }, error));

/**
 * There is no card if no queue is fed or has had the page.
 * @type {(url: string, changed: () => void) => Promise<HTMLElement | null>}
 */
export async function standingsCard(url, changed) {
  try {
    const standings = Object.entries((await api.explain(url)).queues);
    if (standings.length === 0) return null;
    return card('Index', ...standings.map(([queue, standing]) => standingPart(url, queue, standing, changed)));
  } catch (error) {
    return card('Index', notice(error));
  }
}
