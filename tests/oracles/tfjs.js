// Runs a graph model on TensorFlow.js's cpu backend, for tfjs.py: folders in, JSON out.
const fs = require("fs");
const path = require("path");
const tf = require("@tensorflow/tfjs");

// Its While frees a tensor that a list still holds, if a variable held it too.
tf.Tensor.prototype.dispose = () => {};

async function record(folder) {
  const read = (name) => fs.readFileSync(path.join(folder, name));
  const { weightsManifest: [group], ...model } = JSON.parse(read("model.json"));
  const weightData = new Uint8Array(Buffer.concat(group.paths.map(read))).buffer;
  const graph = await tf.loadGraphModel(
    tf.io.fromMemory({ ...model, weightSpecs: group.weights, weightData })
  );
  const feeds = JSON.parse(read("inputs.json")).map((x) =>
    tf.tensor(x.values.map(Number), x.shape, x.dtype)
  );
  const names = Object.values(model.signature.outputs).map((output) => output.name);
  // As text, since JSON has no NaN or infinity.
  return [await graph.executeAsync(feeds, names)].flat().map((y) => ({
    dtype: y.dtype,
    shape: y.shape,
    values: Array.from(y.dataSync(), String),
  }));
}

(async () => {
  await tf.setBackend("cpu");
  const results = [];
  for (const folder of process.argv.slice(2)) results.push(await record(folder));
  console.log(JSON.stringify({ version: tf.version.tfjs, results }));
})();
