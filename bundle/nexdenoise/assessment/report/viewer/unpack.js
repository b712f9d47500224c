// From the page's text to voxels: the inverse of packing.py.

async function inflate(text) {
  const characters = atob(text);
  const bytes = new Uint8Array(characters.length);
  for (let at = 0; at < bytes.length; at++) bytes[at] = characters.charCodeAt(at);
  const stream = new Blob([bytes]).stream().pipeThrough(new DecompressionStream("deflate"));
  return new Uint8Array(await new Response(stream).arrayBuffer());
}

// Gives a function from a voxel's offset to its value.
async function unpackLayer(layer, step, missing) {
  const ranks = await Promise.all(layer.bytes.map(inflate));
  const steps = new Int32Array(missing.length);
  for (let at = 0, last = 0; at < steps.length; at++) {
    let unsigned = 0;
    for (let rank = 0; rank < ranks.length; rank++) unsigned |= ranks[rank][at] << (8 * rank);
    steps[at] = last = (layer.differences ? last : 0) + ((unsigned >>> 1) ^ -(unsigned & 1));
  }
  return (at) => (missing[at] ? NaN : steps[at] * step);
}

async function unpackBlock(block, steps) {
  const missing = await inflate(block.missing);
  const unpack = async ([name, layer]) => [name, await unpackLayer(layer, steps[name], missing)];
  const layers = Object.fromEntries(await Promise.all(Object.entries(block.layers).map(unpack)));
  const { after, removed } = layers;
  return { ...layers, before: (at) => after(at) + removed(at) };
}

async function unpackVolume(volume) {
  return { ...volume, blocks: await Promise.all(volume.blocks.map((block) => unpackBlock(block, volume.steps))) };
}
