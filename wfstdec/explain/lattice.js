// Draws the outer beam as a lattice: a column for each step, and a box for each hypothesis.
class Lattice {
  // These are in pixels.
  static BOX_HEIGHT = 32;
  static ROW_PITCH = 39;
  static COLUMN_GAP = 22;
  static TOP = 22;
  static CHARACTER_WIDTH = 7.3;

  // `onChoose` is called with the step and the row of a box that is clicked.
  constructor(container, steps, onChoose) {
    this.container = container;
    this.band = svg("rect", { class: "band", y: 0, rx: 6 });
    this.columns = [];
    const edges = [];
    const labels = [];
    let x = Lattice.COLUMN_GAP / 2;
    steps.forEach(({ nodes, hidden }, step) => {
      const texts = nodes.flatMap((node) => [node.token, Lattice.caption(node)]);
      const width = Math.max(...texts.map(Lattice.textWidth)) + 12;
      const boxes = nodes.map((node, row) => Lattice.box(node, x, row, width));
      boxes.forEach((box, row) => box.addEventListener("click", () => onChoose(step, row)));
      if (step > 0) edges.push(...nodes.map((node, row) => Lattice.edge(node, x, row)));
      const middle = x + width / 2;
      labels.push(svg("text", { class: "small", x: middle, y: 14 }, step + 1));
      if (hidden) {
        const y = Lattice.top(nodes.length) + 10;
        labels.push(svg("text", { class: "small", x: middle, y }, `+${hidden}`));
      }
      this.columns.push({ x, width, boxes });
      x += width + Lattice.COLUMN_GAP;
    });

    const rows = Math.max(...steps.map(({ nodes, hidden }) => nodes.length + (hidden ? 0.5 : 0)));
    const size = { width: x - Lattice.COLUMN_GAP / 2, height: Lattice.top(rows) };
    this.band.setAttribute("height", size.height);
    // The output's and the reference's edges come last, so that they are drawn on top.
    const isMarked = (edge) => edge.matches(".output, .reference");
    edges.sort((first, second) => isMarked(first) - isMarked(second));
    const boxes = this.columns.map((column) => column.boxes);
    container.append(svg("svg", size, this.band, edges, labels, boxes));
  }

  highlight(step, row) {
    const { x, width, boxes } = this.columns[step];
    const margin = Lattice.COLUMN_GAP / 3;
    setAttributes(this.band, { x: x - margin, width: width + 2 * margin });
    this.container.querySelector(".chosen")?.classList.remove("chosen");
    boxes[row].classList.add("chosen");
    reveal(this.container, boxes[row]);
  }

  static top(row) {
    return Lattice.TOP + row * Lattice.ROW_PITCH;
  }

  // Characters from the CJK blocks on are twice as wide.
  static textWidth(text) {
    const wide = [...text].filter((character) => character >= "\u2e80");
    return Lattice.CHARACTER_WIDTH * ([...text].length + wide.length);
  }

  static caption(node) {
    return number(node.total) + (node.met.length ? ` ✓${node.met.length}` : "");
  }

  static box(node, x, row, width) {
    const y = Lattice.top(row);
    const height = Lattice.BOX_HEIGHT;
    const middle = x + width / 2;
    return svg("g", { class: `node ${node.marks.join(" ")}` },
      svg("rect", { x, y, width, height, rx: has(node, "ended") ? height / 2 : 5 }),
      svg("text", { x: middle, y: y + 14 }, node.token),
      svg("text", { class: "small", x: middle, y: y + 27 }, Lattice.caption(node)),
      has(node, "words") ? svg("circle", { cx: x + width - 2, cy: y + 2, r: 4 }) : []);
  }

  static edge(node, x, row) {
    const from = Lattice.top(node.parent) + Lattice.BOX_HEIGHT / 2;
    const to = Lattice.top(row) + Lattice.BOX_HEIGHT / 2;
    const bend = x - Lattice.COLUMN_GAP / 2;
    const d = `M${x - Lattice.COLUMN_GAP} ${from}C${bend} ${from} ${bend} ${to} ${x} ${to}`;
    return svg("path", { class: node.marks.join(" "), d });
  }
}
