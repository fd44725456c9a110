// These buttons retry, cancel or delete all the jobs that the Jobs view selects, after a confirmation.

import * as api from './api.js';
import { confirmAction } from './confirm.js';
import { actionButton, count, el, facts, plural } from './dom.js';

const WORDS = {
  retry: { verb: 'Retry', done: 'retried', effect: 'A new job is queued for each. Jobs that have been retried, superseded or purged are left out.' },
  cancel: { verb: 'Cancel', done: 'cancelled', effect: 'A cancelled job can be retried later.' },
  delete: { verb: 'Delete', done: 'deleted', effect: 'Their payloads and results are removed too. This cannot be undone.' },
};

/** @param {number} jobs */
const jobCount = (jobs) => plural(jobs, 'job');

/**
 * Notes the ids of the jobs, so that the action touches none that has come to match since.
 * @type {(action: api.BulkAction, selection: api.JobSelection, goOn: (matched: number) => boolean) => Promise<import('./confirm.js').Plan>}
 */
async function plan(action, selection, goOn) {
  /** @type {string[]} */
  const left = [];
  let cursor = '';
  do {
    const { ids, next } = await api.findJobs(action, selection, cursor);
    left.push(...ids);
    cursor = next ?? '';
  } while (cursor && goOn(left.length));

  const matched = left.length;
  let changed = 0;
  async function step() {
    const { done, ids: noRoom } = await api.actOnJobs(action, selection, left.slice(0, api.STEP_JOBS));
    left.splice(0, api.STEP_JOBS, ...noRoom);
    changed += done;
    const passed = matched - left.length;
    const report = `Matched ${jobCount(passed)} and ${WORDS[action].done} ${count(changed)}`;
    return { passed, report, isDone: left.length === 0, waitsFor: noRoom.length > 0 ? 'the backlog or the disk is full.' : undefined };
  }
  return { matched, step };
}

/** @type {(action: api.BulkAction, selection: api.JobSelection, changed: () => void) => void} */
function ask(action, selection, changed) {
  const { verb, effect } = WORDS[action];
  const criteria = selection.where.map((where) => el('code', { class: 'part' }, where));
  confirmAction({
    title: `${verb} jobs`,
    verb,
    dangerous: action !== 'retry',
    description: [
      facts({ Queue: selection.queue, Status: selection.status, Filter: criteria.length > 0 && el('div', {}, ...criteria) }),
      el('p', { class: 'muted' }, effect),
    ],
    amount: jobCount,
    none: 'no job',
    // Next to "Cancel 3 jobs", a button named "Cancel" would be ambiguous.
    leave: 'Close',
    count: (goOn) => plan(action, selection, goOn),
  }, changed);
}

/**
 * Returns a button for each action that the selection's status allows.
 * @param {api.JobSelection} selection
 * @param {() => void} changed
 */
function bulkButtons(selection, changed) {
  const unfinished = selection.status === 'queued' || selection.status === 'running';
  /** @type {api.BulkAction[]} */
  const actions = unfinished ? ['cancel'] : ['retry', 'delete'];
  const extent = selection.where.length > 0 ? 'matching' : selection.status;
  return actions.map((action) =>
    actionButton(`${WORDS[action].verb} all ${extent}`, action !== 'retry', () => ask(action, selection, changed)));
}

/** @param {() => void} changed */
export function bulkBar(changed) {
  const element = el('div', { class: 'bar actions', role: 'group', 'aria-label': 'Bulk actions' });
  let shown = '';
  /** @param {api.JobSelection | null} selection */
  function show(selection) {
    // Buttons for different selections look alike, so `fill` would keep the old ones with their listeners.
    const wanted = JSON.stringify(selection);
    if (wanted === shown) return;
    shown = wanted;
    element.replaceChildren(...(selection ? bulkButtons(selection, changed) : []));
  }
  return { element, show };
}
