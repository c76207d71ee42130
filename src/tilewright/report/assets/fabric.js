// A CGRA's configurations: the CDFG by cycle, beside its placement and routes. Choosing a node marks it in both.

const nodeColor = (node) => (node.memory ? SERIES[1] : node.operation === "lut" ? SERIES[2] : ACCENT);
const nodeTip = (node, index) => `${index}: ${node.operation} ${node.label}  ${place(node.where)}\non ${node.unit}, in cycle ${node.cycle}`;
const touches = (edge, chosen) => edge.source === chosen || edge.target === chosen;
const edgeStyle = (edge, chosen) => ({
  line_color: touches(edge, chosen) ? HOT : edge.distance ? SERIES[3] : "#8794a3",
  line_width: touches(edge, chosen) ? 2.5 : 1.3,
});

// A row for each cycle in which something starts. A value runs down its own column to its last use, so each node takes
// the column nearest its operands that no value is running down, if there is one.
function layOut({ nodes, edges }) {
  const cycles = distinct(nodes.map((node) => node.cycle)).sort((a, b) => a - b);
  const row = nodes.map((node) => cycles.indexOf(node.cycle)), lastUse = [...row], operands = nodes.map(() => []);
  for (const { source, target } of edges.filter((edge) => row[edge.source] < row[edge.target])) {
    operands[target].push(source);
    lastUse[source] = Math.max(lastUse[source], row[target]);
  }
  const width = Math.max(most(cycles.map((_, y) => row.filter((own) => own === y).length)), 7), x = [];
  const columns = Array.from({ length: width }, () => ({ taken: -1, until: -1 }));
  for (const index of [...nodes.keys()].sort((a, b) => row[a] - row[b] || operands[b].length - operands[a].length)) {
    const costs = columns.map(({ taken, until }, at) => (taken === row[index] ? Infinity :
      100 * (until > row[index]) + sum(operands[index].map((other) => Math.abs(x[other] - at))) + Math.abs(at - (width - 1) / 2) / 10));
    const column = columns[(x[index] = costs.indexOf(Math.min(...costs)))];
    Object.assign(column, { taken: row[index], until: Math.max(column.until, lastUse[index]) });
  }
  return { cycles, width, at: nodes.map((_, index) => [x[index] + 0.5, row[index]]) };
}

function edgeCurves([x0, y0], [x1, y1]) {
  if (y1 <= y0) return [{ x0, y0, x1, y1, cx0: x0 + 0.8, cy0: y0 + 0.6, cx1: x1 + 0.8, cy1: y1 - 0.6 }];
  const turn = y1 - 1;
  return [
    { x0, y0, x1: x0, y1: turn, cx0: x0, cy0: y0, cx1: x0, cy1: turn },
    { x0, y0: turn, x1, y1, cx0: x0, cy0: y1 - 0.3, cx1: x1, cy1: turn + 0.3 },
  ];
}

function graphPlot(mapping, chosen, choose, pixels) {
  const { cycles, width, at } = layOut(mapping), height = Math.max(cycles.length * 34, 520);
  const made = diagram({ height, x_range: range(-0.1, width + 0.1), y_range: range(cycles.length - 0.4, -0.6), y_axis_type: "linear" });
  made.yaxis.ticker = new Bokeh.FixedTicker({ ticks: [...cycles.keys()] });
  made.yaxis.major_label_overrides = new Map(cycles.map((cycle, row) => [row, String(cycle)]));
  made.yaxis.axis_label = "cycle";
  const curves = (edge) => edgeCurves(at[edge.source], at[edge.target]).map((curve) => ({ ...curve, ...edgeStyle(edge, chosen) }));
  draw(made, "bezier", mapping.edges.filter((edge) => !edge.order).flatMap(curves));
  draw(made, "bezier", mapping.edges.filter((edge) => edge.order).flatMap(curves), { line_dash: { value: "dashed" } });
  const box = { width: Math.min(0.92, (96 * width) / pixels), height: (19 * cycles.length) / height, border_radius: 5, line_color: null };
  draw(made, "rect", mapping.nodes.map((node, index) =>
    ({ x: at[index][0], y: at[index][1], fill_color: index === chosen ? HOT : nodeColor(node), tip: nodeTip(node, index) })), box);
  const room = Math.floor((box.width * pixels) / width / 6.2);
  label(made, mapping.nodes.map((node, index) =>
    ({ x: at[index][0], y: at[index][1], text: `${index} ${node.operation} ${node.label === String(index) ? "" : node.label}`.trim().slice(0, room) })), 10, { text_color: "white" });
  onTap(made, (x, y) => choose(at.findIndex(([a, b]) => Math.abs(a - x) < 0.5 && Math.abs(b - y) < 0.5)));
  return made;
}

