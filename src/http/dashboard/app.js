// The shell: routing, polling, the status pill, the theme and the token prompt.

import * as api from './api.js';
import { Timeline } from './charts.js';
import { documentsView } from './documents.js';
import { duration, fill, message } from './dom.js';
import { jobsView } from './jobs.js';
import { overviewView } from './overview.js';
import { hasNamedQueues } from './queues.js';

/**
 * @typedef {object} View
 * @property {string} title
 * @property {HTMLElement} element
 * @property {(params: URLSearchParams) => void} [open] called when the address changes
 * @property {(stats: api.Stats) => Promise<void>} refresh called after each poll while the view is shown
 * @property {() => void} [missed] called instead of `refresh` after a poll that failed
 */

const POLL_MS = 1000;
const THEME_KEY = 'docfold.theme';

/** @param {string} id */
const byId = (id) => /** @type {HTMLElement} */ (document.getElementById(id));

const signIn = /** @type {HTMLDialogElement} */ (byId('sign-in'));
const timeline = new Timeline();
/** @type {Record<string, View>} */
const views = { overview: overviewView(timeline), jobs: jobsView(poll), documents: documentsView() };
let view = views.overview;
let polls = 0;
let refreshing = false;
let wasReady = true;

/** @type {(label: string, tone: string, trouble?: string | null) => void} */
function showStatus(label, tone, trouble = null) {
  byId('status').className = `pill ${tone}`;
  fill(byId('status'), label);
  fill(byId('trouble'), trouble);
}

/** @type {(names: string[], state: string) => string} */
const queuesAre = (names, state) => (names.length === 1 ? `Queue ${names[0]} ${state}` : `${names.length} queues ${state}`);

/** @param {api.Stats} stats */
function showStats(stats) {
  const queues = stats.queues ?? {};
  const named = hasNamedQueues(queues);
  const paused = Object.keys(queues).filter((name) => queues[name].paused);
  const unavailable = Object.keys(queues).filter((name) => queues[name].unavailable && !queues[name].paused);
  const stuck = Object.keys(queues).filter((name) => queues[name].stuck.length > 0);
  if (!stats.ready) showStatus('Not ready', 'failed', stats.reason);
  else if (stuck.length > 0) showStatus(named ? queuesAre(stuck, 'stuck') : 'Workers stuck', 'failed');
  else if (unavailable.length > 0) showStatus(named ? queuesAre(unavailable, 'unavailable') : 'Processor unavailable', 'paused');
  else if (paused.length > 0) showStatus(named ? queuesAre(paused, 'paused') : 'Paused', 'paused');
  else showStatus('Ready', 'succeeded');
  document.body.classList.toggle('read-only', stats.read_only);
  byId('access').hidden = !stats.read_only;
  if (stats.ready && !wasReady) {
    for (const stale of document.querySelectorAll('[data-passing]')) fill(stale);
  }
  wasReady = stats.ready;
  fill(byId('about'), `v${stats.version} · up ${duration(stats.uptime_seconds)}`);
}

/** @type {(stats: api.Stats) => Promise<void>} */
async function refreshView(stats) {
  // A slow list must neither pile up requests nor hold back the status.
  if (refreshing) return;
  refreshing = true;
  try {
    await view.refresh(stats);
  } finally {
    refreshing = false;
  }
}

async function poll() {
  const turn = ++polls;
  try {
    const stats = await api.stats();
    if (turn !== polls) return;
    timeline.record(stats);
    showStats(stats);
    refreshView(stats);
  } catch (error) {
    if (turn !== polls) return;
    wasReady = false;
    timeline.interrupt();
    view.missed?.();
    if (api.hasStatus(error, 401)) showStatus('Locked', 'paused');
    else if (api.hasStatus(error, 403)) showStatus('Locked', 'paused', message(error));
    else showStatus('Offline', 'failed', `${message(error)} What is shown may be out of date.`);
  }
}

async function keepPolling() {
  if (!document.hidden && !signIn.open) await poll();
  setTimeout(keepPolling, POLL_MS);
}

/** Asks as Escape does, so a dialog whose action is running stays. */
function closeDialogs() {
  for (const dialog of document.querySelectorAll('dialog')) {
    if (dialog !== signIn && dialog.dispatchEvent(new Event('cancel', { cancelable: true }))) dialog.close();
  }
}

function navigate() {
  closeDialogs();
  const [, wanted, query] = /^#\/(\w+)(?:\?(.*))?$/.exec(location.hash) ?? [];
  const name = wanted && Object.hasOwn(views, wanted) ? wanted : 'overview';
  view = views[name];
  document.title = `${view.title} · docfold`;
  for (const link of document.querySelectorAll('.top nav a')) {
    link.ariaCurrent = link.getAttribute('href') === `#/${name}` ? 'page' : null;
  }
  if (!view.element.isConnected) {
    byId('view').replaceChildren(view.element);
    refreshing = false;
    poll();
  }
  view.open?.(new URLSearchParams(query));
}

function setUpTheme() {
  const system = matchMedia('(prefers-color-scheme: dark)');
  const preferred = () => (system.matches ? 'dark' : 'light');
  const current = () => localStorage.getItem(THEME_KEY) ?? preferred();
  function apply() {
    document.documentElement.dataset.theme = current();
    byId('theme').ariaPressed = String(current() === 'dark');
  }
  byId('theme').addEventListener('click', () => {
    const next = current() === 'dark' ? 'light' : 'dark';
    // Switching back to the system's theme resumes following it.
    if (next === preferred()) localStorage.removeItem(THEME_KEY);
    else localStorage.setItem(THEME_KEY, next);
    apply();
  });
  system.addEventListener('change', apply);
  apply();
}

function setUpSignIn() {
  const token = /** @type {HTMLInputElement} */ (byId('token'));
  /** @param {string | null} complaint */
  function ask(complaint) {
    fill(byId('refused'), complaint);
    if (!signIn.open) signIn.showModal();
  }
  api.auth.addEventListener('unauthorized', () => ask(null));
  api.auth.addEventListener('refused', () => ask('The server refused that token.'));
  signIn.addEventListener('submit', (event) => {
    event.preventDefault();
    api.setToken(token.value.trim());
    token.value = '';
    byId('sign-out').hidden = false;
    signIn.close();
    navigate();
    poll();
  });
}

function setUpSignOut() {
  byId('sign-out').hidden = !api.hasToken();
  byId('sign-out').addEventListener('click', () => {
    api.forgetToken();
    // Reloading drops everything that the views have read with the token.
    location.reload();
  });
}

setUpTheme();
setUpSignIn();
setUpSignOut();
addEventListener('hashchange', navigate);
navigate();
setTimeout(keepPolling, POLL_MS);
