// ioredis and node-redis against the gateway whose URL is the argument.

import assert from "node:assert/strict";
import Redis from "ioredis";
import { createClient } from "redis";

const url = process.argv[2];
const ids = (rows) => rows.map((row) => row && JSON.parse(row).id);
const numbers = Array.from({ length: 500 }, (_, index) => index + 1);

const ioredis = new Redis(url).on("error", assert.ifError);
const nodeRedis = await createClient({ url }).on("error", assert.ifError).connect();

for (const client of [ioredis, nodeRedis]) {
  const rows = await Promise.all(numbers.map((id) => client.get(`product:${id}`)));
  assert.deepEqual(ids(rows), numbers);
  assert.equal(await client.get("product:0"), null);
  await assert.rejects(client.set("product:1", "x"), /then DEL/);
}
assert.deepEqual(ids(await ioredis.mget("product:1", "product:0")), [1, null]);
assert.deepEqual(ids(await nodeRedis.mGet(["product:1", "product:0"])), [1, null]);
assert.deepEqual(await ioredis.multi().del("product:1").exec(), [[null, 1]]);
assert.deepEqual(await nodeRedis.multi().unlink("product:1").exec(), [1]);

await ioredis.quit();
await nodeRedis.close();
