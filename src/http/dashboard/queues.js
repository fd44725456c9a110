// These functions answer the questions about queues that several views ask.

import { el } from './dom.js';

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

/** @type {(queues: Queues | null, figure: Status | 'processed') => number} */
export const total = (queues, figure) => Object.values(queues ?? {}).reduce((sum, stats) => sum + stats[figure], 0);
