// A run's page. Only the chosen launch's profile is unpacked and drawn.

function launchSections(run, profile, row) {
  const focus = {
    link: (where) => (where ? el("button.link", { title: where[0], onclick: () => focus.line(where) }, place(where)) : ""),
  };
  const pair = (...parts) => (parts.every(Boolean) ? el("div.columns", {}, parts) : parts);
  const time = profile.timeline && breakdown(run, profile, focus);
  const memory = profile.memory?.buffers.length > 0 && memorySection(profile.memory, focus);
  const source = sourceSection(run, profile, focus);
  const timeline = profile.timeline && timelineSection(run, profile, focus);
  const side = (time || memory) && el("div.stack", {}, time, memory);
  return [
    profile.chip ? [pair(chipSection(profile.chip, focus), side), timeline, source] :
      [profile.mappings?.length > 0 && fabricSections(profile, focus), timeline, pair(side, source)],
    runnersUp(row),
    profile.stages.length > 0 && stagesSection(profile.stages),
  ];
}

async function main() {
  const run = await unpack("run"), launches = sum(run.kernels.map((kernel) => kernel.launches));
  const page = document.querySelector("main"), top = el("div.stack"), details = el("div.stack");
  const title = launches === 1 ? run.kernels[0].kernel : `${count(launches)} launches`;
  page.append(el("header", {}, el("h1", {}, title), el("span.soft", {}, `on ${run.machine}${run.kernels[0]?.cycles ? " · all times are simulated" : ""}`), el("span.brand", {}, "Tilewright")));
  let latest;

  async function show(row) {
    latest = row;
    delete document.body.dataset.ready;
    const profile = await unpack(`profile-${row.profile}`);
    if (latest !== row) return;
    details.querySelectorAll(".plot").forEach((holder) => holder.view?.remove());
    const shared = profile && row.profile !== row.id && `The profile is of launch ${row.profile}, which ran the same program` +
      (profile.timeline && profile.timeline.cycles !== row.cycles ? ` on other data, in ${count(profile.timeline.cycles)} cycles.` : ".");
    const heading = launches > 1 && el("header", {}, el("h1", {}, row.kernel), el("span.soft", {}, `launch ${row.id}${row.layer ? ` · ${row.layer}` : ""}`), el("span.note", {}, shared));
    top.replaceChildren(el("div.stack", {}, heading, verdict(row, profile)));
    details.replaceChildren(el("div.stack", {}, profile ? launchSections(run, profile, row) : runnersUp(row)));
    await drawPlots();
    document.body.dataset.ready = row.id;
  }

  if (!launches) return page.append(section("Launches", null, el("p", {}, "The program launched no kernel.")));
  const heaviest = run.launches.filter((row) => row.kernel === run.kernels[0].kernel);
  const first = (heaviest.length ? heaviest : run.launches).reduce((best, row) => (row.cycles > best.cycles ? row : best));
  page.append(...(launches > 1 && run.kernels[0].cycles ? [wholeRun(run)] : []), top, launchTable(run, first, show), details);
  await show(first);
}

main();
