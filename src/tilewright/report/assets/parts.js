// What every section is built from. Text from a user's files only ever becomes a text node, or a plot's data.
"use strict";

const INK = "#17212e", SOFT = "#5d6b7c", RULE = "#e1e6ec", ACCENT = "#1f6fb5", HOT = "#d9532c", PALE = "#a9c4de";
const FONT = "Inter, system-ui, sans-serif";
const SERIES = ["#1f6fb5", "#2a9d8f", "#8a63c9", "#e0a030", "#d9532c", "#6aaee0", "#c2588f", "#7f9a3a", "#8794a3"];

function el(tag, properties = {}, ...children) {
  const [name, ...classes] = tag.split(".");
  const node = Object.assign(document.createElement(name), properties);
  node.classList.add(...classes);
  node.append(...children.flat(Infinity).filter((child) => child || child === 0));
  return node;
}

async function unpack(id) {
  const node = document.getElementById(id);
  if (!node) return null;
  const bytes = Uint8Array.from(atob(node.textContent), (character) => character.charCodeAt(0));
  return new Response(new Blob([bytes]).stream().pipeThrough(new DecompressionStream("gzip"))).json();
}

const sum = (values) => values.reduce((total, value) => total + value, 0);
const most = (values) => values.reduce((top, value) => Math.max(top, value), 0);
const distinct = (values) => [...new Set(values)];
const count = new Intl.NumberFormat("en-US", { maximumFractionDigits: 0 }).format;
const threeDigits = new Intl.NumberFormat("en-US", { maximumSignificantDigits: 3 }).format;
const digits = (value) => (value >= 999 ? count(value) : threeDigits(value));
const percent = (share) => `${(100 * share).toFixed(share && share < 0.0995 ? 1 : 0)}%`;

function scaled(value, units) {
  const [unit, scale] = units.find(([, least]) => value >= least) ?? units.at(-1);
  return `${digits(value / scale)} ${unit}`;
}
const duration = (seconds) => scaled(seconds, [["s", 1], ["ms", 1e-3], ["µs", 1e-6], ["ns", 1e-9]]);
const size = (bytes) => scaled(bytes, [["GiB", 2 ** 30], ["MiB", 2 ** 20], ["KiB", 2 ** 10], ["B", 1]]);
const place = (where) => (where ? `${where[0].split(/[\\/]/).at(-1)}:${where[1]}` : "");

const prose = (text) => text.split("`").map((part, index) => (index % 2 ? el("code", {}, part) : part));
const note = (text) => el("p.note", {}, prose(text));
const section = (title, controls, ...body) => el("section", {}, el("div.heading", {}, el("h2", {}, title), controls), body);
const swatch = (color) => el("span.swatch", { style: `background:${color}` });
const legend = (entries) => el("div.legend", {}, entries.map(([name, color]) => el("span", {}, swatch(color), name)));

function bar(parts, kind = "div.bar") {
  const part = ([share, color, title = ""]) => el("span", { title, style: `width:${100 * share}%;background:${color}` });
  return el(kind, {}, parts.map(part));
}

const meters = (rows) =>
  el("div.meters", {}, rows.map(([name, share, color, text]) => [el("span", {}, name), bar([[share, color]]), el("span", {}, text)]));

function tabs(names, choose, first = 0) {
  const press = (chosen) => buttons.forEach((button, index) => button.setAttribute("aria-pressed", index === chosen));
  const buttons = names.map((name, index) => el("button", { onclick: () => (press(index), choose(index)) }, name));
  press(first);
  return el("div.tabs", {}, buttons);
}

// A column has a title, the value that it sorts by, and how to show that. One that is empty throughout is left out.
function table(rows, allColumns, { choose, chosen } = {}) {
  const columns = allColumns.filter(({ value }) => rows.some((row) => value(row) != null));
  const kind = (column) => (column.wrap ? ".wrap" : column.text ? "" : ".number");
  const cell = (row, column, value = column.value(row)) =>
    el(`td${kind(column)}`, {}, value == null ? "" : (column.show ?? String)(value, row));
  const lines = new Map(), body = el("tbody");
  const pick = (row) => {
    lines.get(chosen)?.classList.remove("chosen");
    lines.get((chosen = row)).classList.add("chosen");
    choose(row);
  };
  const line = (row) => {
    const handlers = choose && { tabIndex: 0, onclick: () => pick(row), onkeydown: ({ key }) => key === "Enter" && pick(row) };
    const tag = `tr${choose ? ".choice" : ""}${row === chosen ? ".chosen" : ""}`;
    if (!lines.has(row)) lines.set(row, el(tag, handlers, columns.map((column) => cell(row, column))));
    return lines.get(row);
  };
  // A long table gains its rows as it is scrolled.
  let order = rows, sorted = null;
  const grow = () => body.append(...order.slice(body.rows.length, body.rows.length + 60).map(line));
  const sort = (column) => {
    const sign = sorted === column ? 1 : -1, key = (row) => column.value(row) ?? (column.text ? "" : -Infinity);
    sorted = sorted === column ? null : column;
    order = rows.toSorted((a, b) => sign * ((key(a) > key(b)) - (key(a) < key(b))));
    body.replaceChildren();
    grow();
  };
  grow();
  const heads = columns.map((c) => el(`th${kind(c)}`, { title: c.help ?? "", onclick: () => sort(c) }, c.title));
  const onscroll = ({ target }) => target.scrollHeight - target.scrollTop < 3 * target.clientHeight && grow();
  return el("div.scroll", { onscroll }, el("table", {}, el("thead", {}, el("tr", {}, heads)), body));
}

