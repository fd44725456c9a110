// These steps are shared by the test files. Importing them starts one browser for the file.

import { after, before, test } from 'node:test';
import { launchBrowser, withDashboard } from './harness.js';

export const MARKUP = '<img src=x onerror=alert(1)><b>bold</b>';
export const LATER = { delay: 3600 };

let browser;
before(async () => {
  browser = await launchBrowser();
});
after(() => browser?.close());

export const scenario = (name, options, body) => test(name, (t) => withDashboard(t, browser, options, body));
export const see = (scope, text) => scope.getByText(text).first().waitFor();
export const press = (scope, name) => scope.getByRole('button', { name, exact: true }).click();
export const region = (page, name) => page.getByRole('region', { name, exact: true });
export const details = (page) => page.getByRole('complementary', { name: 'Job details' });
export const status = (page, text) => page.getByRole('status').filter({ hasText: new RegExp(`^${text}$`) }).waitFor();

/** Waits until the list shows exactly these jobs, in this order. */
export const listed = (page, ids) => page.waitForFunction(
  (expected) => [...document.querySelectorAll('tbody a')].map((link) => link.title).join() === expected, ids.join());

export async function enter(page, label, text) {
  const input = page.getByLabel(label, { exact: true });
  await input.fill(text);
  await input.press('Enter');
}
