// The lattice of the outer beam, the table of one step, and the inner beams of one hypothesis.
(() => {
  const { members, steps } = data.beam;
  if (!steps.length) return;
  const HEIGHT = 32, PITCH = 39, GAP = 22, TOP = 22, CHARACTER = 7.3, MOST_TOKENS = 40;
  const has = (node, mark) => node.marks.includes(mark);
  const textWidth = (text) => CHARACTER * [...text].reduce((n, c) => n + (c >= "\u2e80" ? 2 : 1), 0);
  const band = svg("rect", { class: "band", y: 0, rx: 6 });
  let now = { step: 0, row: 0 };

  function drawLattice() {
    const edges = [], marked = [], boxes = [];
    let x = GAP / 2, rows = 0;
    steps.forEach((step, index) => {
      const labels = step.nodes.flatMap((node) => [node.token, number(node.total)]);
      const width = Math.max(...labels.map(textWidth)) + 12, middle = x + width / 2;
      const before = steps[index - 1];
      Object.assign(step, { x, width });
      boxes.push(svg("text", { class: "small", x: middle, y: 14 }, index + 1));
      step.nodes.forEach((node, row) => {
        const y = TOP + row * PITCH, marks = node.marks.join(" ");
        if (before) {
          const from = TOP + node.parent * PITCH + HEIGHT / 2, to = y + HEIGHT / 2, bend = x - GAP / 2;
          const d = `M${x - GAP} ${from}C${bend} ${from} ${bend} ${to} ${x} ${to}`;
          const list = has(node, "output") || has(node, "reference") ? marked : edges;
          list.push(svg("path", { class: marks, d }));
        }
        node.box = svg("g", { class: `node ${marks}` },
          svg("rect", { x, y, width, height: HEIGHT, rx: has(node, "ended") ? HEIGHT / 2 : 5 }),
          svg("text", { x: middle, y: y + 14 }, node.token),
          svg("text", { class: "small", x: middle, y: y + 27 }, number(node.total)));
        if (has(node, "words")) node.box.append(svg("circle", { cx: x + width - 2, cy: y + 2, r: 4 }));
        node.box.onclick = () => choose(index, row);
        boxes.push(node.box);
      });
      if (step.hidden) {
        const y = TOP + step.nodes.length * PITCH + 10;
        boxes.push(svg("text", { class: "small", x: middle, y }, `+${step.hidden}`));
      }
      rows = Math.max(rows, step.nodes.length + (step.hidden ? 0.5 : 0));
      x += width + GAP;
    });
    const height = TOP + rows * PITCH;
    band.setAttribute("height", height);
    byId("lattice").append(svg("svg", { width: x - GAP / 2, height }, band, edges, marked, boxes));
  }

  // Tokens before `shared` are dimmed, since every row of the table has them.
  function tokenList(tokens, isCut, shared) {
    const spans = tokens.map(({ token, nonterminal }, at) => {
      const names = [nonterminal && "nonterminal", at < shared && "shared", at === tokens.length - 1 && "last"];
      return [html("span", { class: names.filter(Boolean).join(" ") }, token), " "];
    });
    return html("td", { class: "tokens" }, isCut ? "… " : "", spans);
  }

  function sharedStart(lists) {
    const same = (at) => lists.every((list) => at < list.length && list[at].token === lists[0][at].token);
    let count = 0;
    while (lists.length > 1 && same(count)) count++;
    return count;
  }

  function prefix(step, node) {
    const tokens = [];
    for (; node && tokens.length < MOST_TOKENS; node = steps[--step]?.nodes[node.parent]) {
      tokens.unshift({ token: node.token, nonterminal: has(node, "nonterminal") });
    }
    return tokens;
  }

  function fate(node, row) {
    if (has(node, "lost")) return "fell off";
    if (has(node, "ended")) return `ended, score ${number(node.score, 3)}`;
    if (steps[now.step + 1]?.nodes.some((next) => next.parent === row && !has(next, "lost"))) return "";
    if (now.step === steps.length - 1) return "search stopped";
    return steps[now.step + 1].hidden ? "" : "goes no further";
  }

  const cell = (text) => html("td", { class: "n" }, text);
  const heading = (text) => html("th", { class: "n" }, text);
  const more = (count) => (count ? html("p", { class: "note" }, `${count} more not shown.`) : "");

  function showStep() {
    const { nodes, hidden } = steps[now.step];
    const prefixes = nodes.map((node) => prefix(now.step, node)), shared = sharedStart(prefixes);
    const rows = nodes.map((node, row) => {
      const roles = ["output", "reference"].filter((mark) => has(node, mark));
      const line = html("tr", { "data-row": row, class: row === now.row ? "chosen" : "" },
        cell(node.rank ?? ""),
        tokenList(prefixes[row], now.step >= MOST_TOKENS, shared),
        node.parts.map((part) => cell(number(part))),
        cell(html("b", {}, number(node.total))),
        html("td", {}, roles.map((role) => [html("b", { class: role }, role), " "]), html("small", {}, fate(node, row))));
      line.onclick = () => choose(now.step, row);
      return line;
    });
    const top = html("tr", {}, heading("#"),
      html("th", { class: "wide" }, "Hypothesis; weighted scores of its last token"),
      members.map(heading), heading("Total"), html("th"));
    byId("step").replaceChildren(html("table", {}, top, rows), more(hidden));
  }

  function innerBeam({ member, paths, hidden }) {
    const lists = paths.map((path) =>
      path.tokens.map((token, at) => ({ token, nonterminal: path.nonterminals[at] === "1" })));
    const shared = sharedStart(lists);
    const rows = paths.map((path, at) => {
      const tokens = tokenList(lists[at], path.skipped > 0, shared);
      if (path.pending) tokens.append(html("span", { class: "pending" }, `${path.pending}…`));
      return html("tr", {}, cell(at + 1), tokens, cell(number(path.score)));
    });
    const top = html("tr", {}, heading("#"), html("th", { class: "wide" }, "Path"), heading("Score so far"));
    const isPending = paths.some((path) => path.pending);
    return [
      html("h3", {}, `Inner beam of ${members[member]} `, html("small", {}, "for the chosen hypothesis")),
      html("div", { class: "scroll" }, html("table", {}, top, rows)),
      isPending ? html("p", { class: "note" }, "Boxed text is in a token that may go on, and is not yet paid for.") : "",
      more(hidden),
    ];
  }

  function choose(index, row) {
    steps[now.step].nodes[now.row].box.classList.remove("chosen");
    now = { step: index, row };
    const step = steps[index], node = step.nodes[row], view = byId("lattice");
    node.box.classList.add("chosen");
    filled(band, { x: step.x - GAP / 3, width: step.width + (2 * GAP) / 3 }, []);
    if (step.x < view.scrollLeft || step.x + step.width > view.scrollLeft + view.clientWidth) {
      view.scrollLeft = step.x + step.width / 2 - view.clientWidth / 2;
    }
    byId("slider").value = index + 1;
    byId("step-name").textContent = `Step ${index + 1} of ${steps.length}`;
    byId("back").disabled = index === 0;
    byId("on").disabled = index === steps.length - 1;
    showStep();
    byId("inner").replaceChildren(...node.inner.flatMap(innerBeam));
  }

  // A step to either side follows the chosen hypothesis as far as it goes.
  function go(index) {
    if (!steps[index]) return;
    const nodes = steps[index].nodes, from = steps[now.step].nodes[now.row];
    if (index === now.step - 1) return choose(index, from.parent);
    const role = ["reference", "output"].find((mark) => has(from, mark));
    const follows = (node) => index === now.step + 1 && node.parent === now.row;
    const tests = [(node) => has(node, role), follows, (node) => has(node, "output"), () => true];
    choose(index, tests.map((test) => nodes.findIndex(test)).find((row) => row >= 0));
  }

  drawLattice();
  byId("slider").max = steps.length;
  byId("slider").oninput = (event) => go(event.target.value - 1);
  byId("back").onclick = () => go(now.step - 1);
  byId("on").onclick = () => go(now.step + 1);
  byId("lattice").onkeydown = (event) => {
    const across = { ArrowLeft: -1, ArrowRight: 1 }[event.key], down = { ArrowUp: -1, ArrowDown: 1 }[event.key];
    if (across) go(now.step + across);
    if (down && steps[now.step].nodes[now.row + down]) choose(now.step, now.row + down);
    if (across || down) event.preventDefault();
  };

  // The page opens where the reference fell off, or else at the output's last token.
  const places = steps.flatMap(({ nodes }, index) => nodes.map((node, row) => ({ node, index, row })));
  const first = places.find(({ node }) => has(node, "lost"))
    ?? places.findLast(({ node }) => has(node, "output") && !has(node, "ended"))
    ?? places.at(-1);
  choose(first.index, first.row);
})();