// Plots. A holder is drawn once it is in the page, since Bokeh measures it.

const pending = [], taps = new WeakMap();

function plot(make) {
  const holder = el("div.plot");
  let drawing = Promise.resolve(), pressed = 0;
  holder.redraw = () => (drawing = drawing.then(async () => {
    const made = make(holder.clientWidth);
    holder.view?.remove();
    holder.style.height = `${made.height}px`;
    holder.view = await Bokeh.Plotting.show(made, holder);
  }));
  holder.onpointerdown = (event) => (pressed = event.clientX);
  holder.onclick = ({ clientX, clientY }) => {
    const { frame, model } = holder.view, { left, top } = holder.getBoundingClientRect();
    const [x, y] = [clientX - left, clientY - top], dragged = Math.abs(clientX - pressed) > 3;
    if (!dragged && frame.bbox.contains(x, y)) taps.get(model)?.(frame.x_scale.invert(x), frame.y_scale.invert(y));
  };
  pending.push(holder);
  return holder;
}

async function drawPlots() {
  await Promise.all(pending.splice(0).map((holder) => holder.redraw()));
}

const range = (start, end) => new Bokeh.Range1d({ start, end, bounds: [Math.min(start, end), Math.max(start, end)] });
const field = (name) => ({ field: name });

function figure(options) {
  const made = Bokeh.Plotting.figure({ sizing_mode: "stretch_width", tools: [], outline_line_color: null, ...options });
  made.toolbar.logo = null;
  made.grid.grid_line_color = null;
  for (const axis of [...made.xaxes, ...made.yaxes]) {
    axis.setv({ axis_line_color: RULE, major_tick_line_color: RULE, minor_tick_line_color: null });
    axis.setv({ major_label_text_font: FONT, major_label_text_color: SOFT, axis_label_text_font: FONT });
    axis.setv({ axis_label_text_color: SOFT, axis_label_text_font_style: "normal", axis_label_text_font_size: "12px" });
  }
  return made;
}

const diagram = (options) =>
  figure({ x_axis_type: null, y_axis_type: null, toolbar_location: null, min_border: 0, ...options });

// Draws one glyph for each row. A row's keys are the glyph's properties, and `tip` is what hovering over it says.
function draw(made, glyph, rows, style = {}) {
  if (!rows.length) return null;
  const keys = Object.keys(rows[0]), data = Object.fromEntries(keys.map((key) => [key, rows.map((row) => row[key])]));
  const source = new Bokeh.ColumnDataSource({ data });
  const fields = Object.fromEntries(keys.filter((key) => key !== "tip").map((key) => [key, field(key)]));
  const renderer = made[glyph]({ source, ...fields, ...style });
  renderer.nonselection_glyph = renderer.selection_glyph = null;
  if (data.tip) {
    const tooltips = '<div style="white-space:pre-line;font:12px/1.4 Inter,system-ui,sans-serif">@tip</div>';
    made.add_tools(new Bokeh.HoverTool({ renderers: [renderer], tooltips, line_policy: "interp", point_policy: "follow_mouse", visible: false }));
  }
  return renderer;
}

const label = (made, rows, pixels = 10, style = {}) =>
  draw(made, "text", rows, { text_font: { value: FONT }, text_font_size: { value: `${pixels}px` }, text_align: "center", text_baseline: "middle", ...style });

const onTap = (made, handle) => taps.set(made, handle);

const channels = (color) => [1, 3, 5].map((at) => parseInt(color.slice(at, at + 2), 16));

function ramp(stops, share) {
  const at = Math.min(Math.max(share, 0), 0.9999) * (stops.length - 1), index = Math.floor(at);
  const [low, high] = [stops[index], stops[index + 1]].map(channels);
  return `rgb(${low.map((value, channel) => Math.round(value + (high[channel] - value) * (at - index)))})`;
}
