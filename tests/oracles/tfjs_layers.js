// Draws Layers models, and runs them on TensorFlow.js's cpu backend, for tfjs_layers.py.
// Arguments: the first seed and a count. Prints one line of JSON for each model.
const tf = require("@tensorflow/tfjs");
const L = tf.layers;

let state;
function random() {
  state = (Math.imul(state, 1664525) + 1013904223) >>> 0;
  return (Math.imul(state ^ (state >>> 15), 2246822519) >>> 0) / 2 ** 32;
}
const int = (low, high) => low + Math.floor(random() * (high - low + 1));
const pick = (...options) => options[int(0, options.length - 1)];
const flag = (share = 0.5) => random() < share;
const times = (count, draw) => Array.from({ length: count }, draw);
const shuffled = (items) => items.map((x) => [random(), x]).sort().map(([, x]) => x);

const activation = () =>
  pick(
    ..."elu gelu hardSigmoid linear logSoftmax mish relu relu6 selu sigmoid".split(" "),
    ..."softmax softplus softsign swish tanh".split(" ")
  );
const dataFormat = () => (flag(0.2) ? "channelsFirst" : "channelsLast");
const padding = () => pick("same", "valid");
const margins = () => pick(1, [1, 0], times(2, () => times(2, () => int(0, 2))));
const biased = () => ({ useBias: flag(0.8), activation: activation() });
const windowed = (rank) => ({
  ...biased(),
  filters: int(1, 4),
  kernelSize: times(rank, () => int(1, 3)),
  [pick("strides", "dilationRate")]: times(rank, () => int(1, 3)),
  padding: padding(),
});
const pooled = (rank) => ({
  poolSize: times(rank, () => int(1, 3)),
  strides: flag() ? times(rank, () => int(1, 3)) : null,
  padding: padding(),
  dataFormat: dataFormat(),
});
const cell = () => ({
  units: int(1, 4),
  useBias: flag(0.8),
  activation: pick("tanh", "tanh", "relu", "sigmoid", "linear", "elu", "softsign", "selu"),
  recurrentActivation: pick("hardSigmoid", "hardSigmoid", "sigmoid", "sigmoid", "softplus"),
});
const anyCell = () => pick(L.simpleRNNCell, L.gruCell, L.lstmCell)(cell());

let stateful, masked;
const running = () => ({ returnSequences: flag(0.6), goBackwards: flag(0.3), stateful });
const recurrent = (more) => pick(L.simpleRNN, L.gru, L.lstm)({ ...cell(), ...running(), ...more });

