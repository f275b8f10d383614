// Ties the charts to the player, then swaps each static drawing for Plotly's.
{
  const canvases = [...document.querySelectorAll("[data-chart]")];
  const low = Number(canvases[0].dataset.low);
  const width = Number(canvases[0].dataset.high) - low;

  function moveCursors() {
    const left = `${(100 * (player.current - low)) / width}%`;
    for (const cursor of document.querySelectorAll(".cursor")) {
      cursor.style.left = left;
      cursor.textContent = player.current;
    }
  }
  document.addEventListener("iteration", moveCursors);
  moveCursors();

  // By position, so that a click works the same before and after Plotly loads.
  for (const canvas of canvases) {
    canvas.addEventListener("click", (event) => {
      const area = canvas.querySelector(".area").getBoundingClientRect();
      if (event.clientX < area.left) return;
      const nearest = Math.round(low + (width * (event.clientX - area.left)) / area.width);
      player.select(Math.max(0, Math.min(nearest, player.last)));
    });
  }

  async function draw() {
    const style = getComputedStyle(document.body);
    const themed = (_, value) => {
      const variable = typeof value === "string" && /^var\((--\w+)\)$/.exec(value);
      return (variable && style.getPropertyValue(variable[1])) || value;
    };
    const figures = JSON.parse(byId("figures").textContent, themed);
    const config = { displayModeBar: false, displaylogo: false, showSendToCloud: false, responsive: true, doubleClick: false, showTips: false };
    for (const canvas of canvases) {
      const { data: traces, layout } = figures[canvas.dataset.chart];
      layout.font.family = style.fontFamily;
      await Plotly.react(canvas.querySelector(".live"), traces, layout, config);
      canvas.classList.add("drawn");
      await new Promise((resolve) => setTimeout(resolve));
    }
  }

  async function loadPlotly() {
    const textContent = await (await unpack("plotly")).text();
    document.body.append(element("script", { textContent }));
    await draw();
    matchMedia("(prefers-color-scheme: dark)").addEventListener("change", draw);
  }

  // Evaluating Plotly holds the main thread, so it waits for the first paint.
  addEventListener("load", () => requestAnimationFrame(() => setTimeout(loadPlotly, 100)));
}
