// Folds open for a link that leads into them, stay open across a reload, and all open for print.
// Back returns to the reader's place.

// Fills a fold when it is first opened. Printing cannot wait for the `toggle` event.
function whenOpened(holder, fill) {
  const fold = holder.closest("details");
  let isFilled = false;
  function fillOnce() {
    if (isFilled || !fold.open) return;
    isFilled = true;
    fill();
  }
  fold.addEventListener("toggle", fillOnce);
  addEventListener("beforeprint", fillOnce);
  fillOnce();
}

{
  const rememberOpen = () => remember({ open: all("details[id][open]").map((fold) => fold.id) });

  function revealTarget() {
    const fold = byId(location.hash.slice(1))?.closest("details");
    if (fold) fold.open = true;
    rememberOpen();
  }

  for (const id of history.state?.open ?? []) byId(id)?.setAttribute("open", "");
  revealTarget();
  addEventListener("hashchange", revealTarget);
  for (const fold of all("details[id]")) fold.addEventListener("toggle", rememberOpen);

  const openedForPrint = [];
  addEventListener("beforeprint", () => {
    const closed = all("details:not([open], .needs-js)");
    for (const fold of closed) fold.open = true;
    openedForPrint.push(...closed);
  });
  addEventListener("afterprint", () => {
    for (const fold of openedForPrint.splice(0)) fold.open = false;
  });
}

// With scripts on, a browser reads `noscript` as text. It holds our own markup, already escaped.
for (const holder of all("noscript.deferred")) whenOpened(holder, () => (holder.outerHTML = holder.textContent));

// Going back, a browser may show the entry's target or the place that the reader had gone on to.
// They want the place, unless it was the menu, which they only went up to in order to use it.
addEventListener("click", ({ target }) => {
  if (target.closest("a[href^='#']")) remember({ place: target.closest(".masthead") ? "target" : scrollY });
});
addEventListener("popstate", ({ state }) => {
  const restore = () => (state.place === "target" ? byId(location.hash.slice(1))?.scrollIntoView() : scrollTo(0, state.place));
  if (state?.place) setTimeout(() => requestAnimationFrame(restore));
});
