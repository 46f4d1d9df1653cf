// The one way to the server. Gradio gives these scripts `element`, `props` and `server`.

const find = (selector) => element.querySelector(selector);
const on = (type, listener) => document.addEventListener(type, listener);
const pause = (milliseconds) => new Promise((resume) => setTimeout(resume, milliseconds));
const NOTE_SECONDS = { done: 5, warning: 12, refused: 12 };
const MOST_NOTES = 3;

const view = { mode: "sort", tab: "teach", open: [], viewing: null };
let [token, unsaved, busy] = [null, false, false];

function say(text, kind = "refused") {
  const notes = find("#notes");
  [...notes.children].find((note) => note.textContent === text)?.remove();
  const note = Object.assign(document.createElement("p"), { textContent: text, className: kind });
  notes.append(note);
  if (notes.children.length > MOST_NOTES) notes.firstChild.remove();
  setTimeout(() => note.remove(), 1000 * NOTE_SECONDS[kind]);
}

function showTrouble(text) {
  find("#trouble").hidden = !text;
  find("#trouble span").textContent = text;
}

// Gradio's client hides why a request failed, so ask again for something that needs the same sign-in.
async function explainSilence() {
  const check = await fetch("gradio_api/login_check").catch(() => null);
  if (check?.ok) return { error: "The demo could not do that; the terminal that runs it says why." };
  showTrouble(
    check?.status === 401
      ? "Your sign-in has expired. Reload to sign in again; your work is kept unless the demo was restarted."
      : "The demo does not answer. Check that it is still running; this page keeps trying.",
  );
  return { lost: true };
}

async function request(details, file) {
  const seen = JSON.stringify(view);
  const data = { details: new File([JSON.stringify({ ...details, token, view })], "details") };
  if (file) data.file = new File([file], "file");
  const reply = await server.receive({ binary: true, data }).catch(() => null);
  if (!reply) return explainSilence();
  if (reply.forgotten) {
    unsaved = busy = false;
    showTrouble("The demo was restarted, and no longer has this page's unsaved work. Reload to carry on.");
    return { lost: true };
  }
  showTrouble("");
  ({ unsaved = unsaved, busy = busy } = reply);
  for (const [text, kind] of reply.notes ?? []) say(text, kind);
  if (seen === JSON.stringify(view)) drawParts(reply.parts ?? {}); // otherwise a request for the new view follows
  return reply;
}

function drawParts(parts) {
  for (const [id, html] of Object.entries(parts)) redraw(find(`#${id}`), html);
  if (parts.panel) find("#panel").removeAttribute("aria-busy");
  if (parts.viewer === undefined) return;
  const viewer = find("#viewer");
  if (!viewer.firstElementChild) viewer.close();
  else if (!viewer.open) viewer.showModal();
}

// One request is on its way at a time: actions keep their order, and a slow model builds no backlog.
let lastRequest = Promise.resolve();
let waiting = 0;
function send(act, details = {}, file = null) {
  const all = { act, mode: view.mode, draw: "all", ...details };
  waiting += 1;
  return (lastRequest = lastRequest
    .then(() => request(all, file))
    .catch((error) => ({ error: `The page failed (${error.message}); reload it.` }))
    .finally(() => (waiting -= 1)));
}

// As `send`, and the visitor hears of a refusal. `ok` says that there was none.
async function act(...asked) {
  const reply = await send(...asked);
  if (reply.error) say(reply.error);
  return { ...reply, ok: !reply.error && !reply.lost };
}

// Follows a job, and finds out that the server has gone even if the visitor does nothing.
async function keepInTouch() {
  for (let beat = 1; ; beat += 1) {
    await pause(500);
    if (waiting || document.hidden) continue;
    if (busy && find("#trouble").hidden) await send("show");
    else if (beat % 8 === 0) await send(find("#trouble").hidden ? "ping" : "show");
  }
}

async function arrive() {
  token = sessionStorage.fewclip ?? null;
  const reply = await send("arrive");
  if (reply.error) showTrouble(reply.error);
  if (!reply.token) return false;
  token = sessionStorage.fewclip = reply.token;
  view.mode = reply.mode;
  keepInTouch();
  return true;
}
