// The HTTP API and its types. Every path is relative, so the dashboard works under any prefix.

/**
 * @typedef {number | bigint} U64
 * @typedef {'queued' | 'running' | 'succeeded' | 'failed' | 'cancelled'} Status
 * @typedef {{ emitted: number, unchanged: number, conflicts: number, rejected: number,
 *   blocked: number, skipped: number, erased: number, live_actors: number }} DocumentStats
 * @typedef {Record<Status, number> & { oldest_queued_seconds: number | null, paused: boolean,
 *   threads: number, busy: number, processed: number, unavailable: string | null, unretried: number,
 *   rate: string | null }} JobStats
 * @typedef {Record<string, JobStats>} Queues
 * @typedef {{ topic: string, partition: number, committed: number | null, end: number | null,
 *   lag: number | null }} Partition
 * @typedef {{ phase: 'joining' | 'restoring' | 'running' | 'stalled', restore_remaining: number,
 *   lag: number, nulls: number, forwarded: number, partitions: Partition[] }} KafkaStats
 * @typedef {{ used_bytes: number, free_bytes: number }} DiskStats
 * @typedef {{ version: string, uptime_seconds: number, ready: boolean, reason: string | null,
 *   documents: DocumentStats | null, jobs: JobStats | null, kafka: KafkaStats | null,
 *   disk: DiskStats | null, queues: Queues | null, unsent_results: number | null }} Stats
 * @typedef {{ time: number, source: string, url: string | null, reason: string }} Reject
 * @typedef {{ Url: string, PubDate: U64, FetchTime: U64, FirstFetchTime: U64, Meta?: Record<string, string>,
 *   Deleted?: boolean, Generation?: U64, Blocked?: boolean }} Listed
 * @typedef {Listed & { Text: string }} Doc
 * @typedef {'purge' | 'unblock' | 'reprocess'} Operation
 * @typedef {{ urls: string[] } | { prefix: string }} Pages
 * @typedef {{ id: string, status: Status, error: string | null, attempts: number, priority: number,
 *   created_at: number, run_at: U64 | null, started_at: number | null, finished_at: number | null,
 *   timeout_ms: number | null, key: string | null, version: U64 | null, successor: string | null,
 *   idempotency_key: string | null, labels: Record<string, string>, purged: boolean, queue: string,
 *   retry_of: string | null, retried_as: string | null, traceparent: string | null }} Job
 * @typedef {'retry' | 'cancel' | 'delete'} BulkAction
 * @typedef {{ queue: string, status: Status, where: string[] }} JobSelection
 * @typedef {{ matched: number, done: number }} Tally
 * @typedef {{ bytes: Uint8Array, truncated: boolean }} Preview
 */

const TOKEN_KEY = 'docfold.token';
const TIMEOUT_MS = 15_000;
const DOWNLOAD_TIMEOUT_MS = 600_000;
const STEP_PAGES = 1000;
const STEP_JOBS = 500;

/** Fires `unauthorized` when the server wants a token, and `refused` when it turned one down. */
export const auth = new EventTarget();

export class ApiError extends Error {
  /**
   * @param {number} status 0 when there was no answer
   * @param {string} message
   */
  constructor(status, message) {
    super(message);
    this.status = status;
  }
}

/** @param {string} token */
export const setToken = (token) => sessionStorage.setItem(TOKEN_KEY, token);

export const hasToken = () => sessionStorage.getItem(TOKEN_KEY) !== null;

export const forgetToken = () => sessionStorage.removeItem(TOKEN_KEY);

/**
 * @param {unknown} error
 * @param {number} status
 */
export const hasStatus = (error, status) => error instanceof ApiError && error.status === status;

/**
 * Words the failure of an action, with what the user can do next.
 * @param {unknown} error
 */
export function advice(error) {
  if (!(error instanceof ApiError)) return String(error);
  if (error.status === 403 && error.message === 'this token may only read') {
    return 'This token may only read. To make changes, sign out and use another.';
  }
  const mayPass = [0, 429, 502, 503, 504].includes(error.status);
  return mayPass ? `${error.message.replace(/\.$/, '')}. It is safe to try again.` : error.message;
}

/**
 * Times and versions are u64, which a double would round.
 * @param {string} _key
 * @param {unknown} value
 * @param {{ source?: string }} [context]
 */
function exactIntegers(_key, value, context) {
  const source = context?.source ?? '';
  return typeof value === 'number' && !Number.isSafeInteger(value) && /^\d+$/.test(source) ? BigInt(source) : value;
}

/** @returns {never} */
function noAnswer() {
  throw new ApiError(0, 'The server does not answer.');
}

/** @param {Response} response */
const parse = async (response) => JSON.parse(await response.text().catch(noAnswer), exactIntegers);

/**
 * @param {string} path
 * @param {string} [method]
 * @param {string} [body]
 * @param {{ headers?: Record<string, string>, timeout?: number }} [options]
 */
async function request(path, method = 'GET', body = undefined, { headers = {}, timeout = TIMEOUT_MS } = {}) {
  const token = sessionStorage.getItem(TOKEN_KEY);
  const response = await fetch(path, {
    method,
    body,
    headers: token ? { ...headers, Authorization: `Bearer ${token}` } : headers,
    cache: 'no-store',
    redirect: 'manual',
    signal: AbortSignal.timeout(timeout),
  }).catch(noAnswer);
  if (response.ok) return response;
  if (response.type === 'opaqueredirect') throw new ApiError(307, 'The server redirected the request.');
  // A late answer about an earlier token says nothing about the current one.
  if (response.status === 401 && token === sessionStorage.getItem(TOKEN_KEY)) {
    auth.dispatchEvent(new Event(token ? 'refused' : 'unauthorized'));
  }
  const problem = await response.json().catch(() => null);
  throw new ApiError(response.status, problem?.detail ?? problem?.title ?? `The server answered ${response.status}.`);
}

