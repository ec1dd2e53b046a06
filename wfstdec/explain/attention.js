// Draws a small heat map for each layer and head, and the chosen one large, with its tokens.
(() => {
  const views = data.attention;
  if (!views.length) return;
  let chosen = { layer: views[0].layers.length - 1, head: 0 };

  // Unpacks a layer's heads, and puts their mean first if there are several.
  function headsOf(view, layer) {
    const bytes = atob(layer.weights);
    const size = view.rows.length * view.columns.length;
    // A byte holds the square root of a weight.
    const weightAt = (index) => (bytes.charCodeAt(index) / 255) ** 2;
    const heads = Array.from({ length: layer.heads }, (_, head) => ({
      name: view.averaged ? "mean" : `${head + 1}`,
      weights: Float32Array.from({ length: size }, (_, cell) => weightAt(head * size + cell)),
    }));
    if (heads.length === 1) return heads;
    const meanAt = (cell) =>
      heads.reduce((sum, head) => sum + head.weights[cell], 0) / heads.length;
    const mean = Float32Array.from({ length: size }, (_, cell) => meanAt(cell));
    return [{ name: "mean", weights: mean }, ...heads];
  }

  function titleOf(layer, head) {
    const name = head.name === "mean" ? "mean of the heads" : `head ${head.name}`;
    return `Layer ${layer.number}, ${name}`;
  }

  // The canvas has one pixel for each weight, and CSS scales it.
  function paint(view, weights) {
    const canvas = html("canvas", { width: view.columns.length, height: view.rows.length });
    const colour = getComputedStyle(document.body).getPropertyValue("--weight");
    const rgb = colour.trim().split(" ").map(Number);
    const image = new ImageData(canvas.width, canvas.height);
    weights.forEach((weight, cell) => image.data.set([...rgb, 255 * Math.sqrt(weight)], 4 * cell));
    canvas.getContext("2d").putImageData(image, 0, 0);
    return canvas;
  }

  function showMap(view, layer, head) {
    const cellSize = Math.max(view.rows.length, view.columns.length) > 30 ? 15 : 22;
    const rowLabels = view.rows.map((token) => html("div", {}, token));
    const columnLabels = view.columns.map((token) => html("div", {}, token));
    const canvas = paint(view, head.weights);
    canvas.style.width = `${cellSize * view.columns.length}px`;
    canvas.style.height = `${cellSize * view.rows.length}px`;

    // The read-out stays when the pointer leaves, as it does after each tap on a touch screen.
    canvas.onpointermove = canvas.onclick = (event) => {
      const row = Math.floor(event.offsetY / cellSize);
      const column = Math.floor(event.offsetX / cellSize);
      if (!rowLabels[row] || !columnLabels[column]) return;
      for (const label of [...rowLabels, ...columnLabels]) label.classList.remove("pointed");
      rowLabels[row].classList.add("pointed");
      columnLabels[column].classList.add("pointed");
      const weight = head.weights[row * view.columns.length + column].toFixed(2);
      const tokens = ` ${view.rows[row]} → ${view.columns[column]}`;
      byId("reading").replaceChildren(html("b", {}, weight), tokens);
    };
    byId("map-title").textContent = titleOf(layer, head);
    byId("reading").replaceChildren(html("small", {}, "Point at a cell to read its weight."));
    byId("map").replaceChildren(html("div", { class: "heat", style: `--cell: ${cellSize}px` },
      html("div", { class: "corner" }),
      html("div", { class: "columns" }, columnLabels),
      html("div", { class: "rows" }, rowLabels),
      canvas));
  }

  function headButton(view, layerIndex, head, headIndex) {
    const layer = view.layers[layerIndex];
    const title = titleOf(layer, head);
    const button = html("button", { "aria-label": title, title }, paint(view, head.weights));
    button.onclick = (event) => {
      chosen = { layer: layerIndex, head: headIndex };
      for (const other of byId("heads").querySelectorAll("button")) {
        other.setAttribute("aria-pressed", other === button);
      }
      showMap(view, layer, head);
      // The page itself clicks a button when it loads, and must not scroll for that.
      if (event.isTrusted) byId("large-map").scrollIntoView({ block: "nearest" });
    };
    return button;
  }

  function showHeads() {
    const view = views[byId("maps").value];
    const headsByLayer = view.layers.map((layer) => headsOf(view, layer));
    const buttons = headsByLayer.map((heads, layerIndex) =>
      heads.map((head, headIndex) => headButton(view, layerIndex, head, headIndex)));
    const headings = html("tr", {},
      html("th", {}, "Head"),
      headsByLayer[0].map(({ name }) => html("th", {}, name)));
    const rows = view.layers.map((layer, layerIndex) => html("tr", {},
      html("th", {}, `Layer ${layer.number}`),
      buttons[layerIndex].map((button) => html("td", {}, button))));
    byId("heads").replaceChildren(html("table", {}, headings, rows));
    // Another model may lack the layer or the head that was chosen.
    const button = buttons[chosen.layer]?.[chosen.head] ?? buttons.at(-1)[0];
    button.click();
  }

  byId("maps").append(...views.map((view, value) =>
    html("option", { value }, `${view.model}: ${view.kind}`)));
  byId("maps").onchange = showHeads;
  matchMedia("(prefers-color-scheme: dark)").onchange = showHeads;
  showHeads();
})();
