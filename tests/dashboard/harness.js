// Starts the daemon and Chromium, and watches every page for errors and for requests to other origins.

import assert from 'node:assert/strict';
import { spawn } from 'node:child_process';
import { existsSync } from 'node:fs';
import { mkdtemp, rm, writeFile } from 'node:fs/promises';
import { tmpdir } from 'node:os';
import { delimiter, join } from 'node:path';
import { createInterface } from 'node:readline';
import { setTimeout as sleep } from 'node:timers/promises';
import { fileURLToPath } from 'node:url';
import { chromium } from 'playwright-core';

const BINARY = process.env.DOCFOLD ?? fileURLToPath(new URL('../../target/debug/docfold', import.meta.url));
const PATIENCE_MS = 30_000;
/** Echoes the payload: as the error if it starts with "fail", and otherwise as the result. */
const PROCESSOR = 'p=$(cat); case "$p" in fail*) printf %s "$p" >&2; exit 1;; *) printf "done: %s" "$p";; esac';

export function launchBrowser() {
  const onPath = (process.env.PATH ?? '').split(delimiter)
    .flatMap((directory) => ['chromium', 'chromium-browser'].map((name) => join(directory, name)));
  const executablePath = process.env.CHROMIUM ?? onPath.find(existsSync);
  assert.ok(executablePath, 'Chromium is not on PATH; install it or set CHROMIUM');
  return chromium.launch({
    executablePath,
    args: ['--disable-gpu', '--disable-quic', '--no-first-run', '--disable-background-networking', '--disable-component-update', '--disable-sync'],
  });
}

const tomlLines = (settings) => Object.entries(settings).map(([key, value]) => `${key} = ${JSON.stringify(value)}`);

/** Writes the table of a named queue, which has the same processor as the default one. */
const queueTable = ([name, settings]) => [
  `[queues.${name}]`,
  ...tomlLines({ command: ['sh', '-c', PROCESSOR], ...settings }),
  '',
].join('\n');

/** Starts a daemon, which `t.after` stops. `settings` are further keys of its configuration file. */
export async function startDaemon(t, { token, readToken, jobs = true, changeJobs = 'text', queues = {}, settings = {}, port = 0 }) {
  assert.ok(existsSync(BINARY), `${BINARY} does not exist; build it or set DOCFOLD`);
  const data = await mkdtemp(join(tmpdir(), 'docfold-dashboard-'));
  const env = Object.fromEntries(Object.entries(process.env).filter(([name]) => !name.startsWith('DOCFOLD')));
  if (token) env.DOCFOLD_TOKEN = token;
  const processor = jobs ? ['--extended-fields', '--threads', '2', '--change-jobs', changeJobs, '--', 'sh', '-c', PROCESSOR] : [];
  const config = join(data, 'docfold.toml');
  if (readToken) {
    settings = { ...settings, 'read-token-file': join(data, 'read-tokens') };
    await writeFile(settings['read-token-file'], readToken);
  }
  await writeFile(config, [...tomlLines(settings), ...Object.entries(queues).map(queueTable)].join('\n'));
  const args = ['serve', '--config', config, '--listen', `127.0.0.1:${port}`, '--data', join(data, 'data'), ...processor];
  const child = spawn(BINARY, args, { env, stdio: ['ignore', 'ignore', 'pipe'] });
  const closed = new Promise((resolve) => child.on('close', resolve));
  const stop = () => {
    child.kill('SIGKILL');
    return closed;
  };
  t.after(() => stop().then(() => rm(data, { recursive: true, force: true })));

  const origin = await new Promise((resolve, reject) => {
    const log = [];
    const fail = () => reject(new Error(`the daemon did not start listening:\n${log.join('\n')}`));
    setTimeout(fail, PATIENCE_MS).unref();
    child.on('error', reject).on('close', fail);
    createInterface(child.stderr).on('line', (line) => {
      log.push(line);
      const address = /listening on (http:\/\/127\.0\.0\.1:\d+)/.exec(line);
      if (address) resolve(address[1]);
    });
  });

  const headers = token ? { Authorization: `Bearer ${token}` } : {};
  async function statusOf(path) {
    const response = await fetch(`${origin}/v1/${path}`, { headers, redirect: 'manual' });
    await response.arrayBuffer();
    return response.status;
  }
  async function call(method, path, payload) {
    return (await fetch(`${origin}/v1/${path}`, { method, headers, body: payload })).json();
  }
  async function submit(payload, options = {}) {
    const answer = await call('POST', `jobs?${new URLSearchParams(options)}`, payload);
    assert.ok(answer.id, JSON.stringify(answer));
    return answer.id;
  }
  return { origin, stop, statusOf, call, submit };
}

/** Asks `check` until it returns something true, for states that no event announces. */
export async function until(what, check, patience = PATIENCE_MS) {
  const deadline = Date.now() + patience;
  for (;;) {
    const found = await check();
    if (found) return found;
    assert.ok(Date.now() < deadline, `gave up waiting until ${what}`);
    await sleep(50);
  }
}

/** Runs `body` on a fresh page of `daemon`. `refusals` lists the error statuses that it provokes. */
export async function withPage(browser, daemon, refusals, body) {
  const { origin } = daemon;
  const context = await browser.newContext({ viewport: { width: 1400, height: 900 }, colorScheme: 'light' });
  context.setDefaultTimeout(PATIENCE_MS);
  const page = await context.newPage();

  const problems = [];
  const isForeign = (exchange) => new URL(exchange.url()).origin !== origin;
  // Chromium announces the target of a redirect even if the page does not follow it. So there, only an answer counts.
  context.on('request', (request) => isForeign(request) && !request.redirectedFrom() && problems.push(`request to ${request.url()}`));
  context.on('response', (response) => isForeign(response) && problems.push(`answer from ${response.url()}`));
  page.on('pageerror', (error) => problems.push(error.stack));
  page.on('console', (entry) => {
    // Chromium logs every failed fetch as an error, and every CSP violation too.
    const provoked = entry.text().startsWith('Failed to load resource') && refusals.some((status) => entry.text().includes(status));
    if (entry.type() === 'error' && !provoked) problems.push(`${entry.text()} (${entry.location().url})`);
  });

  try {
    await body({ ...daemon, page, visit: (hash) => page.goto(`${origin}/#/${hash}`) });
    assert.deepEqual(problems, []);
  } finally {
    await context.close();
  }
}
