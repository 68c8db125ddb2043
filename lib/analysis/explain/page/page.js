// Draws the graph and the panel. Whatever comes from the model goes in as a text node.
"use strict";

const FIRST_VIEW_ITEMS = 120, MAX_RESULTS = 200, FLOATS = ["bf16", "f16", "f32", "f64"];
const FATES = {
  removed: "merged or cancelled", once: "run once, on constants",
  fused: "left, fused into another kernel", alone: "left, alone in a kernel",
};

const byId = (id) => document.getElementById(id);
const report = JSON.parse(byId("report").textContent);
const view = byId("view"), graph = byId("graph");
const { root, items } = nest(report);
const state = { zoom: 1, selected: null, found: null };

const boxes = [root];
for (const box of boxes) boxes.push(...box.children.filter((child) => child.children));

// These hold the boxes round their ops too.
const withBoxes = (ops) => new Set(ops.flatMap((item) => [item, ...ancestors(item)]));
const warned = withBoxes(report.warnings.flatMap((warning) => warning.ops.map((i) => items[i])));
const fallbacks = withBoxes(report.fallbacks.map((i) => items[i]));

// ---- Small parts ----

function fill(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  for (const child of children.flat(Infinity)) if (child) element.append(child);
  return element;
}

const html = (tag, attributes, ...children) =>
  fill(document.createElement(tag), attributes, children);
const svg = (tag, attributes, ...children) =>
  fill(document.createElementNS(graph.namespaceURI, tag), attributes, children);

const colour = (dtype) => (FLOATS.includes(dtype) ? dtype : "other");
const chip = (dtype, text) => html("span", { class: `chip ${colour(dtype)}` }, text ?? dtype);
const line = (...parts) => html("p", {}, parts);
const note = (text) => html("small", {}, text);
const section = (title, parts) => parts.length > 0 && [html("h2", {}, title), parts];
const table = (rows) =>
  html("table", {}, rows.map((row) => html("tr", {}, row.map((x) => html("td", {}, `${x}`)))));

function amount(value, unit) {
  const power = Math.max(0, Math.min(5, Math.floor(Math.log10(value) / 3)));
  const prefix = ["", "k", "M", "G", "T", "P"][power];
  return `${+(value / 1000 ** power).toPrecision(3)} ${prefix}${unit}`;
}

function link(item) {
  const a = html("a", { href: "#" }, item.op.name);
  a.onclick = (event) => {
    event.preventDefault();
    reveal(item);
  };
  return a;
}

const linkLine = (item) => line(chip(item.op.dtype), link(item), " ", note(item.op.module));
const placeOf = ({ file, line }) => (file ? `${file.replace(/.*-packages\//, "")}:${line}` : "");
const quote = (x) => [line(note(placeOf(x))), x.source && html("pre", {}, x.source)];

// ---- The panel ----

function show(...parts) {
  byId("panel").replaceChildren(html("div", {}, parts));
  byId("panel").scrollTop = 0;
}

function warningBlock(warning) {
  const [first, ...others] = warning.ops;
  return html("div", { class: "warning" }, line(warning.message), quote(warning),
    first !== undefined && linkLine(items[first]),
    others.length > 0 && note(`and at ${others.length} more`));
}

const typeChips = (module) =>
  line(Object.entries(module.dtypes).map(([dtype, n]) => [chip(dtype, `${n} ${dtype}`), " "]));

function showOverview() {
  const { flops, low_flops, kernels, casts } = report.summary;
  const sizes = Object.entries(report.settings.sizes).map(([name, size]) => `${name} = ${size}`);
  const share = Math.floor(1000 * (low_flops / flops)) / 10;
  show(
    html("h1", {}, `${items.length} ops`),
    line(note([report.settings.text, ...sizes].join(", "))),
    typeChips(root.module),
    flops > 0 && line(`${share}% of ${amount(flops, "FLOP")} of matmul in 16 bits`),
    line(`${kernels.count} kernels and ${amount(kernels.bytes, "B")} of traffic on each call`),
    section("Casts", [table(Object.entries(casts).map(([name, { count, bytes }]) =>
      [FATES[name] ?? name, count, amount(bytes, "B")]))]),
    section("Warnings", report.warnings.map(warningBlock)),
    section("Fallbacks", report.fallbacks.map((i) => linkLine(items[i]))),
    section("Reading the graph", [line(note(
      "Click a module to open or close it, and an op for its reason. A dot is a cast, a red " +
      "outline a warning and a dashed one a fallback. Drag to pan; Ctrl and the wheel zoom."))]),
  );
}

function inputLine(input) {
  const cast = report.casts[input.cast];
  return line(
    chip(input.dtype),
    "op" in input ? link(items[input.op]) : report.arguments[input.argument].name,
    cast && [" ", note(`cast to ${cast.to}, ${amount(cast.bytes, "B")}: ` +
                       `${cast.hoisted ? "hoisted, " : ""}${FATES[cast.fate]}`)]);
}

