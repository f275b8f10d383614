// The compact view's player, which moves the chart's cursor and the picture.
{
  const STEP_MS = 1600;
  const [slider, play] = ["slider", "play"].map(byId);
  const { low, high } = document.querySelector("[data-chart]").dataset;
  let timer = null;

  function show() {
    const iteration = slider.valueAsNumber;
    all(".summary").forEach((summary, at) => (summary.hidden = at !== iteration));
    document.querySelector(".cursor").style.left = `${(100 * (iteration - low)) / (high - low)}%`;
    picture?.show(iteration, 0);
  }

  function pause() {
    clearInterval(timer);
    timer = null;
    play.textContent = "Play";
  }

  play.addEventListener("click", () => {
    if (timer) return pause();
    slider.value = 0;
    play.textContent = "Pause";
    show();
    timer = setInterval(() => {
      slider.stepUp();
      show();
      if (slider.value === slider.max) pause();
    }, STEP_MS);
  });
  slider.addEventListener("input", () => {
    pause();
    show();
  });
  show();
}
