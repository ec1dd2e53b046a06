// Makes the table of one step's hypotheses, and the tables of one hypothesis's inner beams.
const beamTables = (() => {
  const { members, required, steps } = data.beam;
  const MOST_TOKENS = 60;
  const MOST_TERMS_IN_A_ROW = 4;
  const isNested = steps.some(({ nodes }) => nodes.some((node) => node.inner.length));

  // A narrow screen has no row of headings, and shows each cell's label instead.
  const cell = (label, content) => html("td", { class: "n", "data-label": label }, content);
  const rankCell = (rank) => html("td", { class: "n rank" }, rank);
  const heading = (text, style = "n") => html("th", { class: style }, text);
  const note = (text) => html("p", { class: "note" }, text);
  const noteOfHidden = (count) => (count ? [note(`${count} more not shown.`)] : []);

  function table(headings, rows) {
    return html("table", { class: "stacked" }, html("tr", { class: "headings" }, headings), rows);
  }

  // The first `shared` tokens are dimmed, since every row of the table has them.
  function tokensCell(tokens, isCut, shared, pending = "") {
    const spans = tokens.map(({ token, nonterminal }, index) => {
      const span = html("span", {}, token);
      span.classList.toggle("nonterminal", nonterminal);
      span.classList.toggle("shared", index < shared);
      span.classList.toggle("last", index === tokens.length - 1);
      return [span, " "];
    });
    if (pending) spans.push(html("span", { class: "pending" }, `${pending}…`));
    const line = html("span", {}, isCut ? "… " : "", spans);
    return html("td", { class: "tokens wide" }, html("div", {}, line));
  }

  function sharedLength(lists) {
    if (lists.length < 2) return 0;
    const differs = ({ token }, index) => lists.some((list) => list[index]?.token !== token);
    const first = lists[0].findIndex(differs);
    return first < 0 ? lists[0].length : first;
  }

  function lastTokens(step, node) {
    const tokens = [];
    while (node && tokens.length < MOST_TOKENS) {
      tokens.unshift({ token: node.token, nonterminal: has(node, "nonterminal") });
      step -= 1;
      node = steps[step]?.nodes[node.parent];
    }
    return tokens;
  }

  // With many terms, only the chosen row has room to list them.
  function termsCell(node, isChosen) {
    const isShort = required.length <= MOST_TERMS_IN_A_ROW;
    const chips = required.map((label, index) => {
      const isMet = node.met.includes(index);
      if (isMet) return [html("span", { class: "term met" }, `✓ ${label}`), " "];
      return [html("span", { class: "term" }, label), " "];
    });
    const count = isShort ? "" : `${node.met.length} of ${required.length} `;
    return html("td", { class: "terms" }, html("div", {}, count, isShort || isChosen ? chips : []));
  }

  function fate(step, row) {
    const node = steps[step].nodes[row];
    const next = steps[step + 1];
    if (has(node, "lost")) return node.total === null ? "refused" : "fell off";
    if (has(node, "ended")) return `ended, score ${number(node.score, 3)}`;
    if (!next) return "search stopped";
    const goesOn = next.nodes.some((child) => child.parent === row && !has(child, "lost"));
    // A child may be among the hidden hypotheses.
    return goesOn || next.hidden ? "" : "goes no further";
  }

  function stepTable(step, chosenRow, onChoose) {
    const { nodes, hidden } = steps[step];
    const prefixes = nodes.map((node) => lastTokens(step, node));
    const shared = sharedLength(prefixes);
    const rows = nodes.map((node, row) => {
      const roles = ["output", "reference"].filter((mark) => has(node, mark));
      const line = html("tr", { class: row === chosenRow ? "hypothesis chosen" : "hypothesis" },
        rankCell(node.rank ?? ""),
        tokensCell(prefixes[row], step >= MOST_TOKENS, shared),
        required.length ? termsCell(node, row === chosenRow) : [],
        node.parts.map((part, member) => cell(members[member], number(part))),
        cell("total", html("b", {}, number(node.total))),
        html("td", { class: "fate" },
          roles.map((role) => [html("b", { class: role }, role), " "]),
          html("small", {}, fate(step, row))));
      line.onclick = () => onChoose(step, row);
      return line;
    });
    const headings = [
      heading("#"),
      heading("Hypothesis; weighted scores of its last token", "wide"),
      required.length ? heading("Required", "") : [],
      members.map((name) => heading(name)),
      heading("Total"),
      heading(""),
    ];
    return [table(headings, rows), ...noteOfHidden(hidden)];
  }

  function innerTable({ member, paths, hidden }, subtitle) {
    const lists = paths.map(({ tokens, nonterminals }) =>
      tokens.map((token, index) => ({ token, nonterminal: nonterminals[index] === "1" })));
    const shared = sharedLength(lists);
    const rows = paths.map((path, index) => html("tr", {},
      rankCell(index + 1),
      tokensCell(lists[index], path.skipped > 0, shared, path.pending),
      cell("score so far", number(path.score))));
    const title = html("h3", {}, `Inner beam of ${members[member]} `, html("small", {}, subtitle));
    const headings = [heading("#"), heading("Path", "wide"), heading("Score so far")];
    const parts = rows.length ? [title, table(headings, rows)] : [title];
    if (paths.some((path) => path.pending)) {
      parts.push(note("Boxed text is in a token that may go on, and is not yet paid for."));
    }
    return [...parts, ...noteOfHidden(hidden)];
  }

  // A hypothesis that has ended, or was refused, has no inner beam. Its parent's is shown instead.
  function innerTables(step, row) {
    const node = steps[step].nodes[row];
    if (node.inner.length || !isNested) {
      return node.inner.flatMap((beam) => innerTable(beam, "for the chosen hypothesis"));
    }
    const before = steps[step - 1]?.nodes[node.parent].inner ?? [];
    const reason = node.total === null
      ? `There is no inner beam after ${node.token}, which is refused.`
      : `The inner beam ends at ${node.token}: its paths are completed, and the best counts.`;
    return [...before.flatMap((beam) => innerTable(beam, `before ${node.token}`)), note(reason)];
  }

  return { stepTable, innerTables };
})();
