// Writes the types of the daemon's OpenAPI document, against which `tsc` checks the dashboard.

import { writeFile } from 'node:fs/promises';
import openapiTypes, { astToString } from 'openapi-typescript';
import ts from 'typescript';
import { startDaemon } from './harness.js';

/** The dashboard reads an integer as a bigint if a double would round it. */
function transform({ format, type }) {
  if (format !== 'uint64') return undefined;
  const names = ['number', 'bigint', ...(type.includes('null') ? ['null'] : [])];
  return ts.factory.createUnionTypeNode(names.map((name) => ts.factory.createTypeReferenceNode(name)));
}

let stopDaemon;
try {
  const { origin } = await startDaemon({ after: (stop) => (stopDaemon = stop) }, { jobs: false });
  const description = await (await fetch(`${origin}/openapi.json`)).json();
  await writeFile(new URL('openapi.d.ts', import.meta.url), astToString(await openapiTypes(description, { transform })));
} finally {
  await stopDaemon?.();
}
