// Polls a page that has a region marked data-refreshes, until the server stops marking it.
// Nodes are patched in place: replacing them would drop the focus, a text selection, and a click
// or key press that has begun.
"use strict";

const REFRESH_INTERVAL_MS = 1000;

// Two nodes with one key are the same control, so patching never changes what a button does.
function getNodeKey(node) {
  if (node.nodeType !== Node.ELEMENT_NODE) return node.nodeName;
  if (node.id) return `${node.nodeName}#${node.id}`;
  const attributes = ["class", "href", "action"].map((name) => node.getAttribute(name));
  const itemLink = node.matches("li") && node.querySelector("a")?.getAttribute("href");
  return JSON.stringify([node.nodeName, ...attributes, itemLink]);
}

function patchAttributes(live, fetched) {
  const names = new Set([...live.getAttributeNames(), ...fetched.getAttributeNames()]);
  // These two are set in the browser: by the user, and by the double-submit check.
  for (const name of names.difference(new Set(["open", "aria-busy"]))) {
    const value = fetched.getAttribute(name);
    if (value === null) live.removeAttribute(name);
    else if (value !== live.getAttribute(name)) live.setAttribute(name, value);
  }
}

// The first node from `start` on that corresponds to `fetched`. Text matches only `start` itself.
function findCounterpart(start, fetched) {
  const key = getNodeKey(fetched);
  for (let node = start; node; node = node.nextSibling) {
    if (getNodeKey(node) === key) return node;
    if (fetched.nodeType !== Node.ELEMENT_NODE) break;
  }
  return null;
}

function patchChildren(live, fetched) {
  let next = live.firstChild;
  const removeUntil = (end) => {
    while (next !== end) {
      next = next.nextSibling;
      (next?.previousSibling ?? live.lastChild).remove();
    }
  };
  for (const child of [...fetched.childNodes]) {
    const counterpart = findCounterpart(next, child);
    if (counterpart) {
      removeUntil(counterpart);
      patchNode(counterpart, child);
      next = counterpart.nextSibling;
    } else {
      live.insertBefore(child, next);
    }
  }
  removeUntil(null);
}

function patchNode(live, fetched) {
  if (live.nodeType !== Node.ELEMENT_NODE) {
    if (live.nodeValue !== fetched.nodeValue) live.nodeValue = fetched.nodeValue;
  } else if (!live.matches("[data-copies]")) {
    // A Copy button is skipped, since its label temporarily reads "Copied".
    patchAttributes(live, fetched);
    patchChildren(live, fetched);
  }
}

// Patches `region` while it is still marked, and otherwise the whole of the page's content.
function patchPage(region, fetchedPage) {
  const main = document.getElementById("main");
  const focused = document.activeElement;
  const fetchedRegion = fetchedPage.getElementById(region.id);
  if (fetchedRegion?.matches("[data-refreshes]")) patchNode(region, fetchedRegion);
  else patchNode(main, fetchedPage.getElementById("main"));
  if (!focused.isConnected) main.focus({ preventScroll: true });
}

async function refreshPage() {
  const region = document.querySelector("[data-refreshes]");
  if (!region) return;
  try {
    const response = await fetch(location.href);
    if (response.ok && !response.redirected) {
      patchPage(region, new DOMParser().parseFromString(await response.text(), "text/html"));
    } else if (response.status < 429) {
      return location.reload(); // The session has ended, or the record is gone.
    }
  } catch {
    // The server is unreachable. The next poll tries again.
  }
  setTimeout(refreshPage, REFRESH_INTERVAL_MS);
}

setTimeout(refreshPage, REFRESH_INTERVAL_MS);
