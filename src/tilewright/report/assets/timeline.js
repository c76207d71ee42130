// What each processor does over time, and the totals of that. Work is in cool colours, and stalls are in warm ones.

const STATE_COLORS = {
  computing: "#1f6fb5", "scalar code": "#7b52c0", "moving data": "#2a9d8f", configuring: "#7b52c0", bookkeeping: "#8794a3",
  "waiting for a transfer": "#f0b040", "waiting for input": "#ea7a55", "waiting for room": "#e9dcc3", "waiting for another core": "#e3a3bd",
};

function decodeSpans(timeline) {
  let end = 0;
  return timeline.lane.map((lane, index) => {
    const start = end + timeline.gap[index];
    end = start + timeline.length[index];
    return { lane, start, end, activity: timeline.activity[index] };
  });
}

// One row for each of `lanes`. Past the horizon there are only bins, which stack if there is room, and else blend.
function lanesPlot(run, profile, spans, lanes, { names, height, x_range }) {
  const { timeline, activities } = profile, rows = new Map(lanes.map((lane, row) => [lane, row]));
  const made = figure({ height, x_range, y_range: range(lanes.length, 0), tools: "xpan,xbox_zoom,reset", min_border_left: 76 });
  made.toolbar.active_drag = made.toolbar.tools.find((tool) => tool instanceof Bokeh.BoxZoomTool);
  made.xaxis.formatter = new Bokeh.NumeralTickFormatter({ format: "0,0" });
  made.yaxis.ticker = new Bokeh.FixedTicker({ ticks: names.map(([row]) => row + 0.5) });
  made.yaxis.major_label_overrides = new Map(names.map(([row, name]) => [row + 0.5, name]));
  const color = (state) => STATE_COLORS[run.states[state]], roomy = lanes.length < 8, margin = roomy ? 0.08 : 0;
  const bins = timeline.bins.filter(([lane]) => rows.has(lane));
  const horizon = bins.length && !roomy ? 0 : timeline.horizon;
  if (bins.length) (roomy ? stackBins : blendBins)(made, bins, rows, run, timeline);
  const quads = spans.filter(({ lane, start }) => rows.has(lane) && start < horizon).map(({ lane, start, end, activity }) => {
    const { name, state, where } = activities[activity], row = rows.get(lane);
    const tip = `${name}  ${place(where)}\n${count(end - start)} cycles from ${count(start)}\n${timeline.groups[Math.floor(lane / timeline.roles.length)]}`;
    return { left: start, right: Math.min(end, horizon), top: row + margin, bottom: row + 1 - margin, fill_color: color(state), tip };
  });
  draw(made, "quad", quads, { line_color: null });
  return made;
}

function stackBins(made, bins, rows, run, { cycles, horizon }) {
  const filled = new Map(), quads = [];
  for (const [lane, state, shares] of bins) {
    const below = filled.get(lane) ?? filled.set(lane, shares.map(() => 0)).get(lane), width = cycles / shares.length;
    const level = (bin) => rows.get(lane) + 0.92 - (0.84 * Math.min(below[bin], 100)) / 100;
    shares.forEach((share, bin) => {
      if (!share || (bin + 1) * width <= horizon) return;
      const bottom = level(bin);
      below[bin] += share;
      const fill_color = STATE_COLORS[run.states[state]], tip = `${run.states[state]}: ${share}% of these ${count(width)} cycles`;
      quads.push({ left: Math.max(bin * width, horizon), right: (bin + 1) * width, bottom, top: level(bin), fill_color, line_color: fill_color, tip });
    });
  }
  draw(made, "quad", quads, { line_width: 0.5 });
}

function blendBins(made, bins, rows, run, { cycles }) {
  const width = bins[0][2].length, light = new Float32Array(rows.size * width * 4).fill(255);
  for (const [lane, state, shares] of bins) {
    const color = channels(STATE_COLORS[run.states[state]]), first = rows.get(lane) * width;
    shares.forEach((share, bin) => color.forEach((value, channel) => (light[(first + bin) * 4 + channel] -= ((255 - value) * share) / 100)));
  }
  const { Uint32NDArray } = Bokeh.require("core/util/ndarray");
  const image = new Uint32NDArray(Uint8ClampedArray.from(light).buffer, [rows.size, width]);
  draw(made, "image_rgba", [{ image, x: 0, y: 0, dw: cycles, dh: rows.size }]);
}