/**
 * @param {string} path
 * @param {string} [method]
 * @param {string} [body]
 */
const json = async (path, method, body) => parse(await request(path, method, body));

/** @param {string} id */
const jobPath = (id) => `v1/jobs/${encodeURIComponent(id)}`;

/** @returns {Promise<Stats>} */
export const stats = () => json('v1/stats');

/** @returns {Promise<{ rejects: Reject[] }>} */
export const rejects = () => json('v1/rejects');

/**
 * `owner` is the address of the instance that the document came from, if that is another one.
 * @type {(url: string) => Promise<{ doc: Doc, owner: string | null }>}
 */
export async function documentAt(url) {
  const response = await request(`v1/documents?${new URLSearchParams({ url, relay: 'true' })}`);
  return { doc: await parse(response), owner: response.headers.get('Docfold-Owner') };
}

/** @type {(query: Record<string, string>) => Promise<{ documents: Listed[], next: string | null }>} */
export const documents = (query) => json(`v1/documents/list?${new URLSearchParams(query)}`);

/**
 * Carries out an operation in steps, and returns how many pages it has matched.
 * @param {Operation} operation
 * @param {Pages & { dry_run?: boolean, queue?: string }} pages only a reprocessing takes a queue
 * @param {(matched: number) => boolean} progress hears of each step, and says whether to go on
 */
export async function operate(operation, { queue, ...pages }, progress) {
  const query = queue ? `?${new URLSearchParams({ queue })}` : '';
  let matched = 0;
  let cursor = null;
  do {
    const step = await json(`v1/documents/${operation}${query}`, 'POST', JSON.stringify({ ...pages, cursor, limit: STEP_PAGES }));
    matched += step.matched;
    cursor = step.next;
  } while (cursor !== null && progress(matched));
  return matched;
}

/**
 * Retries, cancels or deletes the selected jobs in steps, and returns the sums over the steps.
 * @param {BulkAction} action
 * @param {JobSelection & { dry_run?: boolean }} selection
 * @param {(tally: Tally) => boolean} progress hears of each step, and says whether to go on
 */
export async function sweep(action, { queue, status, where, dry_run = false }, progress) {
  const query = new URLSearchParams({ queue, status, dry_run: String(dry_run), limit: String(STEP_JOBS) });
  for (const criterion of where) query.append('where', criterion);
  const tally = { matched: 0, done: 0 };
  for (;;) {
    const step = await json(`v1/jobs/${action}?${query}`, 'POST');
    tally.matched += step.matched;
    tally.done += step.done;
    if (!step.next || !progress(tally)) return tally;
    query.set('cursor', step.next);
  }
}

/** @type {(url: string, queue: string) => Promise<Job>} */
export const latestJob = (url, queue) => json(`v1/documents/job?${new URLSearchParams({ url, queue })}`);

/** @type {(queue: string, payload: string, idempotencyKey: string) => Promise<{ id: string }>} */
export async function submit(queue, payload, idempotencyKey) {
  const headers = { 'Idempotency-Key': idempotencyKey };
  return parse(await request(`v1/jobs?${new URLSearchParams({ queue })}`, 'POST', payload, { headers }));
}

/** @type {(query: URLSearchParams) => Promise<{ jobs: Job[], next: string | null }>} */
export const jobs = (query) => json(`v1/jobs?${query}`);

/** @type {(id: string) => Promise<Job>} */
export const job = (id) => json(jobPath(id));

/** @type {(id: string) => Promise<Job>} */
export const cancel = (id) => json(`${jobPath(id)}/cancel`, 'POST');

/**
 * A job that has been retried already answers with that retry, so this is safe to repeat.
 * @type {(id: string) => Promise<{ id: string }>}
 */
export const retry = (id) => json(`${jobPath(id)}/retry?once=true`, 'POST');

/** @type {(queue: string, paused: boolean) => Promise<{ paused: boolean }>} */
export const setPaused = (queue, paused) =>
  json(`v1/scheduler/${paused ? 'pause' : 'resume'}?${new URLSearchParams({ queue })}`, 'POST');

/**
 * Reads only the start, since the whole may be many megabytes.
 * @param {string} id
 * @param {'payload' | 'result'} part
 * @param {number} limit in bytes
 * @returns {Promise<Preview>}
 */
export async function preview(id, part, limit) {
  const reader = (await request(`${jobPath(id)}/${part}`)).body?.getReader();
  const bytes = new Uint8Array(limit);
  let seen = 0;
  while (reader && seen <= limit) {
    const { value } = await reader.read().catch(noAnswer);
    if (!value) return { bytes: bytes.subarray(0, seen), truncated: false };
    bytes.set(value.subarray(0, limit - seen), seen);
    seen += value.length;
  }
  await reader?.cancel();
  return { bytes: bytes.subarray(0, seen), truncated: seen > limit };
}

/** @type {(id: string, part: 'payload' | 'result') => Promise<Blob>} */
export async function contents(id, part) {
  const response = await request(`${jobPath(id)}/${part}`, 'GET', undefined, { timeout: DOWNLOAD_TIMEOUT_MS });
  return response.blob().catch(noAnswer);
}
