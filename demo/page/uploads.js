// Many photos, sent one at a time so that other actions can pass between them.

const newBatch = () => crypto.getRandomValues(new Uint32Array(2)).join("-"); // what one Undo takes back
const HEADER_BYTES = 64; // by which the runtime knows a photo that has no extension

let lastUpload = Promise.resolve();
const uploads = new Set(); // those that run or wait

function stopUploads() {
  for (const job of uploads) job.stopped = true;
  return lastUpload;
}

// `plan` gives the photos: each has a `name`, a `file` unless the server has it, and details for `action`.
function upload(action, plan) {
  const job = { common: { mode: view.mode, batch: newBatch(), draw: "none" }, stopped: false };
  uploads.add(job);
  return (lastUpload = lastUpload.then(async () => {
    find("#upload").hidden = false;
    find("#upload span").textContent = "Getting ready…";
    try {
      if (uploads.size === 1) await send("begin_upload", job.common);
      const photos = await plan(job.common);
      const leftOut = photos ? await sendEach(action, photos, job) : [];
      await send("leave_out", { ...job.common, files: leftOut, draw: "all" });
      if (leftOut.length) say(leftOut[0] + (leftOut.length > 1 ? ` (Teach lists all ${leftOut.length})` : ""));
      return photos && !job.stopped;
    } finally {
      uploads.delete(job);
      find("#upload").hidden = true;
    }
  }).catch((error) => say(`The upload failed (${error.message}); try it again.`)));
}

// Returns a line for each photo that was not added.
async function sendEach(action, photos, job) {
  const leftOut = [];
  let drawn = 0;
  for (const [done, { file, ...details }] of photos.entries()) {
    find("#upload span").textContent = `Adding photo ${done + 1} of ${photos.length}…`;
    let { content, error } = file && !job.stopped ? await readFile(file, details.name) : {};
    if (job.stopped) error = "the upload was stopped";
    if (!error) {
      const draw = Date.now() - drawn > 1500 ? "all" : "none"; // drawing every gallery is slower than a photo
      const reply = await send(action, { ...job.common, ...details, draw }, content);
      if (draw === "all") drawn = Date.now();
      job.stopped ||= Boolean(reply.lost);
      error = reply.lost ? "it did not reach the demo" : reply.error;
    }
    if (error) leftOut.push(error.includes(details.name) ? error : `${details.name}: ${error}`);
  }
  return leftOut;
}

const teach = (files, key) => upload("teach", () => files.map((file) => ({ file, name: file.name, key })));
const addToHeap = (files) => upload("heap", () => files.map((file) => ({ file, name: file.name })));

function teachFolder(files) {
  if (files.length > props.listed) return say(`That folder holds over ${props.listed} files; choose a part of it.`);
  const byName = new Map(files.map((file) => [file.webkitRelativePath, file]));
  upload("teach", async (common) => {
    const startOf = async ([name, file]) => {
      const start = await file.slice(0, HEADER_BYTES).arrayBuffer().catch(() => new ArrayBuffer(0));
      return [name, btoa(String.fromCharCode(...new Uint8Array(start)))];
    };
    const starts = Object.fromEntries(await Promise.all([...byName].map(startOf)));
    const { result } = await act("plan_folder", common, JSON.stringify(starts));
    return result?.map(([name, key]) => ({ file: byName.get(name), name, key }));
  });
}

async function loadExample() {
  const loaded = await upload("teach", async (common) => {
    const { result } = await act("plan_example", common);
    return result?.map(([example, key]) => ({ example, name: `example photo ${example + 1}`, key }));
  });
  samples = 0;
  if (loaded) trySample();
}