// Each takes a symbolic tensor, and gives a layer for it. Resizing can't run, RandomWidth is random.
const ANY_RANK = [
  () => L.dense({ units: int(1, 5), ...biased() }),
  () => L.activation({ activation: activation() }),
  () => L.reLU({ maxValue: pick(null, 0.5, 6) }),
  () => L.leakyReLU({ alpha: pick(null, 0.1) }),
  (x) => L.prelu({ sharedAxes: flag() ? [int(1, x.rank - 1)] : null }),
  () => pick(L.elu, L.thresholdedReLU)({}),
  (x) => L.softmax({ axis: x.rank > 2 && flag() ? [1, 2] : -1 }),
  () => pick(L.dropout, L.gaussianDropout, L.alphaDropout)({ rate: 0.3 }),
  () => L.gaussianNoise({ stddev: 1 }),
  () => L.batchNormalization({ center: flag(0.8), scale: flag(0.8), epsilon: pick(1e-3, 0.1) }),
  (x) => {
    const axis = pick(-1, 1, shuffled(times(x.rank - 1, (_, i) => i + 1)).slice(0, 2));
    return L.layerNormalization({ axis, center: flag(0.8), scale: flag(0.8), epsilon: 0.05 });
  },
  () => L.rescaling({ scale: 0.5, offset: pick(0, -1) }),
  () => (masked = true) && L.masking({ maskValue: 0 }),
  () => L.flatten({ dataFormat: dataFormat() }),
  (x) => L.reshape({ targetShape: shuffled([-1, x.shape[1], ...times(int(0, 1), () => 1)]) }),
  (x) => L.permute({ dims: shuffled(times(x.rank - 1, (_, i) => i + 1)) }),
  (x) => nested(x.shape.slice(1)),
  (x) => {
    // A state, or the steps' mask, is refused inside.
    if (masked || stateful) return L.timeDistributed({ layer: pick(...ANY_RANK.slice(0, 3))() });
    const shape = x.shape.slice(2);
    const slice = { rank: x.rank - 1, shape: [null, ...shape] };
    return L.timeDistributed({ layer: flag(0.3) ? nested(shape) : drawLayer(slice) });
  },
];
const BY_RANK = {
  2: [() => L.repeatVector({ n: int(1, 4) })],
  3: [
    () => L.conv1d(windowed(1)),
    () => pick(L.maxPooling1d, L.averagePooling1d)(pooled(1)),
    () => pick(L.globalMaxPooling1d, L.globalAveragePooling1d)({}),
    () => L.spatialDropout1d({ rate: 0.5 }),
    () => recurrent(),
    () => recurrent(),
    () => L.rnn({ cell: flag() ? anyCell() : times(int(2, 3), anyCell), ...running() }),
    () => L.bidirectional({ layer: recurrent(), mergeMode: pick("concat", "sum", "mul", "ave") }),
  ],
  4: [
    () => L.conv2d({ ...windowed(2), dataFormat: dataFormat() }),
    () => L.conv2dTranspose({ ...windowed(2), dataFormat: dataFormat() }),
    () => L.separableConv2d({ ...windowed(2), depthMultiplier: int(1, 2) }),
    () => L.depthwiseConv2d({ ...windowed(2), depthMultiplier: int(1, 2), dataFormat: dataFormat() }),
    () => pick(L.maxPooling2d, L.averagePooling2d)(pooled(2)),
    () => pick(L.globalMaxPooling2d, L.globalAveragePooling2d)({ dataFormat: dataFormat() }),
    () => L.zeroPadding2d({ padding: margins(), dataFormat: dataFormat() }),
    () => L.cropping2D({ cropping: margins(), dataFormat: dataFormat() }),
    () => {
      const [size, interpolation] = [times(2, () => int(1, 3)), pick("nearest", "bilinear")];
      return L.upSampling2d({ size, interpolation, dataFormat: dataFormat() });
    },
    (x) => x.shape.slice(1).every(Boolean) && L.centerCrop({ height: int(1, 7), width: int(1, 7) }),
  ],
  5: [
    () => L.conv3d({ ...windowed(3), dataFormat: dataFormat() }),
    () => tf.serialization.SerializationMap.getMap().classNameMap.Conv3DTranspose,
    () => pick(L.maxPooling3d, L.averagePooling3d)(pooled(3)),
    () => L.convLstm2d({ ...windowed(2), ...cell(), ...running() }),
  ],
};

function drawLayer(x) {
  const layer = pick(...(flag(0.6) && x.rank > 2 ? BY_RANK[x.rank] : [...ANY_RANK, ...BY_RANK[2]]))(x);
  return Array.isArray(layer) ? new layer[0](windowed(3)) : layer; // A class with no factory.
}

function nested(shape) {
  if (flag()) {
    const input = tf.input({ shape });
    return tf.model({ inputs: input, outputs: step(step(input, [input]), [input]) });
  }
  const model = tf.sequential({ layers: [L.inputLayer({ inputShape: shape })] });
  times(int(1, 2), () => model.add(drawLayer(model.outputs[0])));
  return model;
}

function step(x, earlier) {
  const like = earlier.filter((y) => String(y.shape) === String(x.shape));
  const other = pick(x, ...like);
  if (flag(0.75)) return drawLayer(x).apply(x);
  // A mask that has passed one of these has a wrong shape, which is an error unless a size is 1.
  const merge = masked ? L.concatenate({}) : pick(L.add, L.multiply, L.average, L.maximum, L.minimum)({});
  return pick(
    () => merge.apply(times(int(2, 3), () => pick(x, other))),
    () => merge.apply([x, pick(...earlier)]),
    () => L.concatenate({ axis: pick(-1, int(1, x.rank - 1)) }).apply([x, other]),
    () => L.dot({ axes: pick(-1, 1, [1, 2]), normalize: flag() }).apply([x, pick(other, ...earlier)]),
    () => {
      const shared = drawLayer(x);
      return merge.apply([shared.apply(x), shared.apply(other)]);
    },
    () => {
      const [make, options] = [pick(L.simpleRNN, L.gru, L.lstm), cell()];
      const wrap = flag() ? (layer) => layer : (layer) => L.bidirectional({ layer, mergeMode: null });
      const encoder = wrap(make({ ...options, ...running(), stateful: false, returnState: true }));
      const initialState = encoder.apply(other).slice(encoder.forwardLayer ? 2 : 1);
      const decoder = wrap(make({ ...options, ...running(), stateful: false }));
      return pick(...[decoder.apply(x, { initialState })].flat());
    }
  )();
}

