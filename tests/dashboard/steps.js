// These steps are shared by the test files. Importing them starts one browser for the file.

import assert from 'node:assert/strict';
import { after, before, test } from 'node:test';
import { launchBrowser, startDaemon, withPage } from './harness.js';

export const MARKUP = '<img src=x onerror=alert(1)><b>bold</b>';
export const LATER = { delay: 3600 };

let browser;
before(async () => {
  browser = await launchBrowser();
});
after(() => browser?.close());

/** Runs `body` on a fresh page of a daemon that is already running. */
export const onPage = (daemon, refusals, body) => withPage(browser, daemon, refusals, body);

/**
 * Defines a test on a fresh daemon and page. `refusals` lists the error statuses that it provokes, `jobs` says
 * whether the default queue has a processor, and `queues` gives the settings of each named queue.
 */
export const scenario = (name, { refusals = [], ...options }, body) =>
  test(name, async (t) => onPage(await startDaemon(t, options), refusals, body));

export const see = (scope, text) => scope.getByText(text).first().waitFor();
export const press = (scope, name) => scope.getByRole('button', { name, exact: true }).click();
export const region = (page, name) => page.getByRole('region', { name, exact: true });
export const details = (page) => page.getByRole('complementary', { name: 'Job details' });
export const dialog = (page) => page.getByRole('dialog');
export const button = (page, name) => page.getByRole('button', { name, exact: true });
export const tab = (page, name, total) => page.getByRole('link', { name: new RegExp(`^${name}\\s*${total}$`, 'i') });
export const fact = (scope, name, value) => scope.locator(`dt:text-is("${name}") + dd`).filter({ hasText: new RegExp(`^${value}$`) });
export const status = (page, text) => page.getByRole('status').filter({ hasText: new RegExp(`^${text}$`) }).waitFor();

/** Waits until the list shows exactly these jobs, in this order. */
export const listed = (page, ids) => page.waitForFunction(
  (expected) => [...document.querySelectorAll('tbody a')].map((link) => link.title).join() === expected, ids.join());

/** Holds each request that `matches`, after the first `free` ones, until the test calls the returned function. */
export async function hold(page, matches, free = 0) {
  let release;
  const released = new Promise((resolve) => {
    release = resolve;
  });
  await page.route(matches, (route) => (free-- > 0 ? route.continue() : released.then(() => route.continue())));
  return release;
}

export async function enter(page, label, text) {
  const input = page.getByLabel(label, { exact: true });
  await input.fill(text);
  await input.press('Enter');
}

export async function submitMany(submit, total, options) {
  for (let sent = 0; sent < total; sent += 50) {
    await Promise.all(Array.from({ length: Math.min(50, total - sent) }, () => submit('a', options)));
  }
}

/** Stores `total` pages under `prefix`, each with FetchTime 1. */
export async function putMany(call, prefix, total, path = 'documents/import') {
  const lines = Array.from({ length: total }, (_, index) =>
    JSON.stringify({ Url: `${prefix}${10_000 + index}`, FetchTime: 1, FirstFetchTime: 1, Text: 'text' }));
  assert.equal((await call('POST', path, lines.join('\n'))).imported, total);
}
