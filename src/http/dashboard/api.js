// The HTTP API and its types. Every path is relative, so the dashboard works under any prefix.

/**
 * @typedef {number | bigint} U64
 * @typedef {'queued' | 'running' | 'succeeded' | 'failed' | 'cancelled'} Status
 * @typedef {{ emitted: number, unchanged: number, conflicts: number, rejected: number,
 *   blocked: number, live_actors: number }} DocumentStats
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
 * @typedef {{ time: number, source: string, reason: string }} Reject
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
const PREVIEW_BYTES = 4096;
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

/**
 * @param {unknown} error
 * @param {number} status
 */
export const hasStatus = (error, status) => error instanceof ApiError && error.status === status;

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

/**
 * @param {string} path
 * @param {string} [method]
 * @param {string} [body]
 */
async function request(path, method = 'GET', body = undefined) {
  const token = sessionStorage.getItem(TOKEN_KEY);
  const response = await fetch(path, {
    method,
    body,
    headers: token ? { Authorization: `Bearer ${token}` } : {},
    cache: 'no-store',
    redirect: 'manual',
    signal: AbortSignal.timeout(TIMEOUT_MS),
  }).catch(() => {
    throw new ApiError(0, 'The server does not answer.');
  });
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
const json = async (path, method, body) => JSON.parse(await (await request(path, method, body)).text(), exactIntegers);

/** @param {string} id */
const jobPath = (id) => `v1/jobs/${encodeURIComponent(id)}`;

/** @returns {Promise<Stats>} */
export const stats = () => json('v1/stats');

/** @returns {Promise<{ rejects: Reject[] }>} */
export const rejects = () => json('v1/rejects');

/** @type {(url: string) => Promise<Doc>} */
export const documentAt = (url) => json(`v1/documents?${new URLSearchParams({ url })}`);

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

/** @type {(queue: string, payload: string) => Promise<{ id: string }>} */
export const submit = (queue, payload) => json(`v1/jobs?${new URLSearchParams({ queue })}`, 'POST', payload);

/** @type {(query: URLSearchParams) => Promise<{ jobs: Job[], next: string | null }>} */
export const jobs = (query) => json(`v1/jobs?${query}`);

/** @type {(id: string) => Promise<Job>} */
export const job = (id) => json(jobPath(id));

/** @type {(id: string) => Promise<Job>} */
export const cancel = (id) => json(`${jobPath(id)}/cancel`, 'POST');

/** @type {(id: string) => Promise<{ id: string }>} */
export const retry = (id) => json(`${jobPath(id)}/retry`, 'POST');

/** @type {(queue: string, paused: boolean) => Promise<{ paused: boolean }>} */
export const setPaused = (queue, paused) =>
  json(`v1/scheduler/${paused ? 'pause' : 'resume'}?${new URLSearchParams({ queue })}`, 'POST');

/**
 * Reads only the start, since the whole may be many megabytes.
 * @param {string} id
 * @param {'payload' | 'result'} part
 * @returns {Promise<Preview>}
 */
export async function preview(id, part) {
  const reader = (await request(`${jobPath(id)}/${part}`)).body?.getReader();
  const bytes = new Uint8Array(PREVIEW_BYTES);
  let seen = 0;
  while (reader && seen <= PREVIEW_BYTES) {
    const { value } = await reader.read();
    if (!value) return { bytes: bytes.subarray(0, seen), truncated: false };
    bytes.set(value.subarray(0, PREVIEW_BYTES - seen), seen);
    seen += value.length;
  }
  await reader?.cancel();
  return { bytes: bytes.subarray(0, seen), truncated: seen > PREVIEW_BYTES };
}
