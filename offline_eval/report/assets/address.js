// The address is the page's only state, so reloading, copying it, Back and Forward all work.
// It reads #PLACE?PARAMETERS, where the place is the id of a section.

const DIALOG_KEYS = ["episode", "compare", "a", "b"];

function parse(hash) {
  const [, place, query] = hash.match(/^#?([^?]*)(?:\?(.*))?$/s);
  return { place, params: new URLSearchParams(query), hasQuery: query !== undefined };
}

const address = () => parse(location.hash);
const hashOf = (place, params) => `#${place}${params.size ? `?${params}` : ""}`;
const opensDialog = (params) => params.has("episode") || params.has("compare");
const only = (params, keys) => new URLSearchParams([...params].filter(([key]) => keys.includes(key)));
const without = (params, keys) =>
  new URLSearchParams([...params].filter(([key]) => !keys.includes(key)));
const joined = (...all) => new URLSearchParams(all.flatMap((params) => [...params]));

// Changes the address in place, with no new entry for Back. An empty value removes its key.
function amend(changes, place = address().place) {
  const params = without(address().params, Object.keys(changes));
  for (const [key, value] of Object.entries(changes)) if (value) params.set(key, value);
  history.replaceState(history.state ?? {}, "", hashOf(place, params));
}

// An entry of the history names the control that led away from it, to give that the focus again.
const nameOf = (control) => control.dataset.key ?? control.getAttribute("href");
const namesakes = (name) =>
  [...document.querySelectorAll("a[href], [data-key]")].filter((other) => nameOf(other) === name);

function advance(place, params, control) {
  const hash = hashOf(place, params);
  if (hash === location.hash) return;
  const name = nameOf(control);
  history.replaceState({ name, nth: namesakes(name).indexOf(control) }, "");
  history.pushState({}, "", hash);
}

const lastControl = () => history.state?.name ? namesakes(history.state.name)[history.state.nth] : null;
