// The mesh as it lies on the chip: which core has which blocks, who multicasts to whom, and each link's and bank's load.

const LOAD = ["#dde3ea", "#f0b040", "#d9532c", "#8c1c3a"], WORK = ["#eef4fa", "#7fb2de", "#1f6fb5"];
const CELL = 0.6;

function chipPlot(chip, { networks, buffer }, pixels, focus) {
  const [width, height] = chip.size, pitch = Math.min(pixels / (width + 0.2), 66), tall = Math.min(1.3 * pitch, 560 / height);
  const spare = (pixels / pitch - width) / 2;
  const made = diagram({ height: Math.round(tall * height), x_range: range(-0.5 - spare, width - 0.5 + spare), y_range: range(height - 0.5, -0.5) });
  const links = chip.links.filter(({ network }) => networks.includes(network));
  const wires = links.filter(({ kind }) => kind === "x" || kind === "y").sort((a, b) => a.load - b.load);
  draw(made, "segment", wires.flatMap((link) => linkSegments(link, chip)), { line_alpha: buffer ? 0.2 : 1 });

  const ports = (at) => links.filter((link) => String(link.at) === String(at) && link.kind.length > 1)
    .map((link) => `\nnetwork ${link.network}, ${link.kind === "inject" ? "out" : "in"}: ${percent(link.load)}`).join("");
  const used = chip.cores.filter((core) => core.parts), box = { width: CELL + 0.08, height: CELL, border_radius: 4 };
  const parts = (core) => Object.entries(core.parts).map(([axis, part]) => `\n${axis}: part ${part} of ${chip.axes[axis].cores}`).join("");
  draw(made, "rect", chip.cores.map((core) => ({
    x: core.at[0], y: core.at[1], fill_color: core.parts ? ramp(WORK, core.load) : "white", line_color: core.parts ? PALE : RULE,
    tip: `core (${core.core.join(", ")})${core.parts ? `: at work ${percent(core.load)}${parts(core)}` : ": unused"}${ports(core.at)}`,
  })), box);
  const banks = chip.banks.flatMap((bank, number) => bank.at.map((at) => ({ at, number, load: bank.load })));
  draw(made, "rect", banks.map(({ at, number, load }) => ({
    x: at[0], y: at[1], fill_color: ramp(LOAD, load), tip: `DRAM bank ${number}: busy ${percent(load)}${ports(at)}`,
  })), { ...box, line_color: INK, line_width: 0.6, border_radius: 0 });
  const caption = ({ at, load }, text) => ({ x: at[0], y: at[1], text, text_color: load > 0.6 ? "white" : INK });
  if (tall > 30) {
    label(made, used.map((core) => caption(core, Object.values(core.parts).join(","))), pitch > 45 ? 10 : 8);
    label(made, banks.map((bank) => caption(bank, `D${bank.number}\n${percent(bank.load)}`)), 9, { text_line_height: 1 });
  }

  const groups = chip.multicasts.filter((group) => group.buffer === buffer), edge = CELL / 2 + 0.11;
  draw(made, "quad", groups.map(({ from, to }) => ({ left: from[0] - edge, right: to[0] + edge, top: from[1] - edge, bottom: to[1] + edge })),
    { fill_color: null, line_color: SERIES[2], line_width: 2, border_radius: 7 });
  const senders = buffer ? groups : chip.multicasts;
  draw(made, "scatter", senders.map(({ sender, buffer: name }) => ({ x: sender[0] + CELL / 2, y: sender[1] - CELL / 2 + 0.04, tip: `multicasts ${name}` })),
    { size: 9, fill_color: SERIES[2], line_color: "white" });
  onTap(made, (x, y) => {
    const core = used.find(({ at }) => Math.abs(at[0] - x) < 0.5 && Math.abs(at[1] - y) < 0.5);
    if (core) focus.core(core.group);
  });
  return made;
}

// A link that wraps round the torus is drawn as two stubs.
function linkSegments({ network, at, kind, load }, chip) {
  const way = "xy".indexOf(kind), step = chip.steps[network], side = chip.size[way];
  const shift = (network - (chip.steps.length - 1) / 2) * 0.17, from = at[way], to = (from + step + side) % side;
  const stretches = to === from + step ? [[from, to]] : [[from, from + step / 2], [to - step / 2, to]];
  const tip = `network ${network}, from (${at.join(", ")}) to ${kind} = ${to}: busy ${percent(load)}`, across = at[1 - way] + shift;
  return stretches.map(([a, b]) => ({
    ...(way ? { x0: across, x1: across, y0: a, y1: b } : { x0: a, x1: b, y0: across, y1: across }),
    line_color: ramp(LOAD, load), line_width: 1.5 + 5 * load, tip,
  }));
}

function chipSection(chip, focus) {
  const all = chip.steps.map((_, network) => network), buffers = distinct(chip.multicasts.map((group) => group.buffer));
  const views = [
    ["All links", { networks: all }],
    ...all.map((network) => [`Network ${network}`, { networks: [network] }]),
    ...buffers.map((buffer) => [`Multicast ${buffer}`, { networks: all, buffer }]),
  ];
  let view = views[0][1];
  const holder = plot((pixels) => chipPlot(chip, view, pixels, focus));
  const scale = (name, stops) => el("span", {}, `${name} 0 `, el("span.swatch", { style: `width:56px;margin:0;background:linear-gradient(90deg,${stops})` }), " 100%");
  const axes = Object.entries(chip.axes).map(([axis, { cores, block, waves }]) => `\`${axis}\` (${cores} ways, blocks of ${block}${waves > 1 ? `, ${waves} waves` : ""})`);
  const top = chip.links.toSorted((a, b) => b.load - a.load)[0];
  const kinds = { x: "link along x", y: "link along y", inject: "port into the network", eject: "port out of the network" };
  return section("The chip", tabs(views.map(([name]) => name), (index) => ((view = views[index][1]), holder.redraw())), holder,
    el("div.legend", {}, scale("core at work", WORK), scale("link or bank busy", LOAD), buffers.length > 0 && el("span", {}, swatch(SERIES[2]), "multicast sender")),
    note((axes.length ? `Each core shows its part of ${axes.join(" and ")}. ` : "") +
      (top ? `The busiest link is network ${top.network}'s ${kinds[top.kind]} at (${top.at.join(", ")}), at ${percent(top.load)}.` : "")));
}
