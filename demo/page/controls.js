// Which action each control runs. The server draws the controls, and their `data-` attributes say what they do.

const dataAt = (node, name) => node.closest(`[data-${name}]`)?.dataset[name];

function look(change) {
  Object.assign(view, change);
  if (change.tab) {
    find("#panel").replaceChildren(); // the last tab's content must not pass for this one's
    find("#panel").setAttribute("aria-busy", "true");
    setDrawing(false);
  }
  for (const button of element.querySelectorAll("[data-mode]")) {
    button.setAttribute("aria-pressed", button.dataset.mode === view.mode);
  }
  find("#columns").dataset.kind = view.mode;
  return act("show");
}

async function press(button) {
  const name = button.dataset.act;
  const details = Object.fromEntries(["key", "id", "adapter", "choice", "text"].map((n) => [n, dataAt(button, n)]));
  if (button.closest("#viewer")) view.viewing = null;
  if (name === "undo" || name === "redo") await stopUploads();
  if (button.dataset.busy) say(button.dataset.busy, "done");
  if (name === "save" || name === "download") await lastUpload;
  const { result } = await act(name, details);
  if (result?.download) Object.assign(document.createElement("a"), { href: result.download, download: "" }).click();
}

let pickedKey;
const PICKED = {
  try: ([file]) => tryFile(file),
  class: (files) => teach(files, pickedKey),
  heap: addToHeap,
  folder: teachFolder,
};
for (const [kind, take] of Object.entries(PICKED)) {
  find(`#pick-${kind}`).onchange = ({ target }) => {
    if (target.files.length) take([...target.files]);
    target.value = "";
  };
}

const BY_ID = {
  camera: () => (camera ? stopCamera() : startCamera()),
  draw: () => setDrawing(!frame.matches(".drawing")),
  example: loadExample,
  reload: () => {
    unsaved = false; // whatever the server still has outlasts the reload
    location.reload();
  },
  sample: trySample,
  stop: stopUploads,
};

on("click", ({ target, detail }) => {
  if (target.matches("#viewer")) return find("#viewer").close(); // a click beside it
  const button = target.closest("#page button");
  // The second click of a double one would land on whatever the first has brought under the pointer.
  if (!button || (detail > 1 && !button.matches("#sample, [data-act$=do], [role=tab], [data-fold]"))) return;
  const data = button.dataset;
  if (data.act) press(button);
  else if (data.mode) look({ mode: data.mode, tab: "teach", viewing: null });
  else if (data.tab) look({ tab: data.tab });
  else if ("view" in data) look({ viewing: data.view || null });
  else if (data.fold) {
    const others = view.open.filter((id) => id !== data.fold);
    look({ open: others.length < view.open.length ? others : [...others, data.fold] });
  } else if (data.pick) {
    pickedKey = dataAt(button, "key");
    find(`#pick-${data.pick}`).click();
  } else if ("record" in data && !detail) record(dataAt(button, "key")); // by keyboard
  else BY_ID[button.id]?.();
});
find("#viewer").onclose = () => view.viewing && look({ viewing: null });

on("pointerdown", ({ target, button }) => {
  holding = button === 0 && target.matches("[data-record]");
  if (!holding) return;
  document.activeElement.blur(); // a name that is being typed goes first
  record(dataAt(target, "key"));
});
for (const type of ["pointerup", "pointercancel"]) on(type, () => (holding = false));

on("submit", async (event) => {
  if (event.target.id !== "naming") return;
  event.preventDefault();
  const [input] = event.target.elements;
  const text = input.value;
  input.value = "";
  if (!(await act("name_classes", { text })).ok) input.value ||= text;
});

// While a control is `edited`, a redraw leaves its value alone.
on("input", ({ target }) => {
  target.edited = true;
  if (target.matches("#page [type=range]")) find("#rejects b").textContent = target.value;
});
on("change", async ({ target }) => {
  if (!target.matches("input.name, [data-set]")) return;
  const value = target.type === "checkbox" ? target.checked : Number(target.value);
  const details = { key: dataAt(target, "key"), text: target.value, value, draw: "none" };
  await act(target.dataset.set ?? "rename", details);
  target.edited = target.value !== details.text;
  act("show");
});

on("keydown", (event) => {
  if (event.key.toLowerCase() !== "z" || !(event.ctrlKey || event.metaKey) || event.target.matches("input")) return;
  find(`[data-act=${event.shiftKey ? "redo" : "undo"}]`)?.click();
});
on("paste", ({ clipboardData }) => clipboardData.files.length && tryFile(clipboardData.files[0]));
on("dragover", (event) => event.preventDefault());
on("drop", (event) => {
  const [files, card] = [[...event.dataTransfer.files], event.target.closest(".class")];
  if (!files.length) return;
  event.preventDefault();
  if (card) teach(files, card.dataset.key);
  else if (files.length > 1 && view.mode === "sort") addToHeap(files);
  else tryFile(files[0]);
});
window.addEventListener("beforeunload", (event) => (unsaved || uploads.size) && event.preventDefault());

arrive().then(async (arrived) => {
  if (!arrived) return;
  await showServersPicture();
  look({});
});
