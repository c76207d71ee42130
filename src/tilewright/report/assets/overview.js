// The top of the page: the time against its bound, the bottleneck, what to try, and the table of launches.

const RESOURCES = {
  dram: "DRAM", noc: "Network", matrix: "Matrix unit", vector: "Vector unit", unpack: "Unpacker", pack: "Packer",
  scalar: "Scalar code", issue: "Issuing transfers", launch: "Launch overhead", array: "Array", dma: "DMA",
  host: "Host", banks: "Bank conflicts", routing: "Routing", recurrences: "Recurrences", resources: "Resources",
};
const FIDELITIES = { lofi: "LoFi", hifi2: "HiFi2", hifi3: "HiFi3", hifi4: "HiFi4" };
const resource = (name) => RESOURCES[name] ?? name;
const excess = ({ cycles, bound_cycles }) => (bound_cycles ? cycles / bound_cycles : null);
const times = (ratio) => `${ratio < 100 ? ratio.toFixed(2) : count(ratio)}×`;
const headline = (text, aside) => el("div.figure", {}, text, aside && el("small", {}, aside));

function againstBound(row) {
  const top = Math.max(row.cycles, row.bound_cycles);
  return [
    headline(duration(row.seconds), excess(row) && `${times(excess(row))} the bound`),
    meters([
      ["Simulated", row.cycles / top, ACCENT, `${count(row.cycles)} cycles`],
      ["Bound", row.bound_cycles / top, PALE, `${count(row.bound_cycles)} cycles`],
    ]),
  ];
}

function verdict(row, profile) {
  const fact = ([name, text]) => el("p.note", {}, el("b", {}, `${name} `), text);
  if (!row.cycles) return section("Time", null, el("p", {}, "This machine has no simulated clock."), row.summary.map(fact));
  const busy = Object.entries(row.busy).filter(([, cycles]) => cycles).sort((a, b) => b[1] - a[1]);
  const meter = ([name, cycles]) =>
    [resource(name), cycles / row.cycles, name === row.bottleneck ? HOT : PALE, percent(cycles / row.cycles)];
  const share = row.busy[row.bottleneck] / row.cycles;
  const facts = row.summary.filter(([name]) => name !== "bottleneck");
  const missing = "This launch has no profile. A page keeps those of the programs that take longest; in Python, pass `profile=True` to `tw.simulate`.";
  return el("div.columns.three", {},
    section("Time", null, againstBound(row), facts.slice(0, 5).map(fact)),
    section("Bottleneck", null,
      headline(resource(row.bottleneck), share && `busy ${percent(share)} of the time`),
      meters(busy.map(meter)),
      row.bound && note("Each is the busiest bank, link or core of its kind.")),
    section("What to try next", null,
      profile ? el("ol", {}, profile.advice.map((text) => el("li", {}, prose(text)))) : note(missing)));
}

function wholeRun(run) {
  const total = Object.fromEntries(["cycles", "bound_cycles", "seconds"].map((key) => [key, sum(run.kernels.map((k) => k[key]))]));
  const color = (kernel) => SERIES[Math.min(run.kernels.indexOf(kernel), SERIES.length - 1)];
  const columns = [
    { title: "Kernel", text: true, value: (k) => k.kernel, show: (name, k) => [swatch(color(k)), name] },
    { title: "Launches", value: (k) => k.launches, show: count },
    { title: "Total %", value: (k) => k.cycles / total.cycles, show: percent },
    { title: "Device Time", value: (k) => k.seconds, show: duration },
    { title: "Time / Bound", value: excess, show: times },
  ];
  const kernels = table(run.kernels, columns);
  kernels.style.maxHeight = "220px";
  const limits = Object.entries(run.bottlenecks).sort((a, b) => b[1] - a[1]).slice(0, 4);
  const limit = ([name, cycles], rank) => [resource(name), cycles / total.cycles, rank ? PALE : HOT, percent(cycles / total.cycles)];
  return el("div.columns", {},
    section("The whole run", null, againstBound(total), el("h3", {}, "Time by each launch's bottleneck"), meters(limits.map(limit)), note("Launches run back to back. The host's time between them is not simulated.")),
    section("By kernel", null, bar(run.kernels.map((k) => [k.cycles / total.cycles, color(k), k.kernel]), "div.bar.tall"), kernels));
}

function launchTable(run, chosen, choose) {
  const cycles = sum(run.kernels.map((k) => k.cycles)), launches = sum(run.kernels.map((k) => k.launches));
  const rate = (amount, row) => (amount && row.seconds ? amount / row.seconds : null);
  const columns = [
    { title: "ID", value: (row) => row.id },
    { title: "Total %", value: (row) => (cycles ? row.cycles / cycles : null), show: percent },
    { title: "Bound", text: true, value: (row) => row.bound, show: (word) => el(`span.tag.${word}`, {}, word),
      help: "DRAM, FLOP or BOTH where that reaches 65% of its peak, and otherwise SLOW" },
    { title: "OP Code", text: true, value: (row) => row.kernel },
    { title: "Layer", text: true, value: (row) => row.layer, show: (name) => el("span", { title: name }, name.length > 34 ? `…${name.slice(-33)}` : name) },
    { title: "Device Time", value: (row) => (row.cycles ? row.seconds : null), show: duration },
    { title: run.launches[0].ii ? "PEs" : "Cores", value: (row) => row.cores },
    { title: "II", value: (row) => row.ii?.join(", ") },
    { title: "DRAM", value: (row) => rate(row.dram_bytes, row), show: (value) => `${digits(value / 1e9)} GB/s` },
    { title: "DRAM %", value: (row) => row.dram_share, show: percent, help: "Of the datasheet's rate" },
    { title: "FLOPs", value: (row) => rate(row.flops, row), show: (value) => `${digits(value / 1e12)} TFLOPs` },
    { title: "FLOPs %", value: (row) => row.flops_share, show: percent, help: "Of the peak of the cores in use, at this fidelity" },
    { title: "Math Fidelity", text: true, value: (row) => FIDELITIES[row.fidelity] },
    { title: "Time / Bound", value: excess, show: times },
    { title: "Bottleneck", text: true, value: (row) => (row.cycles ? resource(row.bottleneck) : null) },
  ];
  const some = launches > run.launches.length ? `The ${count(run.launches.length)} longest of ${count(launches)}. ` : "";
  const help = launches > 1 && el("span.note", {}, `${some}Choose a row to see that launch, or a heading to sort.`);
  return section("Launches", help, table(run.launches, columns, launches > 1 ? { choose, chosen } : {}));
}

function runnersUp(row) {
  const [first, ...others] = row.explanation;
  if (!first) return null;
  if (!others.length) return section("Runners-up", el("span.note", {}, first), note("No other plan was simulated. `--top-k` asks for more."));
  const rows = others.map((line) => line.match(/^([+-][\d.]+)%, (.*?): (.*)$/s)?.slice(1) ?? [null, null, line]);
  const plan = row.summary.find(([name]) => name === "plan")?.[1].replace(/^.*?; /, "");
  const columns = [
    { title: "Time", value: ([change]) => change && Number(change), show: (change) => `${change > 0 ? "+" : ""}${change.toFixed(1)}%` },
    { title: "Why it lost", text: true, value: ([, why]) => why },
    { title: "Plan", wrap: true, value: ([, , text]) => text },
  ];
  const winner = [null, "chosen", plan];
  return section("Runners-up", el("span.note", {}, first), table([winner, ...rows], columns, { chosen: winner }));
}