// The model, and for each input the shape to feed and the bound of its indices, if it holds such.
function drawModel() {
  stateful = flag(0.12);
  const [batch, count] = [int(1, 3), int(1, 4)];
  const opening = flag(0.8) ? null : pick("embedding", "embedding", "masking", "categories");
  masked = Boolean(opening);
  const rank = { embedding: 1, categories: 1, masking: 2 }[opening] ?? pick(1, 2, 3, 3, 3, 3, 4, 4);
  const sizes = times(rank, () => int(1, 7));
  const declared = sizes.map((size, axis) => (axis < rank - 1 && flag(0.2) ? null : size));
  const indices = opening && opening !== "masking" ? 5 : null;
  const batchShape = [stateful ? batch : null, ...declared];
  const dtype = indices && flag() ? "int32" : "float32";
  const feed = { shape: [batch, ...sizes], dtype, indices };
  const first = () =>
    ({
      embedding: () => L.embedding({ inputDim: 5, outputDim: int(1, 4), maskZero: flag(0.7) }),
      masking: () => L.masking({}),
      categories: () => L.categoryEncoding({ numTokens: 5, outputMode: pick("count", "multiHot", "oneHot") }),
    })[opening]();
  if (flag(0.4)) {
    const model = tf.sequential({ layers: [L.inputLayer({ batchInputShape: batchShape, dtype })] });
    if (opening) model.add(first());
    times(count, () => model.add(drawLayer(model.outputs[0])));
    return [model, [feed]];
  }
  const inputs = times(int(1, 2), () => tf.input({ batchShape: [...batchShape], dtype }));
  const tensors = inputs.map((x) => (opening ? first().apply(x) : x));
  times(count, () => tensors.push(step(tensors.at(-1), tensors)));
  const outputs = [...new Set([tensors.at(-1), pick(...tensors.slice(inputs.length))])];
  return [tf.model({ inputs, outputs }), inputs.map(() => feed)];
}

// Whole rows are zero now and then, for the masks.
function drawInput({ shape, dtype, indices }) {
  const row = () => times(shape.at(-1), flag(0.2) ? () => 0 : () => 4 * random() - 2);
  const count = shape.reduce((a, b) => a * b);
  const values = indices ? times(count, () => int(0, indices - 1)) : times(count / shape.at(-1), row);
  return tf.tensor(values.flat(), shape, dtype);
}

const toJson = (x) => ({ dtype: x.dtype, shape: x.shape, values: Array.from(x.dataSync()) });

// What is compared is the saved file, as TensorFlow.js loads it again.
async function drawCase() {
  const [drawn, feeds] = drawModel();
  for (const weight of drawn.weights) {
    const shift = weight.name.includes("variance") ? 0.1 : -0.5;
    const values = times(weight.read().size, () => random() + shift);
    weight.write(tf.tensor(values, weight.shape));
  }
  let saved;
  await drawn.save(tf.io.withSaveHandler(async (artifacts) => (saved = artifacts)));
  const unread = (key, value) => (/_(initializer|regularizer|constraint)$/.test(key) ? undefined : value);
  const text = JSON.stringify(saved.modelTopology, flag() ? unread : null);
  const model = await tf.loadLayersModel(tf.io.fromMemory({ ...saved, modelTopology: JSON.parse(text) }));
  const run = () => {
    const inputs = feeds.map(drawInput);
    return { inputs: inputs.map(toJson), outputs: [model.predict(inputs)].flat().map(toJson) };
  };
  const runs = times(stateful ? 3 : 1, run);
  const outputs = runs.flatMap((run) => run.outputs);
  const fits = (y, i) => model.outputs[i].shape.every((n, axis) => !n || n === y.shape[axis]);
  const tame = (y) => y.values.length && y.values.every((value) => Math.abs(value) < 1e4);
  if (!runs[0].outputs.every(fits) || !outputs.every(tame)) return null;
  const weightsManifest = [{ paths: ["weights.bin"], weights: saved.weightSpecs }];
  const document = { format: saved.format, modelTopology: JSON.parse(text), weightsManifest };
  return { document, weights: Buffer.from(saved.weightData).toString("base64"), runs };
}

(async () => {
  console.warn = () => {};
  await tf.setBackend("cpu");
  // A window larger than its image gives an empty tensor there, and a refusal here.
  const make = tf.backend().makeTensorInfo.bind(tf.backend());
  tf.backend().makeTensorInfo = (shape, ...rest) => {
    if (shape.some((size) => size < 1)) throw new Error("empty");
    return make(shape, ...rest);
  };
  const [first, count] = process.argv.slice(2).map(Number);
  for (let seed = first; seed < first + count; seed++) {
    state = Math.imul(seed + 1, 2654435761) >>> 0;
    let drawn = null;
    // Layers are drawn blindly, so TensorFlow.js rejects many models.
    while (!drawn) drawn = await drawCase().catch(() => null);
    process.stdout.write(`${JSON.stringify({ seed, ...drawn })}\n`);
  }
})();
