// The threshold below which the classifier abstains, dragged on the curve or by its slider.
if (byId("threshold")) {
  const figure = document.querySelector("[data-thresholds]");
  const [slider, canvas] = [byId("threshold"), figure.querySelector(".canvas")];
  const thresholds = JSON.parse(figure.dataset.thresholds).map(([, answered, right, confidence]) => ({ confidence, answered, right }));
  const [low, high, rows] = [Number(figure.dataset.low), Number(figure.dataset.high), thresholds.at(-1).answered];

  function show() {
    const { confidence, answered, right } = thresholds[slider.valueAsNumber];
    const [coverage, accuracy] = [(100 * answered) / rows, right / answered];
    const figures = [confidence, `${Math.round(coverage)}%`, `${(100 * accuracy).toFixed(1)}%`, `${right.toLocaleString("en")} of ${answered.toLocaleString("en")}`];
    all("#coverage .reading > *").forEach((node, at) => (node.textContent = figures[at]));
    slider.ariaValueText = `confidence ${figures[0]}`;
    byId("threshold-point").setAttribute("cx", `${coverage}%`);
    byId("threshold-point").setAttribute("cy", `${(100 * (high - accuracy)) / (high - low)}%`);
    byId("abstained").setAttribute("x", `${coverage}%`);
    byId("abstained").setAttribute("width", `${100 - coverage}%`);
  }

  function dragTo({ clientX }) {
    const { left, width } = canvas.querySelector(".area").getBoundingClientRect();
    const distances = thresholds.map(({ answered }) => Math.abs(answered - (rows * (clientX - left)) / width));
    slider.value = distances.indexOf(Math.min(...distances));
    show();
  }

  canvas.addEventListener("pointerdown", (event) => {
    canvas.setPointerCapture(event.pointerId);
    dragTo(event);
  });
  canvas.addEventListener("pointermove", (event) => canvas.hasPointerCapture(event.pointerId) && dragTo(event));
  slider.addEventListener("input", show);
}