function kernelLine(kernel) {
  const marks = ["once", "backward", "library"].filter((mark) => kernel[mark]);
  return line(`${kernel.name} `, note([amount(kernel.bytes, "B"), ...marks].join(", ")),
    kernel.ops.slice(0, MAX_RESULTS).map((i) => [" ", link(items[i])]));
}

function showOp(item) {
  const op = item.op, id = items.indexOf(item);
  show(
    html("h1", {}, op.name),
    line(op.module),
    line(chip(op.dtype, op.type), op.why, fallbacks.has(item) && "; runs in PyTorch"),
    op.flops > 0 && line(amount(op.flops, "FLOP")),
    quote(op),
    report.warnings.filter((warning) => warning.ops.includes(id)).map(warningBlock),
    section("Operands", op.inputs.map(inputLine)),
    section("Used by", [...new Set(item.users)].map(linkLine)),
    section("Kernels", op.kernels.map((i) => kernelLine(report.kernels[i]))),
  );
}

function showModule(module) {
  show(
    html("h1", {}, module.name),
    typeChips(module),
    line(`${amount(module.flops, "FLOP")} of matmul, ${amount(module.cast_bytes, "B")} of casts`),
    section("Types decided by", [table(Object.entries(module.reasons))]),
  );
}

function showItem(item) {
  if (item.op) showOp(item);
  else if (item.module) showModule(item.module);
  else show(html("h1", {}, item.argument.name), chip(item.argument.dtype, item.argument.type));
}

// ---- The graph ----

function drawEdge(edge) {
  const { from, to, via, dtype, cast } = edge;
  const end = to.x + Math.max(-to.width / 3, Math.min(to.width / 3, (via.at(-1) ?? from).x - to.x));
  let x = from.x, y = from.rowEnd, d = `M${x} ${from.y + from.height}V${y}`;
  for (const stop of [...via, { x: end, y: to.y, rowEnd: to.y }]) {
    d += `C${x} ${y + ROW_GAP / 2} ${stop.x} ${stop.y - ROW_GAP / 2} ${stop.x} ${stop.y}`;
    d += `V${stop.rowEnd}`;
    [x, y] = [stop.x, stop.rowEnd];
  }
  edge.element = svg("path", { d, class: `edge ${colour(dtype)}` });
  return [
    edge.element,
    cast !== null && !to.isOpen &&
      svg("circle", { cx: end, cy: to.y - 5, r: 5, class: `cast ${colour(report.casts[cast].to)}` }),
  ];
}

// A closed box shows how its module's ops divide among the types.
function drawShares(box) {
  const shares = Object.entries(box.module.dtypes).sort();
  const unit = (box.width - 8) / shares.reduce((sum, [, count]) => sum + count, 0);
  let x = 4;
  return shares.map(([dtype, count]) => {
    x += count * unit;
    return svg("rect", {
      x: x - count * unit, y: ROW - 4, width: count * unit, height: 7,
      class: `share ${colour(dtype)}`,
    });
  });
}

const itemOf = new WeakMap();

function drawItem(item) {
  const value = item.port ?? item, isInput = !item.op && !item.children;
  const classes = [
    "item", item.children ? "module" : colour((value.op ?? value.argument).dtype),
    item.op && "op", isInput && "input", item.isOpen && "open",
    warned.has(item) && "warned", fallbacks.has(item) && !item.isOpen && "fallback",
  ];
  const mark = item.children ? (item.isOpen ? "\u25be " : "\u25b8 ") : "";
  item.element = svg("g",
    { class: classes.filter(Boolean).join(" "), tabindex: 0, role: "button",
      transform: `translate(${item.x - item.width / 2} ${item.y})` },
    svg("rect", { class: "shape", width: item.width, height: item.height, rx: isInput ? 13 : 5 },
      svg("title", {}, item.op ? `${item.op.type}: ${item.op.why}` : item.module?.name)),
    svg("text", { x: MARGIN, y: 17 }, mark + item.label),
    item.isOpen ? drawInside(item) : item.children && drawShares(item));
  itemOf.set(item.element, item);
  return item.element;
}

const drawInside = (box) => [box.edges.map(drawEdge), box.children.map(drawItem)];

function resize() {
  fill(graph, { width: root.width * state.zoom, height: root.height * state.zoom }, []);
}

// Selecting and searching only change classes, which is far quicker than drawing.
function highlight(box = root) {
  for (const { element, from, to } of box.edges)
    element.classList.toggle("near", from === state.selected || to === state.selected);
  for (const item of box.children) {
    item.element.classList.toggle("selected", item === state.selected);
    item.element.classList.toggle("dimmed", state.found?.has(item) === false && !item.isOpen);
    if (item.isOpen) highlight(item);
  }
}

