// The Overview opens with these cards, which say for each fed queue whether its index is in step.

import { count, duration, el, facts, route } from './dom.js';
import { queueNames } from './queues.js';

/** @typedef {import('./api.js').Stats} Stats */

/** @type {(pages: number, oldest: number | null) => string} */
const withAge = (pages, oldest) => count(pages) + (oldest === null ? '' : `, the oldest for ${duration(oldest)}`);

/** @param {import('./api.js').KafkaStats} kafka */
const lags = ({ group_lag: group, lag }) => (group === null ? 'unknown' : `${count(group)} in the group, ${count(lag)} here`);

/** @type {(pages: import('./api.js').JobStats['pages'], stats: Stats) => [string, string]} the words, and their tone */
function verdict({ failed, pending, behind_seconds: behind }, { ready, kafka }) {
  if (failed > 0) return ['Out of step', 'failed'];
  if (!ready || kafka?.group_lag === null) return ['Unknown', 'cancelled'];
  return pending > 0 || behind !== null || kafka?.group_lag ? ['Catching up', 'queued'] : ['In step', 'succeeded'];
}

/** @type {(queue: string, pages: import('./api.js').JobStats['pages'], stats: Stats) => HTMLElement} */
function indexCard(queue, pages, stats) {
  const [words, tone] = verdict(pages, stats);
  const live = stats.documents?.live_pages ?? null;
  const href = route('documents', { out_of_step: queue });
  return el('section', { class: 'card stack', 'aria-label': `Index of ${queue}` },
    el('div', { class: 'spread' }, el('h2', {}, `Index of ${queue}`), el('span', { class: `pill sentence ${tone}` }, words)),
    facts({
      'Pending pages': withAge(pages.pending, pages.oldest_pending_seconds),
      'Failed pages': withAge(pages.failed, pages.oldest_failed_seconds),
      'Changes not queued': pages.behind_seconds !== null && `for ${duration(pages.behind_seconds)}`,
      'Updates to fold': stats.kafka && lags(stats.kafka),
      [stats.kafka ? 'Live pages here' : 'Live pages']: live !== null && count(live),
    }),
    el('a', { href, 'data-focus': href },
      pages.pending + pages.failed > 0 ? 'List the pages that are out of step' : 'Look for pages that it has never had'));
}

/** @param {Stats} stats */
export function indexCards(stats) {
  const queues = stats.queues ?? {};
  const isIndex = (/** @type {string} */ name) => queues[name].pages.fed || queues[name].pages.pending + queues[name].pages.failed > 0;
  return queueNames(queues).filter(isIndex).map((name) => indexCard(name, queues[name].pages, stats));
}
