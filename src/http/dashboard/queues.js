// These functions answer the questions about queues that several views ask.

import { compact, count, el } from './dom.js';

/**
 * @typedef {import('./api.js').Queues} Queues
 * @typedef {import('./api.js').Status} Status
 */

export const DEFAULT_QUEUE = 'default';
/** @type {Status[]} */
export const STATUSES = ['queued', 'running', 'succeeded', 'failed', 'cancelled'];

/** @param {{ status: Status }} job */
export const isFinished = ({ status }) => status !== 'queued' && status !== 'running';

/** @param {Queues} queues */
export const hasNamedQueues = (queues) => Object.keys(queues).some((name) => name !== DEFAULT_QUEUE);

/**
 * Returns the default queue first, and then the others in alphabetical order.
 * @param {Queues} queues
 */
export function queueNames(queues) {
  const named = Object.keys(queues).filter((name) => name !== DEFAULT_QUEUE).sort();
  return DEFAULT_QUEUE in queues ? [DEFAULT_QUEUE, ...named] : named;
}

/**
 * The default queue always exists, so it counts as in use only if it has threads or jobs.
 * @param {Queues} queues
 */
export const queuesInUse = (queues) => queueNames(queues).filter((name) =>
  name !== DEFAULT_QUEUE || queues[name].threads > 0 || STATUSES.some((status) => queues[name][status] > 0));

/**
 * Returns the queue to offer before the user has chosen one.
 * @param {Queues} queues
 */
export const firstQueue = (queues) => queuesInUse(queues)[0] ?? DEFAULT_QUEUE;

/** @param {Queues} queues */
export const queueOptions = (queues) => queueNames(queues).map((name) => el('option', { value: name }, name));

/** @param {import('./api.js').JobStats} stats */
export const batchSizes = ({ batches }) =>
  batches && `${compact(batches.jobs / batches.calls)} jobs on average, of ${count(batches.limit)}; the last had ${count(batches.last)}`;

/**
 * Says why a queued job may wait for long, if that is known.
 * @type {(queue: string, queues: Queues) => string | null}
 */
export function reasonToWait(queue, queues) {
  const stats = Object.hasOwn(queues, queue) ? queues[queue] : null;
  if (stats?.paused) return 'Its queue is paused.';
  if (stats && stats.threads + stats.running > 0) return null;
  return `This instance has no processor for the queue ${queue}, and none of its jobs is running. It waits for an instance that has one.`;
}

/** @type {(queues: Queues | null, figure: Status | 'processed') => number} */
export const total = (queues, figure) => Object.values(queues ?? {}).reduce((sum, stats) => sum + stats[figure], 0);
