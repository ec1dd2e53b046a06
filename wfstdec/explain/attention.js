// A small heat map for each layer and head, and a large one with its tokens.
(() => {
  const views = data.attention;
  if (!views.length) return;
  let chosen = { layer: 0, head: 0 };

  // A layer's heads, after their mean if there are several. A byte is a weight's square root.
  function headsOf(view, layer) {
    const bytes = atob(layer.weights), size = view.rows.length * view.columns.length;
    const heads = Array.from({ length: layer.heads }, (_, head) => ({
      name: view.averaged ? "mean" : `${head + 1}`,
      weights: new Float32Array(size).map((_, at) => (bytes.charCodeAt(head * size + at) / 255) ** 2),
    }));
    if (heads.length === 1) return heads;
    const mean = (_, at) => heads.reduce((sum, head) => sum + head.weights[at], 0) / heads.length;
    return [{ name: "mean", weights: heads[0].weights.map(mean) }, ...heads];
  }

  function painted(view, weights) {
    const canvas = html("canvas", { width: view.columns.length, height: view.rows.length });
    const colour = getComputedStyle(document.body).getPropertyValue("--weight").trim().split(" ").map(Number);
    const image = new ImageData(canvas.width, canvas.height);
    weights.forEach((weight, at) => {
      image.data.set(colour, 4 * at);
      image.data[4 * at + 3] = 255 * Math.sqrt(weight);
    });
    canvas.getContext("2d").putImageData(image, 0, 0);
    return canvas;
  }

  function showMap(view, layer, { name, weights }) {
    const size = Math.max(view.rows.length, view.columns.length) > 30 ? 15 : 22;
    const [rows, columns] = [view.rows, view.columns].map((names) => names.map((each) => html("div", {}, each)));
    const canvas = painted(view, weights);
    const title = `Layer ${layer.number}, ${name === "mean" ? "mean of the heads" : `head ${name}`}`;
    Object.assign(canvas.style, { width: `${size * columns.length}px`, height: `${size * rows.length}px` });
    const clear = () => {
      for (const label of byId("map").querySelectorAll(".pointed")) label.className = "";
      byId("reading").textContent = title;
    };
    canvas.onpointerleave = clear;
    canvas.onpointermove = canvas.onclick = (event) => {
      const row = Math.floor(event.offsetY / size), column = Math.floor(event.offsetX / size);
      if (!rows[row] || !columns[column]) return;
      clear();
      rows[row].className = columns[column].className = "pointed";
      const weight = weights[row * columns.length + column].toFixed(2);
      byId("reading").append(`: ${view.rows[row]} → ${view.columns[column]}  ${weight}`);
    };
    byId("map").replaceChildren(html("div", { class: "heat", style: `--cell: ${size}px` },
      html("div"), html("div", { class: "columns" }, columns), html("div", { class: "rows" }, rows), canvas));
    clear();
  }

  function showHeads() {
    const view = views[byId("maps").value];
    const layers = view.layers.map((layer) => headsOf(view, layer));
    const buttons = layers.map((heads, layer) => heads.map((own, head) => {
      const label = `Layer ${view.layers[layer].number}, head ${own.name}`;
      const button = html("button", { "aria-label": label, title: label }, painted(view, own.weights));
      button.onclick = () => {
        chosen = { layer, head };
        for (const other of buttons.flat()) other.setAttribute("aria-pressed", other === button);
        showMap(view, view.layers[layer], own);
      };
      return button;
    }));
    const top = html("tr", {}, html("th", {}, "Head"), layers[0].map(({ name }) => html("th", {}, name)));
    const rows = buttons.map((own, layer) =>
      html("tr", {}, html("th", {}, `Layer ${view.layers[layer].number}`), own.map((each) => html("td", {}, each))));
    byId("heads").replaceChildren(html("table", {}, top, rows));
    (buttons[chosen.layer]?.[chosen.head] ?? buttons.at(-1)[0]).click();
  }

  byId("maps").append(...views.map((view, value) => html("option", { value }, `${view.model}: ${view.kind}`)));
  byId("maps").onchange = showHeads;
  matchMedia("(prefers-color-scheme: dark)").onchange = showHeads;
  chosen.layer = views[0].layers.length - 1;
  showHeads();
})();
