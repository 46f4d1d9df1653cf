// Many files, sent one at a time so that other actions can pass between them.
// The server is told their names first, so it can list every one that does not arrive.

const newBatch = () => crypto.getRandomValues(new Uint32Array(2)).join("-"); // what one Undo takes back
const HEADER_BYTES = 64; // by which the runtime knows a photo that has no extension
const LABEL_FILE = /\.(csv|tsv|json|xml|txt|ya?ml|names)$/i; // which the runtime reads whole

let lastUpload = Promise.resolve();
const uploads = new Set(); // those that run or wait

function stopUploads() {
  for (const job of uploads) job.stopped = true;
  return lastUpload;
}

// `plan` gives the files, each with its `name` and the arguments of `action`. `last` is an action to end with.
function upload(action, plan, last) {
  const job = { details: { kind: view.kind, draw: "none" }, batch: newBatch(), stopped: false };
  const tell = (name, given, draw = "none") => send({ ...job.details, act: name, arguments: given, draw });
  uploads.add(job);
  return (lastUpload = lastUpload.then(async () => {
    showWork({ upload: { stage: "Getting ready" } });
    try {
      if (uploads.size === 1) await tell("dismiss_left_out");
      const files = (await plan(job)) ?? [];
      await tell("expect", { names: files.map(({ name }) => name) });
      await sendEach(action, files, job, tell);
      const ended = last && !job.stopped && (await act(last, { batch: job.batch }, job.details));
      const reason = job.lost ? "it did not reach the demo" : ended?.error ? "its set was refused" : "the upload was stopped";
      await tell("end_upload", { reason }, "all");
      const [first, ...others] = element.querySelectorAll("#left_out li");
      if (first && !ended?.error) say(`Left out ${others.length ? `${others.length + 1} files, listed above` : first.textContent}.`, "warning");
      if (action === "add_to_heap" && view.kind === "detector" && !job.stopped) find("#waiting .photo")?.click();
    } finally {
      uploads.delete(job);
      showWork({ upload: null });
    }
  }).catch((error) => say(`The upload failed (${error.message}); try it again.`)));
}

async function sendEach(action, files, job, tell) {
  let drawn = 0;
  for (const [done, { file, name, ...given }] of files.entries()) {
    if (job.stopped) return;
    showWork({ upload: { stage: `Adding file ${done + 1} of ${files.length}`, share: done / files.length } });
    let { content, error } = await readFile(file, name);
    if (!error) {
      const draw = Date.now() - drawn > 1500 ? "all" : "none"; // drawing every gallery is slower than a photo
      const reply = await send({ ...job.details, act: action, arguments: given, name, draw }, content);
      if (draw === "all") drawn = Date.now();
      if (reply.lost) job.stopped = job.lost = true;
      error = reply.error;
    }
    if (error) await tell("account_for", { name, reason: error });
  }
}

const each = (files, more) => ({ batch }) => files.map((file) => ({ file, name: file.name, batch, ...more }));
const teach = (files, key) => upload("teach", each(files, { key }), view.kind === "inspector" && "set_odd_aside");
const addToHeap = (files) => upload("add_to_heap", each(files));

// By their paths in the chosen folder.
function listed(files) {
  if (files.length <= props.listed) return new Map(files.map((file) => [file.webkitRelativePath, file]));
  say(`That folder holds over ${props.listed} files; choose a part of it.`);
}

async function startOf([name, file]) {
  const start = await file.slice(0, LABEL_FILE.test(name) ? file.size : HEADER_BYTES).arrayBuffer().catch(() => new ArrayBuffer(0));
  return [name, [...new Uint8Array(start)].map((byte) => byte.toString(16).padStart(2, "0")).join("")];
}

function teachFolder(files) {
  const byName = listed(files);
  if (!byName) return;
  upload("teach", async ({ batch, details }) => {
    const starts = Object.fromEntries(await Promise.all([...byName].map(startOf)));
    const { result } = await act("plan_folder", { starts, batch }, details);
    return result?.map(([name, key]) => ({ file: byName.get(name), name, key, batch }));
  });
}

function teachSet(files) {
  const byName = listed(files);
  if (byName) upload("receive", ({ batch }) => [...byName].map(([name, file]) => ({ file, name, upload: batch })), "teach_set");
}
