// Walks the timeline one card at a time. Each entry of the history keeps its iteration.
const player = (() => {
  const SECONDS_A_STEP = 4;
  const steps = all(".step");
  const slider = byId("slider");
  if (!slider) return null;
  const last = steps.length - 1;
  const opening = Number(slider.defaultValue);
  let current = opening;
  let timer = null;
  let isSliding = false;

  function show(iteration) {
    current = iteration;
    steps.forEach((step, at) => step.classList.toggle("current", at === current));
    all(".tree .node").forEach((node, at) => node.classList.toggle("current", at === current));
    slider.value = current;
    byId("position").value = `${current} of ${last}`;
    byId("previous").setAttribute("aria-disabled", current === 0);
    byId("next").setAttribute("aria-disabled", current === last);
    byId("selected").textContent = current ? `Read edit ${current}` : "Read the baseline";
    byId("selected").href = `#iteration-${current}`;
    document.dispatchEvent(new CustomEvent("iteration"));
  }

  function go(iteration, { replace = false, scroll = true } = {}) {
    if (iteration < 0 || iteration > last) return;
    const record = replace || iteration === current ? "replaceState" : "pushState";
    history[record]({ ...history.state, iteration }, "", `#iteration-${iteration}`);
    show(iteration);
    if (scroll) steps[current].scrollIntoView();
  }

  function pause() {
    clearInterval(timer);
    timer = null;
    byId("play").textContent = "Play";
  }

  function play() {
    // A whole playback adds one entry to the history.
    let replace = current === last;
    go(replace ? 0 : current);
    byId("play").textContent = "Pause";
    timer = setInterval(() => {
      go(current + 1, { replace });
      replace = true;
      if (current === last) pause();
    }, SECONDS_A_STEP * 1000);
  }

  function select(iteration, options) {
    pause();
    go(iteration, options);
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

  // The browser returns to where the reader left, which may be the menu they scrolled up to.
  function returnToCard() {
    const box = linkedStep()?.getBoundingClientRect();
    if (box && (box.bottom < 0 || box.top > innerHeight / 2)) linkedStep().scrollIntoView();
  }

  byId("previous").addEventListener("click", () => select(current - 1));
  byId("next").addEventListener("click", () => select(current + 1));
  byId("play").addEventListener("click", () => (timer ? pause() : play()));
  slider.addEventListener("input", () => {
    select(Number(slider.value), { replace: isSliding });
    isSliding = true;
  });
  slider.addEventListener("change", () => (isSliding = false));
  for (const gesture of ["wheel", "touchmove"]) addEventListener(gesture, () => timer && pause(), { passive: true });
  addEventListener("keydown", (event) => {
    const move = { ArrowLeft: -1, ArrowRight: 1 }[event.key];
    const hasOwnUse = event.defaultPrevented || event.target.matches("input:not([type=checkbox]), select");
    if (!move || hasOwnUse || hasModifier(event)) return;
    event.preventDefault();
    select(current + move);
    if (event.target.closest(".timeline")) steps[current].querySelector("a").focus({ preventScroll: true });
  });
  addEventListener("hashchange", followHistory);
  addEventListener("popstate", () => setTimeout(() => requestAnimationFrame(returnToCard)));

  followHistory();
  return { select, last, get current() { return current; } };
})();
