// Keeps the chosen hypothesis, and moves it by clicks, buttons and keys.
(() => {
  const { steps } = data.beam;
  if (!steps.length) return;
  const lattice = new Lattice(byId("lattice"), steps, choose);
  const everyNode = steps.flatMap(({ nodes }, step) =>
    nodes.map((node, row) => ({ node, step, row })));
  let chosen = { step: 0, row: 0 };

  function choose(step, row) {
    chosen = { step, row };
    lattice.highlight(step, row);
    byId("slider").value = step + 1;
    byId("step-name").textContent = `Step ${step + 1} of ${steps.length}`;
    byId("back").disabled = step === 0;
    byId("forward").disabled = step === steps.length - 1;
    byId("step").replaceChildren(...beamTables.stepTable(step, row, choose));
    byId("inner").replaceChildren(...beamTables.innerTables(step, row));
    reveal(byId("step"), byId("step").querySelector(".chosen"));
  }

  // The lattice, the controls and the step's table are styled to fit the screen together.
  function scrollToBeam() {
    byId("explorer").scrollIntoView({ block: "nearest" });
  }

  // Going back follows the parent. Going forward prefers the same role, and then any child.
  function goToStep(step) {
    if (!steps[step]) return;
    const current = steps[chosen.step].nodes[chosen.row];
    if (step === chosen.step - 1) return choose(step, current.parent);
    const role = ["reference", "output"].find((mark) => has(current, mark));
    const preferences = [
      (node) => has(node, role),
      (node) => step === chosen.step + 1 && node.parent === chosen.row,
      (node) => has(node, "output"),
    ];
    const rows = preferences.map((isPreferred) => steps[step].nodes.findIndex(isPreferred));
    choose(step, rows.find((row) => row >= 0) ?? 0);
  }

  function isBeamOnScreen() {
    const { top, bottom } = byId("lattice").getBoundingClientRect();
    return top < innerHeight && bottom > 0;
  }

  // The keys work wherever the focus is, unless they have a use there. Up and down still scroll
  // the page while the beam is off screen, and past its first or last row.
  function onKey(event) {
    const hasModifier = event.altKey || event.ctrlKey || event.metaKey || event.shiftKey;
    if (hasModifier || event.target.matches("select, #slider, .scroll")) return;
    const across = { ArrowLeft: -1, ArrowRight: 1 }[event.key];
    const down = { ArrowUp: -1, ArrowDown: 1 }[event.key];
    if (across) {
      goToStep(chosen.step + across);
    } else if (down && isBeamOnScreen() && steps[chosen.step].nodes[chosen.row + down]) {
      choose(chosen.step, chosen.row + down);
    } else {
      return;
    }
    event.preventDefault();
    scrollToBeam();
  }

  document.addEventListener("keydown", onKey);
  byId("slider").max = steps.length;
  byId("slider").oninput = (event) => goToStep(event.target.value - 1);
  byId("back").onclick = () => goToStep(chosen.step - 1);
  byId("forward").onclick = () => goToStep(chosen.step + 1);
  byId("lattice").onclick = scrollToBeam;
  for (const button of document.querySelectorAll("[data-finished]")) {
    const rank = Number(button.dataset.finished);
    const { step, row } = everyNode.find(({ node }) => node.finished === rank);
    button.onclick = () => {
      choose(step, row);
      scrollToBeam();
    };
  }

  // The page opens where the reference fell off, or else at the output's last token.
  const opening = everyNode.find(({ node }) => has(node, "lost"))
    ?? everyNode.findLast(({ node }) => has(node, "output") && !has(node, "ended"))
    ?? everyNode.at(-1);
  choose(opening.step, opening.row);
})();
