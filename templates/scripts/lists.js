// A list is one tab stop, and the arrow keys move inside it. Fields keep their own stops and keys.
for (const list of all("[data-list]")) {
  const ITEMS = "a[href], summary, button, input[type=checkbox]";
  const isShown = (item) => item.checkVisibility();
  const isAcross = list.dataset.list === "across";
  let stop = null;

  function settle() {
    const items = all(ITEMS, list);
    if (!items.includes(stop) || !isShown(stop)) stop = items.find(isShown);
    for (const item of items) item.tabIndex = item === stop ? 0 : -1;
  }

  list.addEventListener("focusin", ({ target }) => {
    if (!target.matches(ITEMS)) return;
    if (stop) stop.tabIndex = -1;
    stop = target;
    stop.tabIndex = 0;
  });
  list.addEventListener("keydown", (event) => {
    if (hasModifier(event) || !event.target.matches(ITEMS)) return;
    if (!/^(Arrow(Up|Down)|Home|End)$/.test(event.key) && !(isAcross && event.key.startsWith("Arrow"))) return;
    const items = all(ITEMS, list).filter(isShown);
    const at = items.indexOf(event.target);
    const places = { ArrowUp: at - 1, ArrowLeft: at - 1, ArrowDown: at + 1, ArrowRight: at + 1, Home: 0, End: items.length - 1 };
    event.preventDefault();
    items[places[event.key]]?.focus();
  });
  list.addEventListener("toggle", () => stop && !isShown(stop) && settle(), { capture: true });
  new MutationObserver(settle).observe(list, { childList: true, subtree: true, attributeFilter: ["hidden"] });
  parsed.then(settle);
}
