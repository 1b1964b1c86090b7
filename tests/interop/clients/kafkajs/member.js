// A kafkajs group member. support/members.py describes its arguments and its output.

import kafkajs from "kafkajs";

const [bootstrap, topic, groupId, sessionMs] = process.argv.slice(2);
if (!bootstrap || !topic || !groupId || !sessionMs) {
  throw new Error("usage: member.js BOOTSTRAP TOPIC GROUP SESSION_MS");
}

/** @param {...(string | number)} words */
function report(...words) {
  process.stdout.write(`${words.join(" ")}\n`);
}

/** @type {import("kafkajs").logCreator} */
const logCreator = () => (entry) => console.error(JSON.stringify(entry.log));

const retry = { maxRetryTime: 1000 };
const consumer = new kafkajs.Kafka({ brokers: [bootstrap], logCreator, retry }).consumer({
  groupId,
  sessionTimeout: Number(sessionMs),
  heartbeatInterval: 500,
  // kafkajs sends heartbeats only between fetches.
  maxWaitTimeInMs: 500,
  retry,
});

/** @type {number[]} */
let owned = [];
consumer.on(consumer.events.GROUP_JOIN, ({ payload }) => {
  report("revoked", ...owned);
  owned = payload.memberAssignment[topic] ?? [];
  report("assigned", ...owned);
});

function run() {
  return consumer.run({
    eachMessage: async ({ partition, message }) => {
      report("record", partition, message.offset, String(message.value));
    },
  });
}

// kafkajs gives up for good if its only broker stops while it asks for the coordinator.
consumer.on(consumer.events.CRASH, async ({ payload }) => {
  if (!payload.restart && payload.error.message === "Failed to find group coordinator") {
    await run();
  }
});

await consumer.connect();
await consumer.subscribe({ topics: [topic], fromBeginning: true });
await run();
