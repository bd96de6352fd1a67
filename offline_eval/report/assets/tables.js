// What the two long tables share: filters that follow the address, and pages.

const PAGE = 25;
const emptied = (keys) => Object.fromEntries(keys.map((key) => [key, ""]));

function addOption(select, value, text = value) {
  select.append(Object.assign(make("option", text), { value }));
}

function showValues(filters, params) {
  for (const control of filters.elements) {
    const value = params.get(control.name) ?? "";
    const known = !control.options || [...control.options].some((option) => option.value === value);
    if (!known) addOption(control, value);
    if (control.value !== value) control.value = value;
  }
}

// The rows of the page that the address names under `key`, or of the nearest page that exists.
function pageOf(rows, key, pager) {
  const [earlier, position, later] = pager.children;
  const asked = address().params.get(key);
  const last = Math.max(1, Math.ceil(rows.length / PAGE));
  const page = Math.min(Math.max(1, parseInt(asked) || 1), last);
  if (asked !== null && asked !== String(page)) amend({ [key]: String(page) });
  const first = (page - 1) * PAGE;
  const shown = rows.slice(first, first + PAGE);
  position.textContent = `${number(first + 1)} to ${number(first + shown.length)}`;
  earlier.disabled = page === 1;
  later.disabled = page === last;
  pager.hidden = last === 1;
  return shown;
}

function onTurn(pager, key, turnTo) {
  const turn = (by) => () => {
    const page = Number(address().params.get(key) ?? 1) + by;
    turnTo(page > 1 ? String(page) : "");
  };
  pager.firstElementChild.addEventListener("click", turn(-1));
  pager.lastElementChild.addEventListener("click", turn(1));
}

function toFirstRow(heading, table) {
  heading.scrollIntoView();
  table.tBodies[0].querySelector("a, button")?.focus({ preventScroll: true });
}
