// The photo on trial, the webcam, and regions drawn on either.

const [stage, frame, still, video] = ["#stage", "#frame", "#still", "video"].map(find);

function show(what, caption) {
  stage.dataset.shows = what;
  find("#caption").textContent = caption;
}

function showPicture({ picture, name, caption = name }) {
  URL.revokeObjectURL(still.src);
  Object.assign(still, { src: picture, alt: name });
  show("photo", caption);
}

// The frame takes the picture's shape, so that the heat map and the boxes lie exactly over it.
const fitFrame = (width, height) => frame.style.setProperty("--shape", width / height);
still.onload = () => stage.dataset.shows === "photo" && fitFrame(still.naturalWidth, still.naturalHeight);
video.onresize = () => video.videoWidth && fitFrame(video.videoWidth, video.videoHeight);
still.onerror = () => still.src.startsWith("blob:") && showServersPicture(); // a TIFF or a HEIC

async function showServersPicture() {
  const { result } = await act("show_trial", { draw: "none" });
  if (result) showPicture(result);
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
  return content ? { content } : { error: `${name} cannot be read; if it is a folder, use Add a folder` };
}

async function tryFile(file) {
  stopCamera();
  const { content, error } = await readFile(file, file.name);
  if (error) return say(error);
  if (!(await act("try", { name: file.name, draw: "photo" }, content)).ok) return;
  showPicture({ picture: URL.createObjectURL(file), name: file.name });
  bringIntoView();
}

let samples = 0;
async function trySample() {
  stopCamera();
  const { result } = await act("sample", { number: samples++ });
  if (!result) return;
  showPicture(result);
  bringIntoView();
}

function grabFrame() {
  const canvas = new OffscreenCanvas(video.videoWidth, video.videoHeight);
  canvas.getContext("2d").drawImage(video, 0, 0);
  return canvas.convertToBlob({ type: "image/jpeg", quality: 0.92 });
}

const CAMERA_FAULTS = {
  NotAllowedError: "The browser was not allowed to use the webcam; allow it, or choose a photo.",
  NotFoundError: "No webcam was found; connect one, or choose a photo.",
  NotReadableError: "The webcam is in use by another program; close that, or choose a photo.",
};

// The present use of the webcam, from its first click. Each use stops its own stream, however late that comes.
let camera = null;

function startCamera() {
  if (!camera) {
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
  use.stream.getTracks()[0].onended = stopCamera;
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
      if (!(await act("try", { name: "webcam", draw: "photo" }, image)).ok && camera === use) {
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
  if (camera.lastFrame) showPicture({ picture: URL.createObjectURL(camera.lastFrame), name: "webcam" });
  else if (stage.dataset.shows === "camera") show(still.src ? "photo" : "nothing", "");
  camera = null;
  find("#camera").textContent = "Start webcam";
}

let holding = false;
async function record(key) {
  const details = { key, mode: view.mode, name: "webcam", batch: newBatch() };
  await startCamera();
  while (camera?.stream && (await act("teach", details, await grabFrame())).ok) {
    await pause(400);
    if (!holding) return;
  }
}

function setDrawing(wanted) {
  frame.classList.toggle("drawing", wanted);
  find("#sketch").hidden = true;
  if (wanted) say("Drag across the part of the picture to inspect.", "done");
}

frame.onpointerdown = (down) => {
  if (!frame.matches(".drawing")) return;
  const [bounds, sketch] = [frame.getBoundingClientRect(), find("#sketch")];
  const within = (share) => Math.round(1000 * Math.min(1, Math.max(0, share))) / 1000;
  const place = ({ clientX, clientY }) => [
    within((clientX - bounds.left) / bounds.width),
    within((clientY - bounds.top) / bounds.height),
  ];
  const boxTo = (event) => {
    const [[x0, y0], [x1, y1]] = [place(down), place(event)];
    return [Math.min(x0, x1), Math.min(y0, y1), within(Math.abs(x1 - x0)), within(Math.abs(y1 - y0))];
  };
  frame.setPointerCapture(down.pointerId);
  frame.onpointermove = (event) => {
    const [left, top, width, height] = boxTo(event).map((share) => `${100 * share}%`);
    Object.assign(sketch.style, { left, top, width, height });
    sketch.hidden = false;
  };
  frame.onpointerup = frame.onpointercancel = (event) => {
    frame.onpointermove = frame.onpointerup = frame.onpointercancel = null;
    const box = boxTo(event);
    const drawn = event.type === "pointerup" && Math.min(box[2], box[3]) > 0.02; // less is a slip, or a tap
    setDrawing(!drawn);
    if (drawn) act("add_region", { box });
  };
};