function placementPlot(fabric, { nodes, edges }, chosen, choose, pixels) {
  const [columns, bottom] = [0, 1].map((way) => most(fabric.map(({ at }) => at[way])) + 1), top = Math.min(...fabric.map(({ at }) => at[1]));
  const height = Math.round(Math.min((pixels / columns) * (bottom - top), 560));
  const made = diagram({ height, x_range: range(-0.65, columns - 0.35), y_range: range(bottom - 0.4, top - 0.6) });
  const routes = edges.filter((edge) => edge.route.length).sort((a, b) => touches(a, chosen) - touches(b, chosen));
  draw(made, "multi_line", routes.map((edge) => {
    const points = [nodes[edge.source].at, ...edge.route, nodes[edge.target].at], lane = (((edge.source * 3) % 7) - 3) * 0.028;
    const tip = `${edge.source} ${nodes[edge.source].operation} → ${edge.target} ${nodes[edge.target].operation}`;
    return { xs: points.map(([x]) => x + lane), ys: points.map(([, y]) => y + lane), ...edgeStyle(edge, chosen), tip };
  }), { line_join: "round" });
  const sites = fabric.map((site) => ({ ...site, held: [...nodes.keys()].filter((index) => String(nodes[index].at) === String(site.at)) }));
  draw(made, "rect", sites.map(({ at, memory, held }) => ({
    x: at[0], y: at[1], line_color: memory ? SERIES[1] : PALE, fill_alpha: held.length ? 1 : 0.55,
    fill_color: held.includes(chosen) ? HOT : held.length ? (memory ? SERIES[1] : nodeColor(nodes[held[0]])) : "white",
    tip: held.map((index) => nodeTip(nodes[index], index)).join("\n") || "no operation",
  })), { width: 0.66, height: 0.62, border_radius: 5 });
  const lines = Math.max(Math.floor((0.62 * height) / (bottom - top) / 11), 1);
  const text = (held) => held.slice(0, lines).map((index, line) =>
    (line === lines - 1 && held.length > lines ? `+${held.length - line} more` : `${index} ${nodes[index].operation}`)).join("\n");
  label(made, sites.filter(({ held }) => held.length).map(({ at, held }) => ({ x: at[0], y: at[1], text: text(held) })), 10, { text_color: "white", text_line_height: 1 });
  onTap(made, (x, y) => {
    const held = sites.find(({ at }) => Math.abs(at[0] - x) < 0.5 && Math.abs(at[1] - y) < 0.5)?.held ?? [];
    choose(held[(held.indexOf(chosen) + 1) % held.length] ?? -1);
  });
  return made;
}

function fabricSections({ fabric, mappings }, focus) {
  let mapping = mappings[0], chosen = -1;
  const facts = el("span.note");
  const describe = () => facts.replaceChildren(`II ${mapping.ii}, ${mapping.nodes.length} nodes on ${mapping.pes} PEs  `, focus.link(mapping.where));
  const choose = (index) => ((chosen = index), describe(), graph.redraw(), placement.redraw());
  const graph = plot((pixels) => graphPlot(mapping, chosen, choose, pixels));
  const placement = plot((pixels) => placementPlot(fabric, mapping, chosen, choose, pixels));
  const names = mappings.map((each, index) => `${index}${each.where ? `: line ${each.where[1]}` : ""}`);
  describe();
  return el("div.columns", {},
    section("Control and data flow graph", mappings.length > 1 && tabs(names, (index) => ((mapping = mappings[index]), choose(-1))),
      el("div.scroll", { style: "max-height:560px" }, graph),
      legend([["ALU", ACCENT], ["load or store", SERIES[1]], ["predicate", SERIES[2]], ["to a later iteration", SERIES[3]]]),
      note("Values flow down. A dashed edge only orders. Click a node to follow its routes.")),
    section("Placement and routes", facts, placement, note("Green sites reach the scratchpad.")));
}
