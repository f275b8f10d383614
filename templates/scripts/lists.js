// A list is one tab stop, and the arrow keys move inside it. Buttons, fields and inner lists
// keep their own stops.
for (const list of all("[data-list]")) {
  const ITEMS = "a[href], summary, input[type=checkbox]";
  const isShown = (item) => item.checkVisibility();
  const isAcross = list.dataset.list === "across";
  const isOwn = (node) => node.matches(ITEMS) && node.closest("[data-list]") === list;
  const ownItems = () => all(ITEMS, list).filter(isOwn);
  const moves = { ArrowUp: -1, ArrowDown: 1, Home: -Infinity, End: Infinity, ...(isAcross && { ArrowLeft: -1, ArrowRight: 1 }) };
  let stop = null;

  function settle() {
    const items = ownItems();
    if (!items.includes(stop) || !isShown(stop)) stop = items.find(isShown) ?? items[0];
    for (const item of items) item.tabIndex = item === stop ? 0 : -1;
  }

  list.addEventListener("focusin", ({ target }) => {
    if (!isOwn(target)) return;
    if (stop) stop.tabIndex = -1;
    stop = target;
    stop.tabIndex = 0;
  });
  list.addEventListener("keydown", (event) => {
    if (!moves[event.key] || hasModifier(event) || !isOwn(event.target)) return;
    const items = ownItems().filter(isShown);
    const wanted = items.indexOf(event.target) + moves[event.key];
    event.preventDefault();
    items[Math.max(0, Math.min(wanted, items.length - 1))].focus();
  });
  list.addEventListener("toggle", () => stop && !isShown(stop) && settle(), { capture: true });
  new MutationObserver(settle).observe(list, { childList: true, subtree: true, attributeFilter: ["hidden"] });
  parsed.then(settle);
}
