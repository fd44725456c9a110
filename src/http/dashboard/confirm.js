// This dialog counts what an action applies to, asks, and then carries the action out in steps.

import { advice, hasStatus } from './api.js';
import { el, fill, message, newestOnly, notice, openDialog } from './dom.js';

/**
 * @typedef {object} Progress
 * @property {number} passed how many of the counted things it has dealt with
 * @property {string} report what it has done in all its steps
 * @property {boolean} isDone
 * @property {string} [waitsFor] why the next step should wait
 */

/**
 * @typedef {object} Plan
 * @property {number} matched
 * @property {() => Promise<Progress>} step After a failure, the next call repeats only that step.
 * @property {string} [refusal] why it may not be carried out
 * @property {boolean} [actsOnNone] whether it is of use even if it has matched nothing
 */

/**
 * @typedef {object} Action
 * @property {string} title
 * @property {string} verb
 * @property {boolean} dangerous
 * @property {HTMLElement[]} description A change to a control in it starts the count again.
 * @property {(matched: number) => string} amount It words a count, such as "2 pages".
 * @property {string} none It words a count of zero.
 * @property {string} [leave] It names the button that declines.
 * @property {(goOn: (matched: number) => boolean) => Promise<Plan>} count It must change nothing.
 */

const RETRY_MS = 1000;
const SLOW_STEP_MS = 5000;

/**
 * @param {Action} action
 * @param {() => void} changed called when the dialog closes, if anything may have changed
 */
export function confirmAction(action, changed) {
  const description = el('fieldset', { class: 'stack', change: countMatches }, ...action.description);
  const state = el('p', { 'aria-live': 'polite' });
  const waiting = el('p', { class: 'muted', 'aria-live': 'polite' });
  const bar = el('progress', { hidden: true, value: '0', 'aria-label': 'Progress' });
  const problem = notice();
  const leave = el('button', { type: 'button', autofocus: true, click: stopOrClose }, action.leave ?? 'Cancel');
  const go = el('button', { type: 'button', class: action.dangerous ? 'danger' : 'primary', click: proceed });
  const dialog = openDialog(action.title,
    el('div', { class: 'stack' }, el('h2', {}, action.title), description, state, bar, waiting, problem,
      el('div', { class: 'bar actions' }, leave, go)));
  const newest = newestOnly();
  /** @type {Plan | null} */
  let plan = null;
  let report = 'Nothing is done yet';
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
  function proceed() {
    if (plan) carryOut(plan);
    else countMatches();
  }

  /** @param {string} label */
  function offer(label) {
    fill(go, label);
    go.disabled = false;
  }

  /** @returns {void} */
  function countMatches() {
    const turn = ++counts;
    plan = null;
    go.disabled = true;
    fill(go, action.verb);
    fill(state, 'Counting…');
    fill(problem);
    const counting = action.count((matched) => {
      if (turn !== counts) return false;
      fill(state, `Found ${action.amount(matched)} so far…`);
      return dialog.open;
    });
    newest(counting, (counted) => {
      const { matched, refusal = null, actsOnNone = false } = plan = counted;
      fill(state, `This applies to ${matched ? action.amount(matched) : action.none}.`);
      fill(go, matched || !actsOnNone ? `${action.verb} ${action.amount(matched)}` : action.verb);
      fill(problem, refusal);
      bar.max = Math.max(1, matched);
      go.disabled = refusal !== null || (matched === 0 && !actsOnNone);
    }, (error) => {
      fill(state);
      fill(problem, advice(error));
      offer('Try again');
    });
  }

  /**
   * A full backlog or disk is no failure. It is waited for.
   * @type {(counted: Plan) => Promise<Progress>}
   */
  async function nextStep(counted) {
    const slow = setTimeout(() => fill(waiting, waiting.textContent || 'The server is still working on it.'), SLOW_STEP_MS);
    try {
      return await counted.step();
    } catch (error) {
      if (!hasStatus(error, 429)) throw error;
      return { passed: bar.value, report, isDone: false, waitsFor: message(error) };
    } finally {
      clearTimeout(slow);
    }
  }

  /**
   * Says whether it has come to the end.
   * @param {Plan} counted
   */
  async function takeSteps(counted) {
    while (!stopping) {
      const progress = await nextStep(counted);
      report = progress.report;
      bar.value = progress.passed;
      if (progress.isDone) return true;
      fill(state, `${report} so far…`);
      fill(waiting, progress.waitsFor ? `Waiting: ${progress.waitsFor}` : null);
      if (progress.waitsFor) await new Promise((resolve) => setTimeout(resolve, RETRY_MS));
    }
    return false;
  }

  /**
   * While the action runs, only Stop ends it, so that nobody takes half of it for the whole.
   * @param {AbortSignal} signal
   */
  function holdOpen(signal) {
    dialog.addEventListener('cancel', (event) => event.preventDefault(), { signal });
    addEventListener('keydown', (event) => event.key === 'Escape' && event.preventDefault(), { signal });
    addEventListener('beforeunload', (event) => event.preventDefault(), { signal });
  }

  /** @param {Plan} counted */
  async function carryOut(counted) {
    const held = new AbortController();
    holdOpen(held.signal);
    begun = running = go.disabled = description.disabled = true;
    stopping = bar.hidden = false;
    fill(problem);
    fill(leave, 'Stop');
    leave.focus();
    try {
      if (await takeSteps(counted)) {
        fill(state, `${report}.`);
        go.remove();
      } else {
        fill(state, `Stopped. ${report}. The rest is not done.`);
        offer('Continue');
      }
    } catch (error) {
      fill(state, `${report}. The rest is not done.`);
      fill(problem, advice(error));
      offer('Try again');
    }
    held.abort();
    running = false;
    bar.hidden = true;
    fill(waiting);
    fill(leave, 'Close');
    // A browser closes a dialog that is asked often enough, as by a phone's Back.
    if (!dialog.open) document.body.appendChild(dialog).showModal();
  }

  dialog.addEventListener('close', () => {
    if (begun) changed();
  });
  countMatches();
}
