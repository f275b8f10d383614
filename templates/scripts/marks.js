// The picture on a run's page: it follows the player, enlarges, and opens the row behind a mark.
if (picture) {
  const [area, opened, sinceBaseline] = ["marks", "opened-row", "since-baseline"].map(byId);
  const ring = document.createElementNS("http://www.w3.org/2000/svg", "circle");
  ring.setAttribute("class", "chosen");
  ring.setAttribute("r", 0.85);
  const nameOf = (iteration) => (iteration ? `edit ${iteration}` : "the baseline");
  const current = () => player?.current ?? 0;
  let chosen = null;
  let shown = 0;
  let onScreen = null;

  // An edit that was scored on no row has no marks, so the best one stands in for it.
  async function follow() {
    if (onScreen) return;
    const iteration = current();
    const isScored = await picture.isScored(iteration);
    shown = isScored ? iteration : Number(picture.root.dataset.best);
    const earlier = sinceBaseline?.checked || !isScored ? 0 : picture.parents[shown];
    picture.show(shown, earlier);
    const unmatched = await picture.unmatched(shown, earlier);
    const isAllUnmatched = unmatched.length === all("[data-split]", picture.root).length;
    const exception = unmatched.length && !isAllUnmatched ? `; ${unmatched.join(" and ")} against the baseline` : "";
    const against = shown ? `${nameOf(shown)} against ${nameOf(isAllUnmatched ? 0 : earlier)}${exception}` : nameOf(0);
    byId("picture-step").textContent = isScored ? against : `${against}, as ${nameOf(iteration)} was not scored`;
    const { dir, textContent } = byId(`iteration-${iteration}`).querySelector("h3");
    Object.assign(byId("picture-summary"), { dir, textContent });
    if (chosen) choose(chosen);
  }

  async function choose(mark) {
    chosen = mark;
    ring.setAttribute("cx", mark.x);
    ring.setAttribute("cy", mark.y);
    picture.drawings[mark.band].append(ring);
    const row = (await allRows()).find(({ spot }) => spot === mark.spot);
    if (chosen !== mark) return;
    const close = element("button", { type: "button", className: "quiet", onclick: closeRow }, "Close");
    const heading = element("p", { className: "meta" }, ...rowHeading(row, shown));
    opened.replaceChildren(element("div", {}, heading, close), usersText(row.text), historyOf(row, shown), turnsOf(row));
    // The panel covers a part of the picture, and must not cover the mark.
    const [own, whole] = [ring, picture.root].map((node) => node.getBoundingClientRect());
    const middle = (Math.max(whole.top, 0) + Math.min(whole.bottom, innerHeight)) / 2;
    const top = own.top > middle ? own.top - 10 - opened.offsetHeight : own.bottom + 10;
    opened.style.top = `${top - whole.top}px`;
  }

  function closeRow() {
    if (opened.contains(document.activeElement)) area.focus({ preventScroll: true });
    chosen = null;
    ring.remove();
    opened.replaceChildren();
  }

  const nearest = (marks, distance) => marks.reduce((best, mark) => (best && distance(best) <= distance(mark) ? best : mark), null);

  area.addEventListener("click", async ({ target, clientX, clientY }) => {
    const drawing = target.closest("svg");
    if (!drawing) return;
    const { x, y } = new DOMPoint(clientX, clientY).matrixTransform(drawing.getScreenCTM().inverse());
    const inBand = (await picture.marks).filter(({ band }) => picture.drawings[band] === drawing);
    choose(nearest(inBand, (mark) => Math.hypot(mark.x - x, mark.y - y)));
  });

  async function moveBy([across, down]) {
    const marks = await picture.marks;
    if (!chosen) return choose(marks[0]);
    const line = ({ band, y }) => band * 10_000 + y;
    const ahead = marks.filter((mark) => (across ? line(mark) === line(chosen) && (mark.x - chosen.x) * across > 0 : (line(mark) - line(chosen)) * down > 0));
    const next = nearest(ahead, (mark) => Math.abs(line(mark) - line(chosen)) * 1000 + Math.abs(mark.x - chosen.x));
    if (next) choose(next);
  }

  area.tabIndex = 0;
  area.addEventListener("keydown", (event) => {
    const move = { ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowUp: [0, -1], ArrowDown: [0, 1], Enter: [0, 0] }[event.key];
    if (!move || hasModifier(event)) return;
    event.preventDefault();
    moveBy(move);
  });
  addEventListener("keydown", ({ key }) => key === "Escape" && closeRow());

  function setEnlarged(isEnlarged) {
    byId("edits").classList.toggle("enlarged", isEnlarged);
    byId("enlarge").ariaPressed = isEnlarged;
    byId("enlarge").textContent = isEnlarged ? "Back to the edits" : "Enlarge";
    remember({ isEnlarged });
    closeRow();
  }
  byId("enlarge").addEventListener("click", () => {
    const isEnlarged = byId("enlarge").ariaPressed !== "true";
    setEnlarged(isEnlarged);
    byId(isEnlarged ? "edits" : `iteration-${current()}`).scrollIntoView();
  });
  // A link to an edit leads to its card, so that has to be there.
  addEventListener("click", ({ target }) => target.closest("a[href^='#iteration-']") && setEnlarged(false));
  for (const link of all("[data-iteration]")) {
    link.addEventListener("click", () => player.select(Number(link.dataset.iteration), { scroll: false }));
  }

  // On paper the picture shows the winner, as the page was written, wherever the player stands.
  const changing = [...all(".band path", area), ...all(".tallies span, #picture-step, #picture-summary", picture.root)];
  const snapshot = () => changing.map((node) => node.getAttribute("d") ?? node.textContent);
  const restore = (values) => changing.forEach((node, at) => (node.matches("path") ? node.setAttribute("d", values[at]) : (node.textContent = values[at])));
  const asWritten = snapshot();
  function setPrinting(isPrinting) {
    if (isPrinting === Boolean(onScreen)) return;
    const values = onScreen ?? asWritten;
    onScreen = isPrinting ? snapshot() : null;
    area.getAnimations({ subtree: true }).forEach((animation) => animation.finish());
    restore(values);
    closeRow();
    follow();
  }
  addEventListener("beforeprint", () => setPrinting(true));
  addEventListener("afterprint", () => setPrinting(false));
  matchMedia("print").addEventListener("change", ({ matches }) => setPrinting(matches));

  if (history.state?.isEnlarged) setEnlarged(true);
  sinceBaseline?.addEventListener("change", follow);
  document.addEventListener("iteration", follow);
  follow();
}
