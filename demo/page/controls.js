// Which action each control runs. The server draws the controls, and their `data-` attributes say what they do.

const keyAt = (node) => node.closest("[data-key]")?.dataset.key;

async function press(button) {
  const { act: name, still, afterUploads } = button.dataset;
  const control = { dataset: { ...button.dataset } }; // a redraw may give this button another job meanwhile
  if (button.closest("#viewer")) view.viewing = null;
  if (button.closest("#asking")) beforeQuestion?.focus({ preventScroll: true });
  if (button.id === "delete-box") view.selected = null;
  if (still !== undefined || name === "load_example") leaveFrame();
  storeNudged();
  if (name === "undo" || name === "redo") await stopUploads();
  if (afterUploads !== undefined) await lastUpload;
  const reply = await run(control);
  if (reply.download) Object.assign(document.createElement("a"), { href: reply.download, download: "" }).click();
  if (!reply.picture) return;
  if (name === "load_example") samples = 1;
  showPicture(reply);
  bringIntoView();
}

let pickedKey;
const PICKED = {
  try: ([file]) => tryFile(file),
  class: (files) => teach(files, pickedKey),
  heap: addToHeap,
  folder: teachFolder,
  set: teachSet,
};
for (const [kind, take] of Object.entries(PICKED)) {
  find(`#pick-${kind}`).onchange = ({ target }) => {
    if (target.files.length) take([...target.files]);
    target.value = "";
  };
}

const BY_ID = {
  camera: () => (camera ? stopCamera() : startCamera()),
  reload: () => {
    unsaved = false; // whatever the server still has outlasts the reload
    location.reload();
  },
  sample: trySample,
  stop: () => {
    stopUploads();
    post({ wants: "stop" });
  },
};

on("click", ({ target, detail }) => {
  if (target.matches("#viewer")) return find("#viewer").close(); // a click beside it
  const button = target.closest("#page button");
  // The second click of a double one would land on whatever the first has brought under the pointer.
  if (!button || (detail > 1 && !button.matches("#sample, #undo, #redo, [role=tab], [data-fold], [data-draw]"))) return;
  const data = button.dataset;
  if (data.draw) pressTool(button, !detail);
  else if (data.act) press(button);
  else if (data.mode) look({ kind: data.mode, tab: "teach", viewing: null, selected: null, tool: null });
  else if (data.tab) look({ tab: data.tab });
  else if ("view" in data) look({ viewing: data.view || null });
  else if (data.fold) {
    const others = view.open.filter((id) => id !== data.fold);
    look({ open: others.length < view.open.length ? others : [...others, data.fold] });
  } else if (data.pick) {
    pickedKey = keyAt(button);
    find(`#pick-${data.pick}`).click();
  } else if ("record" in data && !detail) record(keyAt(button)); // by keyboard
  else BY_ID[button.id]?.();
});
find("#viewer").onclose = () => view.viewing && look({ viewing: null });

on("pointerdown", ({ target, button }) => {
  holding = button === 0 && target.matches("[data-record]");
  if (!holding) return;
  document.activeElement.blur(); // a name that is being typed goes first
  record(keyAt(target));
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

// While a control is `edited`, a redraw leaves its value alone. Its `name` is that of its action's argument.
const valueOf = ({ type, checked, value }) => (type === "checkbox" ? checked : type === "number" ? value || null : value);
on("input", ({ target }) => {
  target.edited = true;
  if (target.matches("#page [type=range]")) find("#rejects output").textContent = target.value;
});
on("change", async ({ target }) => {
  if (!target.matches("#page [name][data-act]")) return;
  const sent = target.value;
  await run(target, { [target.name]: valueOf(target) }, { draw: "none" });
  target.edited = target.value !== sent;
  send();
});

// In a field that holds text, the browser's own Undo takes back the typing.
on("keydown", (event) => {
  const [key, typing] = [event.key?.toLowerCase(), event.target.matches("input:not([type=checkbox], [type=range])")];
  if (!(event.ctrlKey || event.metaKey) || !["z", "y"].includes(key)) return;
  if (typing) return;
  event.preventDefault(); // or the browser would also undo the text that was typed last
  find(key === "y" || event.shiftKey ? "#redo" : "#undo")?.click();
});
on("paste", ({ clipboardData }) => clipboardData.files.length && tryFile(clipboardData.files[0]));
on("dragover", (event) => event.preventDefault());
on("drop", (event) => {
  const [files, key] = [[...event.dataTransfer.files], keyAt(event.target)];
  if (!files.length) return;
  event.preventDefault();
  if (key) teach(files, key);
  else if (files.length > 1 && find("[data-pick=heap]")) addToHeap(files);
  else tryFile(files[0]);
});
window.addEventListener("beforeunload", (event) => (unsaved || uploads.size) && event.preventDefault());

arrive().then(async (arrived) => {
  if (!arrived) return;
  await showServersPicture();
  look({});
});
