// Builds the page from data. Strings only ever become text nodes or attribute values, never markup.

export const byId = (id) => document.getElementById(id);

function populateNode(node, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function" || typeof value === "boolean") node[name] = value;
    else node.setAttribute(name, value);
  }
  node.append(...children.flat().filter((child) => child != null && child !== false));
  return node;
}

export const html = (tag, attributes = {}, ...children) =>
  populateNode(document.createElement(tag), attributes, children);

export const svg = (tag, attributes = {}, ...children) =>
  populateNode(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

// Rebuild a node's children only when `data` has changed, so that polling does not reset a click or a text selection.
export function renderIfChanged(node, data, children) {
  const key = JSON.stringify(data);
  if (node.renderedKey === key) return;
  node.renderedKey = key;
  node.replaceChildren();
  populateNode(node, {}, [children()].flat(2));
}

// Call `render`. If it removes the focused element, focus the new one with the same id, or else the element that the
// nearest ancestor names in `data-focus-fallback`.
export function preserveFocus(render) {
  const focused = document.activeElement;
  const candidateIds = [focused.id];
  for (let node = focused; node; node = node.parentElement) candidateIds.push(node.dataset.focusFallback);
  render();
  if (document.activeElement === focused) return;
  const candidates = candidateIds.filter(Boolean).map(byId);
  candidates.find((node) => node?.checkVisibility())?.focus({ preventScroll: true });
}

// Await `promise`, while `node` shows `text` and the elapsed time. Screen readers announce only `text`.
export async function showElapsedTime(node, text, promise) {
  const [start, counter] = [Date.now(), html("span", { "aria-hidden": "true" })];
  const timer = setInterval(() => (counter.textContent = ` ${Math.round((Date.now() - start) / 1000)} s`), 1000);
  node.replaceChildren(text, counter);
  try {
    return await promise;
  } finally {
    clearInterval(timer);
  }
}
