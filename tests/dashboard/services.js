// Starts a real Kafka broker and a real PostgreSQL server. One that cannot start fails the tests.

import { execFile, spawn } from 'node:child_process';
import { once } from 'node:events';
import { mkdir, mkdtemp, rm } from 'node:fs/promises';
import { connect, createServer } from 'node:net';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { createInterface } from 'node:readline';
import { fileURLToPath } from 'node:url';
import { promisify } from 'node:util';

const START_MS = 120_000;
const path = (relative) => fileURLToPath(new URL(relative, import.meta.url));
/** The broker's script keeps the jars in `lib` below this directory. */
const KAFKA = path('../../target/tmp/kafka');

export async function freePorts(total) {
  const servers = Array.from({ length: total }, () => createServer().listen(0, '127.0.0.1'));
  await Promise.all(servers.map((server) => once(server, 'listening')));
  const ports = servers.map((server) => server.address().port);
  await Promise.all(servers.map((server) => once(server.close(), 'close')));
  return ports;
}

/** Runs a server's script until `t.after` sends it `signal`, and waits for a line of its log that matches `ready`. */
function serve(t, { script, directory, ports, ready, signal }) {
  const child = spawn(path(script), [directory, ...ports.map(String)], { stdio: ['ignore', 'pipe', 'pipe'] });
  const closed = new Promise((resolve) => child.on('close', resolve));
  t.after(async () => {
    child.kill(signal);
    await closed;
    await rm(directory, { recursive: true, force: true });
  });
  return new Promise((resolve, reject) => {
    const log = [];
    const fail = () => reject(new Error(`${script} did not start:\n${log.join('\n')}`));
    setTimeout(fail, START_MS).unref();
    child.on('error', reject).on('close', fail);
    for (const output of [child.stdout, child.stderr]) {
      createInterface(output).on('line', (line) => {
        log.push(line);
        if (ready.test(line)) resolve(child);
      });
    }
  });
}

/** Returns the address of a broker that has these topics, and its process. */
export async function startKafka(t, topics) {
  await mkdir(KAFKA, { recursive: true });
  const directory = await mkdtemp(join(KAFKA, 'dashboard-'));
  const ports = await freePorts(3);
  const broker = await serve(t, { script: '../kafka/broker.sh', directory, ports, ready: /Kafka is starting/, signal: 'SIGKILL' });
  const address = `127.0.0.1:${ports[0]}`;
  const options = ['-XX:TieredStopAtLevel=1', '-Dorg.slf4j.simpleLogger.defaultLogLevel=error', '-cp', join(KAFKA, 'lib', '*')];
  await promisify(execFile)('java', [...options, path('CreateTopics.java'), address, ...topics], { timeout: START_MS });
  return { address, broker };
}

/** Returns the URL of an empty database. */
export async function startPostgres(t) {
  const directory = await mkdtemp(join(tmpdir(), 'docfold-dashboard-'));
  const ports = await freePorts(1);
  await serve(t, { script: '../postgres/server.sh', directory, ports, ready: /ready to accept connections/, signal: 'SIGQUIT' });
  return `postgres://docfold:test-secret@127.0.0.1:${ports[0]}/postgres`;
}

/** Returns `url` by way of a relay on loopback, and a function that breaks or mends the relay. */
export async function breakable(t, url) {
  const target = new URL(url);
  const sockets = new Set();
  let isBroken = false;
  const relay = createServer((near) => {
    if (isBroken) return near.destroy();
    const far = connect(Number(target.port), target.hostname);
    for (const [from, to] of [[near, far], [far, near]]) {
      sockets.add(from);
      from.on('error', () => to.destroy()).on('close', () => sockets.delete(from)).pipe(to);
    }
  }).listen(0, '127.0.0.1');
  await once(relay, 'listening');
  function setBroken(broken) {
    isBroken = broken;
    if (broken) for (const socket of sockets) socket.destroy();
  }
  t.after(() => {
    setBroken(true);
    relay.close();
  });
  return { url: Object.assign(new URL(url), { port: relay.address().port }).href, setBroken };
}