function timelineSection(run, profile, focus) {
  const { timeline } = profile, { groups, roles } = timeline, spans = decodeSpans(timeline);
  const many = groups.length > 1, ranges = {};
  let zoom = { start: 0, end: timeline.cycles };
  // The plots zoom together, and stay zoomed when they are drawn again.
  const shared = (name) => {
    const own = (ranges[name] = range(0, timeline.cycles));
    own.setv({ ...zoom, reset_start: 0, reset_end: timeline.cycles, min_interval: 10 });
    own.change.connect(() => {
      if (own.start === zoom.start && own.end === zoom.end) return;
      zoom = { start: own.start, end: own.end };
      Object.values(ranges).forEach((other) => other.setv(zoom));
    });
    return own;
  };
  let role = Math.max(roles.indexOf("compute"), 0), group = 0;
  const one = plot(() => {
    const lanes = roles.map((_, index) => group * roles.length + index);
    const made = lanesPlot(run, profile, spans, lanes, { names: [...roles.entries()], height: 170, x_range: shared("one") });
    made.xaxis.axis_label = "cycles";
    return made;
  });
  const menu = el("select", { ariaLabel: "Core", onchange: () => focus.core(menu.selectedIndex) }, groups.map((name) => el("option", {}, name)));
  focus.core = (chosen) => ((menu.selectedIndex = group = chosen), one.redraw());
  const all = many && plot(() => {
    const step = Math.ceil(groups.length / 8), names = [...groups.entries()].filter(([row]) => row % step === 0);
    const lanes = groups.map((_, index) => index * roles.length + role);
    const made = lanesPlot(run, profile, spans, lanes, { names, height: 40 + Math.min(Math.max(4 * groups.length, 90), 300), x_range: shared("all") });
    onTap(made, (_, y) => groups[Math.floor(y)] && focus.core(Math.floor(y)));
    return made;
  });
  const states = run.states.filter((name, state) => profile.activities.some((a, index) => a.state === state && timeline.totals.some((cycles) => cycles[index])));
  const binned = timeline.horizon < timeline.cycles &&
    `There are too many spans to keep: after cycle ${count(timeline.horizon)}, and in the view of all cores, each column shows the mix of states in its stretch of time.`;
  return section("Timeline", [legend(states.map((name) => [name, STATE_COLORS[name]])), many && tabs(roles, (index) => ((role = index), all.redraw()), role)],
    all, many && el("div.tabs", {}, menu, el("span.note", {}, "Click a row above, or a core on the chip. Drag to zoom.")), one,
    binned && note(binned), profile.timeline_note && note(profile.timeline_note));
}

function breakdown(run, profile, focus) {
  const { timeline, activities } = profile, color = (activity) => STATE_COLORS[run.states[activity.state]];
  const parts = timeline.roles.map((role, index) => {
    const rows = activities.map((activity, at) => ({ ...activity, share: timeline.totals[index][at] / timeline.cycles }));
    const whole = bar(rows.toSorted((a, b) => a.state - b.state).filter((row) => row.share).map((row) => [row.share, color(row), row.name]));
    const longest = rows.filter((row) => row.share >= 0.005).sort((a, b) => b.share - a.share).slice(0, 5);
    const line = (row) => [el("span", {}, swatch(color(row)), row.name), el("span", {}, focus.link(row.where)), el("span", {}, percent(row.share))];
    whole.style.marginBottom = "6px";
    return [el("h3", {}, role), whole, el("div.meters", { style: "grid-template-columns: minmax(0, 1fr) max-content 40px" }, longest.map(line))];
  });
  return section("Where the time goes", timeline.groups.length > 1 && el("span.note", {}, "On the average core"), parts);
}
