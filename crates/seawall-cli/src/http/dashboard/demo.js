// The buttons with which `seawall demo` starts incidents.

import { get, send } from "./api.js";
import { find } from "./dom.js";

const buttons = find("demo").querySelectorAll("button");

/** @param {string | null | undefined} incident */
function press(incident) {
  for (const button of buttons) button.ariaPressed = `${button.dataset.incident === incident}`;
}

for (const button of buttons) {
  button.addEventListener("click", async () => {
    await send("POST", `demo/${button.dataset.incident}`);
    press(button.dataset.incident);
  });
}

/** @param {boolean} isDemo */
export async function showDemo(isDemo) {
  find("demo").hidden = !isDemo;
  if (isDemo) press((await get("demo")).incident);
}
