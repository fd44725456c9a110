// These cards show how a document stands in each queue, and its latest job there.

import * as api from './api.js';
import { card, count, el, empty, facts, fill, message, newestOnly, notice, pill, route } from './dom.js';
import { jobTimes } from './job-panel.js';
import { DEFAULT_QUEUE, hasNamedQueues, queuesInUse, reasonToWait } from './queues.js';
import { standingsCard } from './standings.js';

/**
 * Links to a document in the dashboard of the instance that owns it.
 * @type {(owner: string, url: string) => HTMLElement}
 */
export function ownerLink(owner, url) {
  const href = /^https?:\/\//i.test(owner) && `${owner.replace(/\/$/, '')}/${route('documents', { url })}`;
  return el('a', { href, class: 'wrap', 'data-focus': 'owner' }, owner);
}

/** @type {(job: api.Job, hint: string | null) => import('./dom.js').Child[]} */
const jobSummary = (job, hint) => [
  el('div', { class: 'spread' },
    pill(job.status), el('a', { href: route('jobs', { queue: job.queue, job: job.id }), 'data-focus': job.id }, 'Open job')),
  job.status === 'queued' && hint && el('p', { class: 'hint' }, hint),
  facts({ Attempts: count(job.attempts), ...jobTimes(job) }),
  job.error !== null && el('pre', { class: 'error', tabindex: '0' }, job.error),
];

/**
 * @param {string} url
 * @param {string | null} owner the address of the instance that owns the Url, if that is another one
 * @param {() => void} changed
 */
export function latestJobs(url, owner, changed) {
  const element = el('div', { class: 'stack' });
  const newest = newestOnly();

  /** @type {(queue: string, title: string, queues: api.Queues) => Promise<HTMLElement>} */
  async function jobCard(queue, title, queues) {
    try {
      return card(title, ...jobSummary(await api.latestJob(url, queue), reasonToWait(queue, queues)));
    } catch (error) {
      if (api.hasStatus(error, 307)) {
        return card(title, empty('Its jobs are on another instance',
          'Each instance keeps the jobs of the Urls that it owns. ', ...(owner ? ['See ', ownerLink(owner, url), '.'] : [])));
      }
      return card(title, api.hasStatus(error, 404, 501) ? empty('No job', message(error)) : notice(error));
    }
  }

  /** @param {api.Stats} stats */
  function refresh(stats) {
    const queues = stats.queues ?? {};
    const cards = hasNamedQueues(queues)
      ? queuesInUse(queues).map((queue) => jobCard(queue, `Latest job in ${queue}`, queues))
      : [jobCard(DEFAULT_QUEUE, 'Latest job', queues)];
    return newest(Promise.all([stats.queues && standingsCard(url, changed), ...cards]), (found) => fill(element, ...found), (error) => fill(element, notice(error)));
  }

  return { element, refresh };
}
