// Making and finding elements. Whatever comes from the gateway enters the page as text.

/**
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag
 * @param {string} className
 * @param {...(Node | string)} children
 */
export function make(tag, className, ...children) {
  const element = document.createElement(tag);
  element.className = className;
  element.append(...children);
  return element;
}

/**
 * @template {HTMLElement} [T=HTMLElement]
 * @param {string} id
 * @param {new () => T} [kind]
 * @returns {T}
 */
export function find(id, kind) {
  const element = document.getElementById(id);
  if (!(element instanceof (kind ?? HTMLElement))) throw new Error(`the page has no #${id}`);
  return /** @type {T} */ (element);
}

/**
 * Leaves text that has not changed alone, so that it can be selected and is not announced again.
 * @param {Node} node
 * @param {string} text
 */
export function write(node, text) {
  if (node.textContent !== text) node.textContent = text;
}

/**
 * Says in `place` how an action ended.
 * @param {HTMLElement} place
 * @param {() => Promise<string>} action
 */
export async function report(place, action) {
  try {
    [place.textContent, place.className] = [await action(), "quiet"];
  } catch (error) {
    [place.textContent, place.className] = [/** @type {Error} */ (error).message, "error"];
  }
}
