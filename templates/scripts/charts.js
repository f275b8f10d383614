// The charts are drawn in the page. Plotly, which adds tooltips, loads when one is first used.
{
  // A pointer that only crosses a chart on its way elsewhere is not using it.
  const DWELL_MS = 250;
  const canvases = all("[data-chart]");
  const low = Number(canvases[0].dataset.low);
  const width = Number(canvases[0].dataset.high) - low;
  let plotly;

  async function loadPlotly() {
    const textContent = await (await unpack("plotly")).text();
    document.body.append(element("script", { textContent }));
  }

  async function draw(canvas) {
    await (plotly ??= loadPlotly());
    const style = getComputedStyle(document.body);
    const themed = (_, value) => {
      const variable = typeof value === "string" && /^var\((--\w+)\)$/.exec(value);
      return (variable && style.getPropertyValue(variable[1])) || value;
    };
    const { data: traces, layout } = JSON.parse(byId("figures").textContent, themed)[canvas.dataset.chart];
    layout.font.family = style.fontFamily;
    const config = { displayModeBar: false, displaylogo: false, showSendToCloud: false, responsive: true, doubleClick: false, showTips: false };
    await Plotly.react(canvas.querySelector(".live"), traces, layout, config);
    canvas.classList.add("drawn");
  }

  // By position, so that a click works the same before and after Plotly loads.
  function selectAt(canvas, x) {
    const area = canvas.querySelector(".area").getBoundingClientRect();
    if (!player || x < area.left) return;
    const nearest = Math.round(low + (width * (x - area.left)) / area.width);
    player.select(Math.max(0, Math.min(nearest, player.last)), { scroll: false });
  }

  for (const canvas of canvases) {
    let isUsed = false;
    let dwell = null;
    function useSoon() {
      if (isUsed) return;
      dwell ??= setTimeout(() => {
        isUsed = true;
        draw(canvas);
      }, DWELL_MS);
    }
    canvas.addEventListener("mousemove", useSoon);
    canvas.addEventListener("mouseleave", () => {
      clearTimeout(dwell);
      dwell = null;
    });
    canvas.addEventListener("click", (event) => {
      selectAt(canvas, event.clientX);
      useSoon();
    });
  }
  matchMedia("(prefers-color-scheme: dark)").addEventListener("change", () => all(".drawn").forEach(draw));

  function moveCursors() {
    for (const cursor of all(".cursor")) cursor.style.left = `${(100 * (player.current - low)) / width}%`;
  }
  if (player) {
    document.addEventListener("iteration", moveCursors);
    moveCursors();
  }
}
