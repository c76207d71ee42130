// A study's page: every design on two of its figures, and the front as a table.

const STANDINGS = {
  infeasible: ["infeasible", "#e3a3bd", "x", 8], dominated: ["dominated", "#aab5c2", "circle", 8],
  front: ["on the front", ACCENT, "circle", 12], base: ["the base machine", HOT, "star", 18],
};
const significant = (value) => Number(value.toPrecision(4)).toLocaleString("en-US", { maximumSignificantDigits: 4 });

// Seconds and joules are small numbers, so each takes the prefix that suits its largest value.
function rescale({ axes, designs }) {
  for (const axis of axes.filter(([, title]) => /, [sJ]( |$)/.test(title))) {
    const holders = designs.map(({ figures }) => figures).filter((figures) => axis[0] in figures);
    const largest = most(holders.map((figures) => figures[axis[0]]));
    const [prefix, scale] = [["", 1], ["m", 1e-3], ["µ", 1e-6]].find(([, least]) => largest >= 2 * least) ?? ["n", 1e-9];
    axis[1] = axis[1].replace(", ", `, ${prefix}`);
    holders.forEach((figures) => (figures[axis[0]] /= scale));
  }
}

function frontPlot(study, [[x, xTitle], [y, yTitle]], chosen) {
  const mapped = study.designs.filter(({ figures }) => x in figures && y in figures);
  const scale = (name, values = mapped.map(({ figures }) => figures[name]), least = Math.min(...values)) =>
    (least > 0 && most(values) > 10 * least ? "log" : "linear");
  const made = figure({ height: 460, tools: "pan,box_zoom,reset", x_axis_type: scale(x), y_axis_type: scale(y) });
  made.grid.grid_line_color = RULE;
  made.xaxis.axis_label = xTitle;
  made.yaxis.axis_label = yTitle;
  const point = ({ figures }) => ({ x: figures[x], y: figures[y] });
  // The staircase bounds what the front dominates on these two figures alone.
  const stairs = [];
  for (const next of mapped.filter(({ standing }) => standing === "front").map(point).sort((a, b) => a.x - b.x)) {
    if (!stairs.length || next.y < stairs.at(-1).y) stairs.push(next);
  }
  draw(made, "step", stairs, { mode: "after", line_color: PALE, line_width: 2 });
  for (const [standing, [, color, marker, pixels]] of Object.entries(STANDINGS)) {
    const designs = mapped.filter((design) => design.standing === standing);
    draw(made, "scatter", designs.map((design) => ({ ...point(design), tip: `${design.label}\n${design.changes}` })),
      { marker: { value: marker }, size: pixels, fill_color: color, line_color: color });
  }
  draw(made, "scatter", mapped.filter((design) => design === chosen).map(point), { size: 26, fill_color: null, line_color: INK, line_width: 2 });
  return made;
}

async function main() {
  const study = await unpack("study"), axes = [study.axes[0], study.axes[1] ?? study.axes[0]];
  rescale(study);
  const first = ({ figures }) => figures[study.axes[0][0]] ?? Number.MAX_VALUE;
  study.designs.sort((a, b) => first(a) - first(b));
  let chosen;
  const anyMapped = study.designs.some(({ figures }) => axes[0][0] in figures);
  const holder = anyMapped ? plot(() => frontPlot(study, axes, chosen)) : note("No design ran the workloads.");
  const menus = ["Across", "Up"].map((name, way) => el("label.note", {}, `${name} `,
    el("select", { onchange: ({ target }) => ((axes[way] = study.axes[target.selectedIndex]), holder.redraw()) },
      study.axes.map((axis) => el("option", { selected: axis === axes[way] }, axis[1])))));
  const columns = [
    { title: "Design", text: true, value: (design) => design.label, show: (name, design) => [swatch(STANDINGS[design.standing][1]), name] },
    ...study.axes.map(([name, title]) => ({ title, value: (design) => design.figures[name], show: significant })),
    { title: "Changes from the base", wrap: true, value: (design) => design.changes },
  ];
  const among = (...standings) => study.designs.filter(({ standing }) => standings.includes(standing));
  const choose = (design) => ((chosen = design), holder.redraw?.()), others = among("dominated", "infeasible");
  const tally = `${count(among("front").length)} on the front, of ${count(among("front").length + others.length)} designs tried`;
  const key = legend(Object.entries(STANDINGS).filter(([standing]) => among(standing).length).map(([, entry]) => entry));
  document.querySelector("main").append(
    el("header", {}, el("h1", {}, study.name), el("span.soft", {}, tally), el("span.brand", {}, "Tilewright")),
    section("The front", anyMapped && [key, menus], holder),
    section("Designs on the front", null, table(among("front", "base"), columns, { choose })),
    others.length ? section("The others", null, table(others, columns, { choose })) : "");
  await drawPlots();
  document.body.dataset.ready = "front";
}

main();
