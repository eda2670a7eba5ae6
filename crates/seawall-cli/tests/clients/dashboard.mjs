// Drives the dashboard in Chromium: `node dashboard.mjs SCENE URL [REDIS_URL]`.

import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { chromium } from "playwright-core";

const [scene, url, redis] = process.argv.slice(2);
const MARKUP = `<img src=x onerror="document.title='run'">&amp; a/b?c=d#e:f+%`;

const browser = await chromium.launch({
  executablePath: process.env.SEAWALL_CHROMIUM ?? execFileSync("which", ["chromium"], { encoding: "utf8" }).trim(),
  args: ["--disable-gpu", "--disable-quic"],
});
const page = await browser.newPage();
page.setDefaultTimeout(30_000);
const faults = [];
page.on("pageerror", (error) => faults.push(error.message));
page.on("request", (request) => request.url().startsWith(url) || faults.push(request.url()));
// The console reports what the policy blocks. It also reports the refusals that a scene asks for.
page.on("console", (line) => /status of 40[01]/.test(line.text()) || faults.push(line.text()));

const shows = (selector, hasText) => page.locator(selector, { hasText }).first().waitFor();
const click = (name) => page.getByRole("button", { name }).click();

async function lookUp(cache, key, answer) {
  await page.selectOption("#lookup-cache", cache);
  await page.fill("#lookup-key", key);
  await click("Look up");
  await shows("#record-about", answer);
}

async function signIn(token) {
  await page.fill("#token", token);
  await click("Open");
}

async function gateway() {
  await signIn("wrong");
  await shows("#wrong-token", "refused");
  await signIn("sésame");
  await shows("#redis td", "127.0.0.1:");
  await page.reload();
  await shows("#link", "Live");
  assert.ok(await page.locator("#demo").isHidden());

  await lookUp("product", "one", "integer");
  await lookUp("product", "1", "product:1 has no fresh copy");
  await click("Read through");
  await shows("#record", `{"id":1,"name":"product 1","price":9007199254740993}`);
  await click("Invalidate");
  await shows("#record-about", "product:1 is invalidated.");
  await lookUp("product", "1", "has no fresh copy");
  await lookUp("tag", "..", "tag:.. has no fresh copy");
  await click("Read through");
  await shows("#record-about", "as having no row");

  await lookUp("tag", MARKUP, `tag:${MARKUP} has no fresh copy`);
  await click("Read through");
  await shows("#record", "<img src=x");
  await lookUp("product", "2", "product:2");
  await page.locator("#big button", { hasText: `tag:${MARKUP}` }).click();
  await shows("#record-about", `tag:${MARKUP} is in `);
  assert.equal(await page.locator("main img").count(), 0);
  assert.equal(await page.title(), "seawall");

  page.once("dialog", (dialog) => dialog.dismiss());
  await page.getByLabel("Mode of tag").selectOption("bypass");
  page.once("dialog", (dialog) => dialog.accept());
  await page.getByLabel("Mode of product").selectOption("cache-only");
  await shows("#notices", "Switch on product: it is set to cache-only");
  assert.equal(await page.getByLabel("Mode of tag").inputValue(), "normal");

  execFileSync("redis-cli", ["-u", redis, "shutdown", "nosave"]);
  await shows("#notices", "Redis is away: 127.0.0.1:");
  await click("Invalidate");
  await shows("#record-about", "and elsewhere once Redis is back");
  await shows("#notices", "Invalidations queued: Redis has yet to confirm 1");

  await page.setViewportSize({ width: 360, height: 800 });
  await page.waitForFunction(() => document.documentElement.scrollWidth <= innerWidth);
}

async function demo() {
  await shows("#big", "catalog:");
  for (const [button, notice] of [
    ["Flood with absent ids", /Penetration of product: [\d.]+ % of loads find no row/],
    ["Expire everything", "Mass expiry"],
    ["Break the database", /Database failing.*Misses get .*fallback/],
    ["Start a stampede", "Stampede on product"],
  ]) {
    await click(button);
    await shows("#demo [aria-pressed=true]", button);
    await shows("#notices .card", notice);
  }
  await shows("#hot tbody tr:first-child", /^product:1[\d,]{3,}$/);
  // The database is back: a page that was never cached is loaded.
  await lookUp("product_page", "42", "has no fresh copy");
  await click("Read through");
  await shows("#record", "Pier 3");
  assert.ok((await page.locator(".chart polygon.stacked").count()) >= 3);
}

async function feed() {
  await shows("#notices", /Change feed stalled: it is [\d.]+ s behind/);
  await shows(".legend", /lag [\d.]+ s/);
  await shows(".legend", "increments 0");
}

try {
  const response = await page.goto(url);
  assert.match(response.headers()["content-security-policy"], /^default-src 'none'/);
  await { gateway, demo, feed }[scene]();
  assert.deepEqual(faults, []);
} catch (error) {
  console.error(faults, await page.innerText("body"));
  throw error;
} finally {
  await browser.close();
}
