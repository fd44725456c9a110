// The box that opens a job by its id or adds criteria, and the chips that remove criteria.

import * as api from './api.js';
import { complain, el, fill, message } from './dom.js';
import { parseCriteria, pastedId } from './filter.js';

/** A criterion on the queue would make the list and the bulk actions disagree with the chooser. */
export const QUEUE_CRITERION = /^\s*queue\s*[=!<>]/;

const ID_LENGTH = 36;
/** The server finds a job only by its whole id, so a part of one is looked for among this many. */
const NEWEST_JOBS = 1000;

/** @type {(given: string, queue: string) => Promise<api.Job>} */
export async function jobWithId(given, queue) {
  if (given.length === ID_LENGTH) {
    return api.job(given).catch((error) => {
      throw api.hasStatus(error, 404) ? new Error(`No job has the id ${given} here. It may have expired, or be on another instance.`) : error;
    });
  }
  const { jobs } = await api.jobs(new URLSearchParams({ queue, limit: String(NEWEST_JOBS) }));
  const found = jobs.filter(({ id }) => id.startsWith(given) || id.endsWith(given));
  if (found.length === 1) return found[0];
  throw new Error(found.length > 1
    ? `${found.length} jobs have an id that starts or ends with ${given}. Give more of it.`
    : `No job has the id ${given} among the newest ${NEWEST_JOBS} of this queue. Give the whole id.`);
}

/**
 * @param {import('./jobs.js').Link} link
 * @param {(id: string) => Promise<void>} openJob
 * @param {HTMLElement} refusal shows why a text was not taken
 */
export function jobSearch(link, openJob, refusal) {
  /** @type {string[]} */
  let criteria = [];
  const chips = el('div', { class: 'chips' });
  const box = el('input', {
    type: 'text', class: 'grow', 'aria-label': 'Filter', autocomplete: 'off', spellcheck: 'false',
    placeholder: 'A job id, or label.site = news and priority > 0',
    title: 'Keys: status, priority, attempts, created_at, finished_at, key, error.contains, label.NAME. Operators: = != < <= > >=',
  });

  /** @param {string[]} added */
  async function addCriteria(added) {
    if (added.some((where) => QUEUE_CRITERION.test(where))) throw new Error('A filter cannot name a queue. Choose the queue above the list.');
    // The server knows the keys and the operators, so it is asked before the address changes.
    await api.jobs(new URLSearchParams([...added.map((where) => ['where', where]), ['limit', '1']]));
    location.assign(link({ where: [...new Set([...criteria, ...added])], cursor: [] }));
  }

  /** @param {Event} event */
  async function search(event) {
    event.preventDefault();
    const text = box.value.trim();
    if (!text) return;
    try {
      const id = pastedId(text);
      if (id) await openJob(id);
      else await addCriteria(parseCriteria(text));
      box.value = '';
      fill(refusal);
    } catch (error) {
      // The text stays in the box to be corrected.
      complain(refusal, message(error), api.mayPass(error));
    }
  }

  return {
    form: el('form', { class: 'bar', role: 'search', submit: search }, box, el('button', {}, 'Add filter')),
    chips,
    /** @param {string[]} current */
    show(current) {
      criteria = current;
      fill(chips, ...criteria.map((where) => {
        const href = link({ where: criteria.filter((other) => other !== where), cursor: [] });
        return el('a', { class: 'chip accent', href, title: 'Remove this filter' }, `${where} ×`);
      }));
    },
  };
}
