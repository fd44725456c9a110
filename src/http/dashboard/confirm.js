// This dialog counts what an action applies to, asks, and then carries the action out in steps.

import { advice } from './api.js';
import { el, fill, newestOnly, notice, openDialog } from './dom.js';

/**
 * Each `progress` callback hears of a step, and says whether to go on.
 * @typedef {object} Action
 * @property {string} title
 * @property {string} verb
 * @property {boolean} dangerous
 * @property {HTMLElement[]} description A change to a control in it starts the count again.
 * @property {(matched: number) => string} amount It words a count, such as "2 pages".
 * @property {string} none It words a count of zero.
 * @property {string} [leave] It names the button that declines.
 * @property {(progress: (matched: number) => boolean) => Promise<number>} count It must change nothing.
 * @property {(progress: (matched: number, report: string) => boolean) => Promise<string>} run It returns its last report.
 */

/**
 * @param {Action} action
 * @param {() => void} changed called when the dialog closes, if anything may have changed
 */
export function confirmAction(action, changed) {
  const description = el('fieldset', { class: 'stack', change: countMatches }, ...action.description);
  const state = el('p', { 'aria-live': 'polite' });
  const bar = el('progress', { hidden: true, 'aria-label': 'Progress' });
  const problem = notice();
  const leave = el('button', { type: 'button', autofocus: true, click: stopOrClose }, action.leave ?? 'Cancel');
  const go = el('button', { type: 'button', class: action.dangerous ? 'danger' : 'primary', click: carryOut });
  const dialog = openDialog(action.title,
    el('div', { class: 'stack' }, el('h2', {}, action.title), description, state, bar, problem,
      el('div', { class: 'bar actions' }, leave, go)));
  const newest = newestOnly();
  let counts = 0;
  let begun = false;
  let running = false;
  let stopping = false;

  /** @returns {void} */
  function stopOrClose() {
    if (!running) {
      dialog.close();
      return;
    }
    stopping = true;
    fill(leave, 'Stopping…');
  }

  /** @returns {void} */
  function countMatches() {
    const turn = ++counts;
    go.disabled = true;
    fill(go, action.verb);
    fill(state, 'Counting…');
    fill(problem);
    const counting = action.count((matched) => {
      if (turn !== counts) return false;
      fill(state, `Found ${action.amount(matched)} so far…`);
      return dialog.open;
    });
    newest(counting, (matched) => {
      fill(state, `This applies to ${matched ? action.amount(matched) : action.none}.`);
      fill(go, `${action.verb} ${action.amount(matched)}`);
      bar.max = Math.max(1, matched);
      go.disabled = matched === 0;
    }, (error) => {
      fill(state);
      fill(problem, advice(error));
    });
  }

  async function carryOut() {
    begun = running = go.disabled = description.disabled = true;
    stopping = bar.hidden = false;
    bar.value = 0;
    fill(problem);
    fill(leave, 'Stop');
    leave.focus();
    let stopped = false;
    try {
      const report = await action.run((matched, soFar) => {
        bar.value = matched;
        fill(state, `${soFar} so far…`);
        stopped = stopping || !dialog.open;
        return !stopped;
      });
      fill(state, stopped ? `Stopped. ${report}.` : `${report}.`);
      go.remove();
    } catch (error) {
      fill(problem, advice(error));
      // Some steps may have been done, so the count on the button no longer holds.
      fill(go, 'Try again');
      go.disabled = false;
    }
    running = false;
    bar.hidden = true;
    fill(leave, 'Close');
  }

  dialog.addEventListener('close', () => {
    if (begun) changed();
  });
  countMatches();
}
