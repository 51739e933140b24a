// A widget's state, kept in the page's address and in the browser's history.

let shown = {}; // the query that the widget shows, and what goes with it but is not in the address

// `unshared` survives Back and a reload, but a copied link does not carry it.
// With `isNewEntry`, Back returns to the state before.
export function writeAddress(state, { unshared, isNewEntry } = {}) {
  const url = `${location.pathname}?${new URLSearchParams(state)}`;
  history[isNewEntry ? "pushState" : "replaceState"]({ unshared }, "", url);
  shown = { query: location.search, unshared };
}

// Call `show` with the state and the unshared part: now, and when Back or Forward changes them.
export function followAddress(show) {
  function follow() {
    if (location.search === shown.query) {
      history.replaceState({ unshared: shown.unshared }, ""); // only the heading has changed
    } else {
      shown = { query: location.search, unshared: history.state?.unshared };
      show(Object.fromEntries(new URLSearchParams(shown.query)), shown.unshared);
    }
  }
  addEventListener("popstate", follow);
  follow();
}

// Whether the reader has just arrived by a link that gives this field, and names no heading.
export const isSharedLink = (field) =>
  new URLSearchParams(location.search).has(field) &&
  !location.hash &&
  performance.getEntriesByType("navigation")[0].type === "navigate";
