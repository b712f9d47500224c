// A voxel's values, in parts that a narrow screen may put on separate lines.

function valueTexts(volume, plane, voxel) {
  const layers = Object.entries(volume.blocks[plane.block]);
  const values = Object.fromEntries(layers.map(([name, layer]) => [name, layer(plane.offsetOf(voxel))]));
  if (Number.isNaN(values.after)) return ["not a number"];
  const { steps } = volume;
  const typical = Math.max(Math.abs(volume.black), Math.abs(volume.white));
  const print = printerFor(Math.min(steps.after, steps.removed), typical);
  const texts = [
    `before ${print(values.before)} − after ${print(values.after)} = removed ${print(values.removed)}`,
    `noise map σ ${printerFor(steps.noise, typical)(values.noise)}`,
    `rounded by up to ${threeDigits((steps.after + steps.removed) / 2)}`,
  ];
  if ("phaseAfter" in values) {
    const radians = printerFor(steps.phaseAfter, 1);
    texts.push(`phase ${radians(values.phaseBefore)} → ${radians(values.phaseAfter)} rad`);
  }
  return texts;
}

// Shows the voxel under the mouse, or else the one under the crosshair.
function drawReadout(element, volume, position, pointer) {
  const pointed = pointer && position.voxelAt(pointer.plane, pointer.pixel);
  const [name, plane, voxel] = pointed ? ["Pointer", pointer.plane, pointed] : ["Crosshair", position.plane, position.voxel];
  const texts = [`${name} (${voxel.join(", ")})`, ...valueTexts(volume, plane, voxel)];
  element.replaceChildren(...texts.map((textContent) => Object.assign(document.createElement("span"), { textContent })));
}
