// A device, from the .proto files alone: it runs a task on its standard input, and prints the result.
import { randomUUID } from "node:crypto";
import { readFileSync } from "node:fs";
import { buffer } from "node:stream/consumers";
import { setTimeout as sleep } from "node:timers/promises";
import { fileURLToPath } from "node:url";
import { promisify } from "node:util";

import grpc from "@grpc/grpc-js";
import protoLoader from "@grpc/proto-loader";
import { parse } from "smol-toml";

const CALL_MS = 10_000;
// A transfer gets extra time, enough for a link of 128 kbit/s.
const BYTES_PER_MS = 16;
const GIVE_UP_MS = 60_000;
const WORTH_REPEATING = [grpc.status.UNAVAILABLE, grpc.status.DEADLINE_EXCEEDED, grpc.status.RESOURCE_EXHAUSTED];

const definition = protoLoader.loadSync("edgebroker/v1/jobs.proto", {
  includeDirs: [fileURLToPath(new URL("../../protos", import.meta.url))],
  // Job ids have 64 bits.
  longs: String,
  enums: String,
  defaults: true,
});
const { Jobs } = grpc.loadPackageDefinition(definition).edgebroker.v1;

function readCredential(file) {
  const text = readFileSync(file, "utf8");
  try {
    const { addresses, ca, token } = parse(text);
    return { addresses: [...addresses], ca: Buffer.from(ca), token };
  } catch {
    // The parser's message would quote the file, and so the token.
    throw new Error(`${file} is not a credential; make one with \`edgebroker credentials create\``);
  }
}

// Gives a function that repeats `call(jobs, metadata)` at each broker in turn, until the leader answers.
function connect({ addresses, ca, token }) {
  const metadata = new grpc.Metadata();
  metadata.set("authorization", `Bearer ${token}`);
  const options = {
    // The name in the broker's certificate, whatever its address is.
    "grpc.ssl_target_name_override": "edgebroker",
    "grpc.enable_http_proxy": 0,
    "grpc.keepalive_time_ms": 5000,
    "grpc.max_receive_message_length": 16 << 20,
  };
  const brokers = addresses.map((address) => new Jobs(address, grpc.credentials.createSsl(ca), options));
  let current = 0;

  return async (call) => {
    for (let failingSince = null; ; current = (current + 1) % brokers.length) {
      const started = Date.now();
      try {
        return await call(brokers[current], metadata);
      } catch (error) {
        // A stream that lasted was working, so this outage is a new one.
        if (failingSince === null || Date.now() - started > 2 * CALL_MS) failingSince = Date.now();
        if (!WORTH_REPEATING.includes(error.code) || Date.now() - failingSince > GIVE_UP_MS) throw error;
        await sleep(250);
      }
    }
  };
}

function computeDeadline(byteCount) {
  return Date.now() + CALL_MS + Math.ceil(byteCount / BYTES_PER_MS);
}

async function run(ask, task, payload) {
  // With one request id, a repeated call gives the same job and never a second one.
  const request = { requestId: randomUUID(), spec: { task, cores: 0.5, tolerance: "CRITICAL" }, payload };
  const { id } = await ask((jobs, metadata) =>
    promisify(jobs.submitJob.bind(jobs))(request, metadata, { deadline: computeDeadline(payload.length) }),
  );

  // The stream ends when the job does.
  const job = await ask(async (jobs, metadata) => {
    let latest;
    for await (const update of jobs.watchJobs({ ids: [id] }, metadata)) latest = update.jobs.at(-1) ?? latest;
    return latest;
  });
  // Reading the output to its end tells the broker that it may evict the result.
  const chunks = await ask((jobs, metadata) =>
    jobs.readLogs({ id }, metadata, { deadline: computeDeadline(job.outputBytes) }).toArray(),
  );
  for (const { output } of chunks.filter((chunk) => chunk.output)) {
    process.stdout.write(Buffer.concat([output.stdout, output.value]));
    process.stderr.write(output.stderr);
  }
  console.error(`job ${id} ${job.state.toLowerCase()} at ${job.site} ${job.message}`.trim());
  return job.state === "SUCCEEDED" ? 0 : job.exitCode || 1;
}

const [file, task] = process.argv.slice(2);
try {
  if (!task) throw new Error("usage: node device.js CREDENTIAL TASK < PAYLOAD");
  process.exitCode = await run(connect(readCredential(file)), task, await buffer(process.stdin));
} catch (error) {
  console.error(`error: ${error.details ?? error.message}`);
  process.exitCode = 1;
}
