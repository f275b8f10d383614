// Walks the timeline one card at a time, and follows the reader's scrolling. Each entry of the
// history keeps its iteration.
const player = (() => {
  const steps = all(".step");
  const slider = byId("slider");
  if (!slider) return null;
  const last = steps.length - 1;
  const opening = Number(slider.defaultValue);
  let current = opening;
  let timer = null;
  let isSliding = false;
  // Where the page stood when the iteration was last chosen. Only a move from there chooses anew.
  let settledAt = 0;

  function show(iteration) {
    current = iteration;
    steps.forEach((step, at) => step.classList.toggle("current", at === current));
    for (const tree of all(".tree")) all(".node", tree).forEach((node, at) => node.classList.toggle("current", at === current));
    slider.value = current;
    byId("position").value = `${current} of ${last}`;
    byId("previous").setAttribute("aria-disabled", current === 0);
    byId("next").setAttribute("aria-disabled", current === last);
    const toCard = { textContent: current ? `Read edit ${current}` : "Read the baseline", href: `#iteration-${current}` };
    Object.assign(byId("selected") ?? {}, toCard);
    document.dispatchEvent(new CustomEvent("iteration"));
  }

  // The first card that starts in the upper part of the window, or else the one that fills it.
  function cardInView() {
    const [top, bottom] = [document.querySelector(".player").offsetHeight - 30, innerHeight * 0.55];
    const boxes = steps.map((step) => step.getBoundingClientRect());
    const startsThere = (box) => box.height > 0 && box.top >= top && box.top < bottom;
    const isRead = (at) => at > 0 || current === 0 || byId("details-0").open;
    if (startsThere(boxes[current])) return current;
    const starting = boxes.findIndex((box, at) => isRead(at) && startsThere(box));
    return starting >= 0 ? starting : boxes.findIndex((box) => box.top < top && box.bottom > bottom / 2);
  }

  // With no card beside it, the picture is what the reader is watching.
  function isWatchingPicture() {
    const box = picture?.root.getBoundingClientRect();
    const cards = document.querySelector(".timeline").getBoundingClientRect();
    return box && box.top < innerHeight / 2 && box.bottom > 0 && cards.bottom <= box.top;
  }

  function followScroll() {
    if (Math.abs(scrollY - settledAt) < 2) return;
    settledAt = scrollY;
    const inView = isWatchingPicture() ? -1 : cardInView();
    if (inView >= 0 && inView !== current) {
      show(inView);
      // An address that named the edit before would bring that one back at a reload.
      history.replaceState({ ...history.state, iteration: inView }, "", linkedStep() ? `#iteration-${inView}` : location.href);
    }
  }

  function go(iteration, { replace = false, scroll = true } = {}) {
    if (iteration < 0 || iteration > last) return;
    const record = replace || iteration === current ? "replaceState" : "pushState";
    remember({ place: null });
    history[record]({ ...history.state, iteration }, "", `#iteration-${iteration}`);
    show(iteration);
    if (scroll && !isWatchingPicture()) steps[current].scrollIntoView();
    settledAt = scrollY;
  }

  function pause() {
    clearInterval(timer);
    timer = null;
    byId("play").textContent = "Play";
  }

  function play() {
    followScroll();
    // A whole playback adds one entry to the history.
    let replace = current === last;
    go(replace ? 0 : current);
    byId("play").textContent = "Pause";
    const secondsAStep = isWatchingPicture() ? 1.6 : 4;
    timer = setInterval(() => {
      go(current + 1, { replace });
      replace = true;
      if (current === last) pause();
    }, secondsAStep * 1000);
  }

  function select(iteration, options) {
    pause();
    go(iteration, options);
  }

  function stepBy(move) {
    followScroll();
    select(current + move);
  }

  const linkedStep = () => steps.find((step) => `#${step.id}` === location.hash);

  // A link to a section makes an entry that names no iteration, so it inherits the current one.
  function followHistory() {
    pause();
    const linked = steps.indexOf(linkedStep());
    const inherited = location.hash ? current : opening;
    show(linked >= 0 ? linked : Math.min(history.state?.iteration ?? inherited, last));
    remember({ iteration: current });
  }

  // Elsewhere the keys belong to what has the focus, or to the part of the page that is being read.
  function keysSteer({ target }) {
    if (target === document.body) return byId("edits").getBoundingClientRect().bottom > innerHeight / 3;
    return target.matches("#controls button, .step > .node, #enlarge, #selected");
  }

  byId("previous").addEventListener("click", () => stepBy(-1));
  byId("next").addEventListener("click", () => stepBy(1));
  byId("play").addEventListener("click", () => (timer ? pause() : play()));
  slider.addEventListener("input", () => {
    select(Number(slider.value), { replace: isSliding });
    isSliding = true;
  });
  slider.addEventListener("change", () => (isSliding = false));
  for (const gesture of ["wheel", "touchmove", "toggle", "click"]) {
    const pauseForReader = ({ target }) => timer && !(gesture === "click" && target.closest("#controls")) && pause();
    addEventListener(gesture, pauseForReader, { passive: true, capture: true });
  }
  addEventListener("keydown", (event) => {
    const move = { ArrowLeft: -1, ArrowRight: 1 }[event.key];
    if (!move || hasModifier(event) || !keysSteer(event)) return;
    event.preventDefault();
    stepBy(move);
    if (event.target.closest(".timeline")) steps[current].querySelector("a").focus({ preventScroll: true });
  });
  addEventListener("scroll", followScroll, { passive: true });
  addEventListener("hashchange", followHistory);

  followHistory();
  // A reload restores the place while the page is still being laid out, so it is read again.
  addEventListener("load", () => requestAnimationFrame(() => {
    if (!scrollY || performance.getEntriesByType("navigation")[0]?.type === "navigate") return;
    settledAt = -Infinity;
    followScroll();
  }));
  return { select, last, get current() { return current; } };
})();
