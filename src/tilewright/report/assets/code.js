// Buffers, the source lines that they and the time come from, and what each stage of the compiler made.

function memorySection({ title, capacity, buffers }, focus) {
  const used = sum(buffers.map((buffer) => buffer.bytes)), largest = buffers.toSorted((a, b) => b.bytes - a.bytes);
  const color = (buffer) => SERIES[Math.min(largest.indexOf(buffer), SERIES.length - 1)];
  const columns = [
    { title: "Buffer", text: true, value: (b) => b.name, show: (name, b) => [swatch(color(b)), name] },
    { title: "Holds", text: true, value: (b) => b.shape },
    { title: "Size", value: (b) => b.bytes, show: size },
    { title: "Share", value: (b) => b.bytes / capacity, show: percent },
    { title: "Source", text: true, value: (b) => b.where?.[1], show: (_, b) => focus.link(b.where) },
  ];
  const list = table(largest, columns);
  list.style.maxHeight = "190px";
  return section(title, el("span.note", {}, `Buffers take ${size(used)} of ${size(capacity)}`),
    bar(largest.map((b) => [b.bytes / Math.max(capacity, used), color(b), b.name]), "div.bar.tall"), list);
}

function sourceSection(run, profile, focus) {
  const { timeline, activities = [], memory } = profile, lines = new Map();
  let hottest = { share: 0 };
  const box = el("div.scroll.source", {}, el("div.line", {}, ["buffers", "work", "line"].map((title) => el("span", {}, title))));
  for (const { file, lines: texts } of profile.sources) {
    box.append(el("h3", { title: file }, file.split(/[\\/]/).at(-1)));
    texts.forEach(([number, text], index) => {
      const key = String([file, number]), here = ({ where }) => String(where) === key;
      const bytes = sum((memory?.buffers ?? []).filter(here).map((buffer) => buffer.bytes));
      const works = activities.map((activity) => here(activity) && !run.states[activity.state].startsWith("waiting"));
      const share = timeline ? most(timeline.totals.map((cycles) => sum(cycles.filter((_, at) => works[at])))) / timeline.cycles : 0;
      const heat = el("span", { style: `background:rgba(217,83,44,${0.6 * share})` }, share >= 0.001 && percent(share));
      const kind = index && texts[index - 1][0] !== number - 1 ? "div.line.gap" : "div.line";
      lines.set(key, box.appendChild(el(kind, {}, el("span", {}, bytes > 0 && size(bytes)), heat, el("span", {}, number), el("span", {}, text))));
      if (share > hottest.share) hottest = { share, line: lines.get(key) };
    });
  }
  // The box opens at the line that takes longest, once it is in the page.
  requestAnimationFrame(() => hottest.line && (box.scrollTop = hottest.line.offsetTop - box.clientHeight / 2));
  focus.line = (where) => {
    lines.forEach((line, key) => line.classList.toggle("chosen", key === String(where)));
    lines.get(String(where))?.scrollIntoView({ block: "center", inline: "start" });
  };
  return lines.size > 0 && section("Source", el("span.note", {}, "Work is the line's share of its busiest processor's time"), box);
}

function stagesSection(stages) {
  const text = el("pre"), show = (index) => ((text.textContent = stages[index][1]), (text.scrollTop = 0));
  const lowered = stages.findIndex(([name]) => name === "program.txt"), first = lowered < 0 ? stages.length - 1 : lowered;
  show(first);
  return section("IR and generated code", tabs(stages.map(([name]) => name), show, first), text);
}
