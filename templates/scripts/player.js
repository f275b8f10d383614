// Shows one iteration at a time. The address names it, so links and Back work.
const player = (() => {
  const SECONDS_A_STEP = 2.5;
  const steps = [...document.querySelectorAll(".step")];
  const slider = byId("slider");
  const last = steps.length - 1;
  const opening = Number(slider.defaultValue);
  let current = opening;
  let timer = null;
  let isSliding = false;

  function show(iteration) {
    current = iteration;
    steps.forEach((step, at) => step.classList.toggle("current", at === current));
    slider.value = current;
    byId("position").value = `${current} of ${last}`;
    byId("previous").setAttribute("aria-disabled", current === 0);
    byId("next").setAttribute("aria-disabled", current === last);
    const summary = steps[current].querySelector("h3").textContent;
    byId("selected").textContent = `Read iteration ${current}: ${summary}`;
    byId("selected").href = `#iteration-${current}`;
    document.dispatchEvent(new CustomEvent("iteration", { detail: current }));
  }

  function go(iteration, { replace = false } = {}) {
    if (iteration < 0 || iteration > last || iteration === current) return;
    const box = byId("steps").getBoundingClientRect();
    const isReading = box.top < 0 && box.bottom > 0;
    history[replace ? "replaceState" : "pushState"](null, "", `#iteration-${iteration}`);
    show(iteration);
    if (isReading) steps[current].scrollIntoView();
  }

  function pause() {
    clearInterval(timer);
    timer = null;
    byId("play").textContent = "Play";
  }

  function play() {
    // A whole playback adds one entry to the history.
    let replace = current === last;
    if (replace) go(0);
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

  function followAddress() {
    const linked = steps.findIndex((step) => `#${step.id}` === location.hash);
    if (linked >= 0 || !location.hash) show(linked >= 0 ? linked : opening);
    return linked >= 0;
  }

  byId("previous").addEventListener("click", () => select(current - 1));
  byId("next").addEventListener("click", () => select(current + 1));
  byId("play").addEventListener("click", () => (timer ? pause() : play()));
  slider.addEventListener("input", () => {
    select(Number(slider.value), { replace: isSliding });
    isSliding = true;
  });
  slider.addEventListener("change", () => (isSliding = false));
  addEventListener("keydown", (event) => {
    const move = { ArrowLeft: -1, ArrowRight: 1 }[event.key];
    const scroller = event.target.closest(".scroll");
    const hasOwnUse = event.target.matches("input, select") || scroller?.scrollWidth > scroller?.clientWidth;
    if (!move || hasOwnUse || event.altKey || event.ctrlKey || event.metaKey || event.shiftKey) return;
    event.preventDefault();
    const wasInStep = steps[current].contains(event.target);
    select(current + move);
    if (wasInStep) steps[current].querySelector("a").focus({ preventScroll: true });
  });
  // The step must be showing before the browser scrolls to it.
  addEventListener("click", (event) => {
    const link = event.target.closest('a[href^="#iteration-"]');
    if (link) show(Number(link.hash.replace("#iteration-", "")));
  });
  addEventListener("hashchange", () => {
    pause();
    followAddress();
  });

  show(current);
  if (followAddress()) steps[current].scrollIntoView();
  return { select, last, get current() { return current; } };
})();