function draw() {
  layOut(root);
  graph.setAttribute("viewBox", `0 0 ${root.width} ${root.height}`);
  graph.replaceChildren(svg("g", {}, drawInside(root)));
  resize();
  highlight();
}

const placeOnScreen = (item) => item.element.firstChild.getBoundingClientRect();

function centre() {
  view.scrollTo((view.scrollWidth - view.clientWidth) / 2, 0);
}

// ---- Actions ----

function select(item) {
  state.selected = item;
  highlight();
  showItem(item);
}

// The box stays where it was on the screen.
function toggle(box) {
  const before = placeOnScreen(box);
  setOpen(box, !box.isOpen);
  draw();
  const after = placeOnScreen(box);
  view.scrollBy((after.left + after.right - before.left - before.right) / 2, after.top - before.top);
  box.element.focus({ preventScroll: true });
}

function activate(item) {
  if (item.children) toggle(item);
  if (item.port) reveal(item.port);
  else select(item);
}

// A box that is alone in another opens with it.
function setOpen(box, isOpen) {
  const [first, second] = box.children.filter((child) => !child.port);
  box.isOpen = isOpen;
  if (isOpen && first.children && !second) setOpen(first, true);
}

function reveal(item) {
  const closed = ancestors(item).filter((box) => !box.isOpen);
  for (const box of closed) box.isOpen = true;
  if (closed.length) draw();
  if (state.zoom < 0.5) zoomTo(1);
  select(item);
  item.element.scrollIntoView({ block: "center", inline: "center" });
}

function openAll(isOpen) {
  for (const box of boxes.slice(1)) box.isOpen = isOpen;
  draw();
  centre();
}

// Opens whole levels for as long as they fit in a glance.
function openFirstView() {
  let count = root.children.length;
  for (let level = [root]; level.length; ) {
    level = level.flatMap((box) => box.children.filter((child) => child.children));
    count += level.reduce((sum, box) => sum + box.children.length - 1, 0);
    if (count > FIRST_VIEW_ITEMS) break;
    for (const box of level) box.isOpen = true;
  }
}

// The point of the screen at (x, y) stays still.
function zoomTo(zoom, x = view.clientWidth / 2, y = view.offsetTop + view.clientHeight / 2) {
  const before = graph.getBoundingClientRect(), old = state.zoom;
  state.zoom = Math.max(0.02, Math.min(3, zoom));
  resize();
  const after = graph.getBoundingClientRect(), ratio = state.zoom / old;
  view.scrollBy(after.left + (x - before.left) * ratio - x, after.top + (y - before.top) * ratio - y);
}

function matches() {
  const words = byId("search").value.toLowerCase().split(/\s+/).filter(Boolean);
  return words.length ? items.filter(({ op }) => {
    const text = [op.name, op.module, op.reason, op.why, placeOf(op), op.source].join(" ");
    return words.every((x) => (FLOATS.includes(x) ? op.dtype === x : text.toLowerCase().includes(x)));
  }) : null;
}

function search() {
  const found = matches();
  state.found = found && withBoxes(found);
  highlight();
  if (!found) return showOverview();
  show(html("h1", {}, `${found.length} found`), line(note("Enter goes to the next.")),
    found.slice(0, MAX_RESULTS).map(linkLine));
}

// ---- Events ----

let dragged = 0;
const itemAt = (event) => itemOf.get(event.target.closest(".item"));

view.onpointerdown = () => { dragged = 0; };
view.onpointermove = (event) => {
  if (event.buttons !== 1 || event.pointerType !== "mouse") return;
  dragged += Math.abs(event.movementX) + Math.abs(event.movementY);
  view.scrollBy(-event.movementX, -event.movementY);
};
view.onclick = (event) => {
  if (dragged < 5 && itemAt(event)) activate(itemAt(event));
};
view.onkeydown = (event) => {
  if (event.key === "Enter" && itemAt(event)) activate(itemAt(event));
};
view.addEventListener("wheel", (event) => {
  if (!event.ctrlKey) return;
  event.preventDefault();
  zoomTo(state.zoom * Math.exp(-event.deltaY / 400), event.clientX, event.clientY);
}, { passive: false });

byId("search").oninput = search;
byId("search").onkeydown = (event) => {
  const found = event.key === "Enter" && matches();
  if (found?.length) reveal(found[(found.indexOf(state.selected) + 1) % found.length]);
};
byId("overview").onclick = showOverview;
byId("expand").onclick = () => openAll(true);
byId("collapse").onclick = () => openAll(false);
byId("smaller").onclick = () => zoomTo(state.zoom / 1.4);
byId("larger").onclick = () => zoomTo(state.zoom * 1.4);
byId("fit").onclick = () =>
  zoomTo(Math.min(1, view.clientWidth / root.width, view.clientHeight / root.height));

byId("legend").append(...FLOATS.map((dtype) => chip(dtype)), chip(null, "integer, bool"));
openFirstView();
draw();
centre();
showOverview();
