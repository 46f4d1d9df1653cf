// Drawing, moving and resizing a box on the photo: by mouse, finger or keyboard, and in any layer.
// The server draws each box and each layer's tool with the action that stores it. See boxes.html.

const SLIP_PIXELS = 6; // a shorter drag is a tap, and no box is narrower
const KEY_STEP = 0.01; // of the frame
const KEY_MILLISECONDS = 700; // after the last key, the box is stored

// Here a box is its edges: left, top, right and bottom, in fractions of the frame.
function edgesOf({ style }) {
  const [x, y, width, height] = [style.left, style.top, style.width, style.height].map((side) => parseFloat(side) / 100);
  return [x, y, x + width, y + height];
}

function boxOf(edges) {
  const [x0, y0, x1, y1] = edges.map((edge) => Math.round(1e4 * Math.min(1, Math.max(0, edge))));
  return [Math.min(x0, x1), Math.min(y0, y1), Math.abs(x1 - x0), Math.abs(y1 - y0)].map((side) => side / 1e4);
}

// With these edges moved. The whole box stops at the frame's border, and keeps its size.
function shifted(edges, by, moving = "0123") {
  const step = moving.length < 4 ? by : by.map((far, axis) => Math.min(1 - edges[axis + 2], Math.max(-edges[axis], far)));
  return edges.map((edge, place) => (moving.includes(place) ? edge + step[place % 2] : edge));
}

let edits = 0;
function place(node, edges) {
  const [left, top, width, height] = boxOf(edges).map((share) => `${100 * share}%`);
  Object.assign(node.style, { left, top, width, height });
  node.edited = ++edits; // until it is stored, a redraw leaves it where it is
}

const isLarge = (node) => Math.min(node.offsetWidth, node.offsetHeight) >= SLIP_PIXELS;

function store(node) {
  const edit = node.edited;
  lastRequest.then(() => node.edited === edit && (node.edited = 0));
  view.selected = node.id;
  return isLarge(node) ? run(node, { box: boxOf(edgesOf(node)) }) : send();
}

async function addBox(tool, edges) {
  const layer = tool.dataset.draw;
  const reply = await run(tool, { box: boxOf(edges) });
  const added = [...frame.querySelectorAll(`#overlay .${layer}`)].at(-1);
  if (!reply.ok || !added) return;
  select(added);
  if (document.activeElement === tool || !document.activeElement.matches("input")) added.focus({ preventScroll: true });
}

const select = (node) => view.selected !== (node?.id ?? null) && look({ selected: node?.id ?? null });

// A pointer turns the tool on and off. A key has no place to drag from, so it puts a box in the middle.
function pressTool(tool, byKey) {
  if (view.kind === "detector" && tool.dataset.draw === "object") stopCamera();
  if (byKey) return addBox(tool, [0.4, 0.4, 0.6, 0.6]);
  frame.scrollIntoView({ block: "nearest" });
  look({ tool: view.tool === tool.dataset.draw ? null : tool.dataset.draw });
}

frame.onpointerdown = (down) => {
  if (down.button || !down.isPrimary) return;
  const [box, byMouse] = [down.target.closest(".box[data-act]"), down.pointerType === "mouse"];
  // Objects are drawn on one frame, so a press holds the webcam's. What it proposes there is yet to come.
  if (camera && view.kind === "detector") {
    stopCamera();
    if (box) return;
  }
  const ready = byMouse ? find("[data-draw][data-ready]") : null;
  const tool = view.tool ? find(`[data-draw=${view.tool}]`) : ready;
  const moves = box && (box.id === view.selected || (byMouse && !view.tool && !(ready && box.matches(".region"))));
  const node = moves ? box : tool && find("#sketch");
  const { left, top, width, height } = frame.getBoundingClientRect();
  const [x, y] = [(down.clientX - left) / width, (down.clientY - top) / height];
  const [start, moving] = moves ? [edgesOf(box), down.target.dataset.edges] : [[x, y, x, y], "23"];
  let dragged = false;
  frame.setPointerCapture(down.pointerId);
  frame.onpointermove = ({ clientX, clientY, pointerId }) => {
    const [across, downward] = [clientX - down.clientX, clientY - down.clientY];
    if (pointerId !== down.pointerId || !(dragged ||= Math.hypot(across, downward) > SLIP_PIXELS) || !node) return;
    place(node, shifted(start, [across / width, downward / height], moving));
    node.hidden = false;
  };
  frame.onpointerup = frame.onpointercancel = async (end) => {
    if (end.pointerId !== down.pointerId) return;
    frame.onpointermove = frame.onpointerup = frame.onpointercancel = null;
    const ended = end.type === "pointerup";
    if (!dragged || !node) return ended && !dragged && select(box);
    if (moves && !ended) place(node, start);
    if (moves) return store(node);
    const edit = node.edited;
    if (ended && isLarge(node)) await addBox(tool, edgesOf(node));
    if (node.edited === edit) node.hidden = true;
  };
};

const ARROWS = { ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowUp: [0, -1], ArrowDown: [0, 1] };
let nudged = null; // the box that keys have moved, and the timer that will store it

function storeNudged() {
  if (!nudged) return null;
  const { node, timer } = nudged;
  clearTimeout(timer);
  nudged = null;
  return store(node);
}

frame.onkeydown = async (event) => {
  const { key, target: node } = event;
  if (!node.matches(".box") || !(key in ARROWS || ["Enter", "Delete", "Backspace"].includes(key))) return;
  event.preventDefault();
  if (key in ARROWS) {
    const [before, by] = [edgesOf(node), ARROWS[key].map((sign) => sign * KEY_STEP)];
    const after = shifted(before, by, event.shiftKey ? "23" : "0123");
    if (Math.min(after[2] - after[0], after[3] - after[1]) >= KEY_STEP) place(node, after);
    clearTimeout(nudged?.timer);
    nudged = { node, timer: setTimeout(storeNudged, KEY_MILLISECONDS) };
    return;
  }
  await (storeNudged() || select(node) || lastRequest); // which draws the box's own controls
  if (key !== "Enter") find("#delete-box")?.click();
  else find("#chosen input")?.select();
};

frame.addEventListener("focusout", storeNudged);
frame.addEventListener("focusin", ({ target }) => {
  if (!target.matches(".box:focus-visible")) return;
  if (target.matches(".object")) stopCamera();
  select(target);
});

on("keydown", ({ key, target }) => {
  if (key === "Escape" && (view.tool || view.selected) && !view.viewing) look({ tool: null, selected: null });
  if (key === "Enter" && target.matches("#chosen input")) find(".box.selected")?.focus({ preventScroll: true });
});
