// These controls cancel and retry one job. Each keeps its own place, so a late click cannot hit the other.

import * as api from './api.js';
import { complain, el, fill, notice, openDialog } from './dom.js';
import { isFinished } from './queues.js';

/**
 * Asks whether to run a job again that did not fail. The focus starts on the button that declines.
 * @param {api.Job} job
 * @param {() => void} confirmed
 */
function confirmRetry(job, confirmed) {
  const title = 'Run this job again?';
  /** @param {Event} event */
  function accept(event) {
    if (isRepeatedClick(event)) return;
    dialog.close();
    confirmed();
  }
  const dialog = openDialog(title, el('div', { class: 'stack' }, el('h2', {}, title),
    el('p', {}, job.status === 'succeeded' ? 'It has succeeded.' : 'It was cancelled.', ' A retry queues a new job with the same payload.'),
    el('div', { class: 'bar' },
      el('button', { type: 'button', autofocus: true, click: () => dialog.close() }, 'Close'),
      el('button', { type: 'button', class: 'primary', click: accept }, 'Run again'))));
}

/**
 * The second half of a double click lands on whatever the first half has opened.
 * @param {Event} event
 */
const isRepeatedClick = (event) => event instanceof MouseEvent && event.detail > 1;

/** @param {(id: string) => Promise<void>} done is given the job to show after an action */
export function jobActions(done) {
  const cancel = el('button', { type: 'button', class: 'danger', click: askToCancel });
  const retry = el('button', { type: 'button', click: askToRetry });
  const buttons = el('div', { class: 'bar halves', hidden: true, 'data-acts': true }, cancel, retry);
  const refusal = notice();
  /** @type {api.Job | null} */
  let job = null;
  /** @type {'cancel' | 'retry' | null} */
  let pending = null;

  function draw() {
    buttons.hidden = !job || job.purged;
    if (!job) return;
    // The `disabled` attribute would take the focus away from a keyboard user.
    cancel.ariaDisabled = String(pending !== null || isFinished(job));
    retry.ariaDisabled = String(pending !== null || !isFinished(job));
    cancel.ariaBusy = String(pending === 'cancel');
    retry.ariaBusy = String(pending === 'retry');
    retry.className = job.status === 'failed' ? 'primary' : '';
    fill(cancel, pending === 'cancel' ? 'Cancelling…' : 'Cancel job');
    fill(retry, pending === 'retry' ? 'Retrying…' : 'Retry');
  }

  /** @type {(action: 'cancel' | 'retry', id: string) => Promise<void>} */
  async function request(action, id) {
    pending = action;
    fill(refusal);
    draw();
    try {
      const answer = await api[action](id);
      await done(answer.id);
    } catch (error) {
      complain(refusal, api.advice(error), api.mayPass(error));
    }
    pending = null;
    draw();
  }

  /** @returns {void} */
  function askToCancel() {
    if (job && !pending && !isFinished(job)) request('cancel', job.id);
  }

  /** @param {Event} event */
  function askToRetry(event) {
    if (!job || pending || !isFinished(job) || isRepeatedClick(event)) return;
    const { id } = job;
    // For a job that has been retried, the server only names that retry, so there is nothing to confirm.
    if (job.status === 'failed' || job.retried_as) request('retry', id);
    else confirmRetry(job, () => request('retry', id));
  }

  return {
    parts: [buttons, refusal],
    /** @param {api.Job | null} latest */
    show(latest) {
      job = latest;
      draw();
    },
  };
}
