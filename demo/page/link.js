// The one way to the server. Gradio gives these scripts `element`, `props` and `server`.

const find = (selector) => element.querySelector(selector);
const on = (type, listener) => document.addEventListener(type, listener);
const pause = (milliseconds) => new Promise((resume) => setTimeout(resume, milliseconds));
const NOTE_SECONDS = { done: 5, warning: 12, refused: 12 };
const MOST_NOTES = 3;

const view = { kind: "classifier", tab: "teach", open: [], viewing: null, selected: null, tool: null };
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

function post(details, file) {
  const data = { details: new File([JSON.stringify({ ...details, token, view })], "details") };
  if (file) data.file = new File([file], "file");
  return server.receive({ binary: true, data }).catch(() => null);
}

// What the page is waiting for. The server's stage goes before the upload that it is a part of.
const working = { upload: null, action: null };
function showWork(change) {
  const { upload, action } = Object.assign(working, change);
  const [bar, now] = [find("#working progress"), action?.stage ? action : (upload ?? action)];
  find("#working").hidden = !now;
  if (!now) return;
  find("#working span").textContent = `${now.stage || "Working"}…`;
  find("#stop").hidden = !now.stage;
  if (typeof now.share === "number") bar.value = now.share;
  else bar.removeAttribute("value");
}

// Asks how far an action is, for as long as its reply is awaited.
async function follow(reply) {
  let answered = false;
  reply.then(() => {
    answered = true;
    showWork({ action: null });
  });
  for (await pause(600); !answered; await pause(400)) {
    const news = await post({ wants: "news" });
    if (!answered) showWork({ action: news });
  }
}

async function request(details, file) {
  const [seen, awaited] = [JSON.stringify(view), post(details, file)];
  if (details.act && details.draw !== "photo") follow(awaited);
  const reply = await awaited;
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

// If the control that had the focus has gone, the nearest one that is left takes it.
function keepingFocus(change) {
  const [focused, around] = [document.activeElement, []];
  for (let node = focused; element.contains(node); node = node.parentElement) around.push(node);
  const neighbours = around.flatMap((node) => [node.nextElementSibling, node.previousElementSibling, node.parentElement]);
  change();
  if (!around.length || (focused.isConnected && !focused.disabled) || focused.closest("#viewer")) return;
  const controls = "button:enabled, .box[tabindex]";
  const near = neighbours.filter((node) => node?.isConnected).flatMap((node) => [node, ...node.querySelectorAll(controls)]);
  near.find((node) => node.matches(controls) && node.offsetParent)?.focus({ preventScroll: true });
}

function drawParts(parts) {
  const asked = find("#asked")?.textContent;
  keepingFocus(() => Object.entries(parts).forEach(([id, html]) => redraw(find(`#${id}`), html)));
  if (parts.panel) find("#panel").removeAttribute("aria-busy");
  if (parts.answer && view.tool && !find(`[data-draw=${view.tool}]`)) look({ tool: null }); // its button has gone
  if (parts.viewer === undefined) return;
  const viewer = find("#viewer");
  if (!viewer.firstElementChild) viewer.close();
  else if (!viewer.open) viewer.showModal();
  if (find("#asked") && find("#asked").textContent !== asked) putQuestion();
}

// A question takes the focus, and gives it back once it is answered.
let beforeQuestion = null;
function putQuestion() {
  beforeQuestion = document.activeElement;
  find("#asking button:last-child").focus();
}

// One request is on its way at a time: actions keep their order, and a slow model builds no backlog.
let lastRequest = Promise.resolve();
let waiting = 0;
function send(details = {}, file = null) {
  const all = { kind: view.kind, ...details };
  const count = (step) => find("#bar").setAttribute("aria-busy", (waiting += step) > 0);
  count(1);
  return (lastRequest = lastRequest
    .then(() => request(all, file))
    .catch((error) => ({ error: `The page failed (${error.message}); reload it.` }))
    .finally(() => count(-1)));
}

// Runs an action, and tells the visitor of a refusal. `ok` says that there was none.
async function act(name, given = {}, details = {}, file = null) {
  const reply = await send({ act: name, arguments: given, ...details }, file);
  if (reply.error) say(reply.error);
  return { ...reply, ok: !reply.error && !reply.lost && !reply.stopped };
}

// The action that the server has put on a control, with `more` arguments.
const run = (control, more, details) => act(control.dataset.act, { ...JSON.parse(control.dataset.with), ...more }, details);

function look(change) {
  Object.assign(view, change);
  if (change.tab) {
    find("#panel").replaceChildren(); // the last tab's content must not pass for this one's
    find("#panel").setAttribute("aria-busy", "true");
  }
  for (const button of element.querySelectorAll("[data-mode]")) {
    button.setAttribute("aria-pressed", button.dataset.mode === view.kind);
  }
  find("#columns").dataset.kind = view.kind;
  find("#frame").classList.toggle("drawing", Boolean(view.tool));
  return send();
}

// Follows a job, and finds out that the server has gone even if the visitor does nothing.
async function keepInTouch() {
  for (let beat = 1; ; beat += 1) {
    await pause(500);
    if (waiting || document.hidden) continue;
    if (busy && find("#trouble").hidden) await send();
    else if (beat % 8 === 0) await send({ wants: find("#trouble").hidden ? "news" : "turn" });
  }
}

async function arrive() {
  token = sessionStorage.fewclip ?? null;
  const reply = await send({ wants: "arrive" });
  if (reply.error) showTrouble(reply.error);
  if (!reply.token) return false;
  token = sessionStorage.fewclip = reply.token;
  view.kind = reply.kind;
  keepInTouch();
  return true;
}
