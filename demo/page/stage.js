// The photo on trial, and the webcam.

const [stage, frame, still, video] = ["#stage", "#frame", "#still", "video"].map(find);

function show(what, caption) {
  stage.dataset.shows = what;
  find("#caption").textContent = caption;
}

function showPicture({ picture, name }) {
  URL.revokeObjectURL(still.src);
  Object.assign(still, { src: picture, alt: name });
  show("photo", name);
}

// The frame takes the picture's shape, so that the heat map and the boxes lie exactly over it.
const fitFrame = (width, height) => frame.style.setProperty("--shape", width / height);
still.onload = () => stage.dataset.shows === "photo" && fitFrame(still.naturalWidth, still.naturalHeight);
video.onresize = () => video.videoWidth && fitFrame(video.videoWidth, video.videoHeight);
still.onerror = () => still.src.startsWith("blob:") && showServersPicture(); // a TIFF or a HEIC

async function showServersPicture() {
  const reply = await act("show_trial", {}, { draw: "none" });
  if (reply.picture) showPicture(reply);
}

// On a phone the answer lies below all the classes.
function bringIntoView() {
  const { top, bottom } = find("#result")?.getBoundingClientRect() ?? {};
  if (top < 0 || bottom > find("#bar").getBoundingClientRect().top) find("#try").scrollIntoView();
}

// The content, or why it cannot be sent.
async function readFile(file, name) {
  if (file.size > props.limit * 2 ** 20) {
    return { error: `${name} is larger than the limit of ${props.limit} MB; shrink it first` };
  }
  const content = await file.arrayBuffer().catch(() => null);
  return content ? { content } : { error: `${name} cannot be read; if it is a folder, add it under Teach` };
}

// Before another photo comes. A region stays selected, but an object belongs to its frame.
function leaveFrame() {
  stopCamera();
  if (view.selected?.startsWith("object")) look({ selected: null });
}

async function tryFile(file) {
  leaveFrame();
  const { content, error } = await readFile(file, file.name);
  if (error) return say(error);
  if (!(await act("try_photo", {}, { name: file.name, draw: "photo" }, content)).ok) return;
  showPicture({ picture: URL.createObjectURL(file), name: file.name });
  bringIntoView();
}

let samples = 0;
async function trySample() {
  leaveFrame();
  const reply = await act("try_sample", { number: samples++ });
  if (!reply.picture) return;
  showPicture(reply);
  bringIntoView();
}

function grabFrame() {
  const canvas = new OffscreenCanvas(video.videoWidth, video.videoHeight);
  canvas.getContext("2d").drawImage(video, 0, 0);
  return canvas.convertToBlob({ type: "image/jpeg", quality: 0.92 });
}

const WEBCAM = "webcam.jpg";
const CAMERA_FAULTS = {
  NotAllowedError: "The browser was not allowed to use the webcam; allow it, or choose a photo.",
  NotFoundError: "No webcam was found; connect one, or choose a photo.",
  NotReadableError: "The webcam is in use by another program; close that, or choose a photo.",
};

// The present use of the webcam, from its first click. Each use stops its own stream, however late that comes.
let camera = null;

function startCamera() {
  if (!camera) {
    leaveFrame();
    const use = (camera = {});
    find("#camera").textContent = "Stop webcam";
    use.started = openCamera(use).catch((error) => {
      if (camera !== use) return;
      stopCamera();
      const other = isSecureContext ? `(${error.message})` : "(browsers allow it only on localhost or over HTTPS)";
      say(CAMERA_FAULTS[error.name] ?? `The webcam did not start ${other}; choose a photo instead.`);
    });
  }
  return camera.started;
}

async function openCamera(use) {
  use.stream = await navigator.mediaDevices.getUserMedia({ video: { facingMode: "environment" } });
  if (camera !== use) return release(use);
  use.stream.getTracks()[0].onended = () => {
    if (camera !== use) return;
    stopCamera();
    say("The webcam has stopped; check its cable, and press Start webcam.", "warning");
  };
  video.srcObject = use.stream;
  show("camera", "");
  await video.play();
  watchCamera(use);
}

async function watchCamera(use) {
  while (camera === use) {
    const soonest = pause(100);
    const image = document.hidden ? null : await grabFrame();
    if (image && camera === use) {
      const answered = use.lastFrame;
      use.lastFrame = image;
      if (!(await act("try_photo", {}, { name: WEBCAM, draw: "photo" }, image)).ok && camera === use) {
        use.lastFrame = answered; // the answer on the page is still about that one
        stopCamera();
      }
    }
    await soonest;
  }
}

const release = (use) => use.stream?.getTracks().forEach((track) => track.stop());

// The last frame that was sent stays in view, as the answer is about it.
function stopCamera() {
  if (!camera) return;
  release(camera);
  if (camera.lastFrame) showPicture({ picture: URL.createObjectURL(camera.lastFrame), name: WEBCAM });
  else if (stage.dataset.shows === "camera") show(still.src ? "photo" : "nothing", "");
  camera = null;
  find("#camera").textContent = "Start webcam";
}

let holding = false;
async function record(key) {
  const [given, details] = [{ key, batch: newBatch() }, { kind: view.kind, name: WEBCAM }];
  await startCamera();
  while (camera?.stream && (await act("teach", given, details, await grabFrame())).ok) {
    await pause(400);
    if (!holding) return;
  }
}
