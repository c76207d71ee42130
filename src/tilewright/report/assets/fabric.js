// A CGRA's configurations: the CDFG by cycle, beside its placement and routes. Choosing a node marks it in both.

const nodeColor = (node) => (node.memory ? SERIES[1] : node.operation === "lut" ? SERIES[2] : ACCENT);
const nodeTip = (node, index) => `${index}: ${node.operation} ${node.label}  ${place(node.where)}\non ${node.unit}, in cycle ${node.cycle}`;
const touches = (edge, chosen) => edge.source === chosen || edge.target === chosen;
const edgeStyle = (edge, chosen) => ({
  line_color: touches(edge, chosen) ? HOT : edge.distance ? SERIES[3] : "#8794a3",
  line_width: touches(edge, chosen) ? 2.5 : 1.3,
});

// A row for each cycle in which something starts. Sources spread out as the leaves of a tree do, every other node goes
// below the middle of its operands, and then each row is pushed apart.
function layOut({ nodes, edges }) {
  const cycles = distinct(nodes.map((node) => node.cycle)).sort((a, b) => a - b);
  const rows = cycles.map((cycle) => [...nodes.keys()].filter((index) => nodes[index].cycle === cycle));
  const operands = nodes.map(() => []), x = [], width = Math.max(most(rows.map((row) => row.length)), 6);
  for (const { source, target } of edges) if (nodes[source].cycle < nodes[target].cycle) operands[target].push(source);
  let leaves = 0;
  const visit = (index) => (x[index] ??= operands[index].length ? sum(operands[index].map(visit)) / operands[index].length : leaves++);
  rows.flat().reverse().forEach(visit);
  const pitch = Math.min(width / leaves, 1.5);
  for (const row of rows) {
    let edge = -0.5;
    row.sort((a, b) => x[a] - x[b]).forEach((index) => (edge = x[index] = Math.max(width / 2 + (x[index] - (leaves - 1) / 2) * pitch, edge + 1)));
    edge = width + 0.5;
    row.reverse().forEach((index) => (edge = x[index] = Math.min(x[index], edge - 1)));
  }
  return { cycles, width, at: nodes.map((node, index) => [x[index], cycles.indexOf(node.cycle)]) };
}

function graphPlot(mapping, chosen, choose, pixels) {
  const { cycles, width, at } = layOut(mapping), height = Math.max(cycles.length * 34, 520);
  const made = diagram({ height, x_range: range(-0.1, width + 0.1), y_range: range(cycles.length - 0.4, -0.6), y_axis_type: "linear" });
  made.yaxis.ticker = new Bokeh.FixedTicker({ ticks: [...cycles.keys()] });
  made.yaxis.major_label_overrides = new Map(cycles.map((cycle, row) => [row, String(cycle)]));
  made.yaxis.axis_label = "cycle";
  const curve = (edge) => {
    const [[x0, y0], [x1, y1]] = [at[edge.source], at[edge.target]], loop = y0 === y1 ? 0.5 : 0;
    const bow = y1 <= y0 ? 0.9 : Math.abs(x0 - x1) < 0.5 && y1 - y0 > 1 ? -0.7 : 0, drop = (y1 - y0) / 2;
    return { x0, y0, x1, y1, cx0: x0 + bow, cy0: y0 + drop + loop, cx1: x1 + bow, cy1: y1 - drop - loop, ...edgeStyle(edge, chosen) };
  };
  draw(made, "bezier", mapping.edges.filter((edge) => !edge.order).map(curve));
  draw(made, "bezier", mapping.edges.filter((edge) => edge.order).map(curve), { line_dash: { value: "dashed" } });
  const box = { width: Math.min(0.92, (96 * width) / pixels), height: (21 * cycles.length) / height, border_radius: 5, line_color: null };
  draw(made, "rect", mapping.nodes.map((node, index) =>
    ({ x: at[index][0], y: at[index][1], fill_color: index === chosen ? HOT : nodeColor(node), tip: nodeTip(node, index) })), box);
  const room = Math.floor((box.width * pixels) / width / 6.2);
  label(made, mapping.nodes.map((node, index) =>
    ({ x: at[index][0], y: at[index][1], text: `${index} ${node.operation} ${node.label}`.trim().slice(0, room) })), 10, { text_color: "white" });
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
    fill_color: held.includes(chosen) ? HOT : held.length ? nodeColor(nodes[held[0]]) : "white",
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
    section("Placement and routes", facts, placement, note("Sites with a green edge reach the scratchpad.")));
}
