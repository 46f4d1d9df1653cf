// Run a frozen classifier from JavaScript, and print a JSON line a frame.
//
//   npm install onnxruntime-web
//   node classify_frozen.mjs FILE.onnx FRAMES.rgb 1280x720
//
// FRAMES.rgb holds raw RGB frames of that width and height. See docs/freeze.md.
import { readFileSync } from "node:fs";
import * as ort from "onnxruntime-web";
import protobuf from "protobufjs"; // comes with onnxruntime-web

// onnxruntime's JavaScript API does not expose a model's metadata, which is field 14 of the file.
function metadataOf(bytes) {
  const schema = `syntax = "proto3";
    message Entry { string key = 1; string value = 2; }
    message Model { repeated Entry entries = 14; }`;
  const { entries } = protobuf.parse(schema).root.lookupType("Model").decode(bytes);
  return Object.fromEntries(entries.map(({ key, value }) => [key, JSON.parse(value)]));
}

const [model, frames] = process.argv.slice(2, 4).map((path) => readFileSync(path));
const [width, height] = process.argv[4].split("x").map(Number);
const { labels, threshold } = metadataOf(model);
const session = await ort.InferenceSession.create(model);
const size = height * width * 3;
for (let start = 0; start < frames.length; start += size) {
  const frame = Uint8Array.from(frames.subarray(start, start + size));
  const pixels = new ort.Tensor("uint8", frame, [1, height, width, 3]);
  const { probabilities, novelty } = await session.run({ pixels });
  const confidence = Math.max(...probabilities.data);
  const label = labels[probabilities.data.indexOf(confidence)];
  console.log(JSON.stringify({ label, confidence, unknown: threshold !== null && novelty.data[0] > threshold }));
}
