// The Overview shows one of these cards for each queue, on a server that has named queues.

import { meter } from './charts.js';
import { clip, count, duration, el, facts, pill, route } from './dom.js';
import { batchSizes, queueNames } from './queues.js';
import { stuckNotice } from './stuck.js';

/** @type {(queue: string, stats: import('./api.js').JobStats) => HTMLElement} */
function queueCard(queue, stats) {
  /** @type {(status: string, text: string) => HTMLElement} */
  const listLink = (status, text) => el('a', { href: route('jobs', { queue, status }), 'data-focus': `${queue} ${status}` }, text);
  const oldest = stats.oldest_queued_seconds;
  const threads = stats.threads > 0 ? ` of ${count(stats.threads)}` : ', no threads here';
  return el('section', { class: 'card stack', 'aria-label': `Queue ${queue}` },
    el('div', { class: 'bar' },
      el('h2', { class: 'grow' }, el('a', { href: route('jobs', { queue }), 'data-focus': queue }, queue)),
      stats.paused && pill('paused'),
      stats.unavailable !== null && pill('unavailable')),
    stats.threads > 0 && meter('Busy workers', stats.busy / stats.threads, 'running', stats.threads),
    facts({
      Backlog: listLink('queued', count(stats.queued)),
      Running: listLink('running', count(stats.running) + threads),
      'Rate limit': stats.rate ?? 'none',
      Batches: batchSizes(stats),
      'Unretried failures': listLink('failed', count(stats.unretried)),
      'Oldest queued job': oldest !== null && duration(oldest),
    }),
    stuckNotice(stats.stuck),
    stats.unavailable !== null && el('p', { class: 'notice' }, clip(stats.unavailable, 1000)));
}

/** @param {import('./api.js').Queues} queues */
export const queueCards = (queues) => queueNames(queues).map((name) => queueCard(name, queues[name]));
