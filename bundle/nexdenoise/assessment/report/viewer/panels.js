// What each section of the page shows, and in which colours.

const MISSING = [200, 0, 200];

function palette(...stops) {
  return Array.from({ length: 256 }, (_, shade) => {
    const place = (shade / 255) * (stops.length - 1);
    const below = Math.min(Math.floor(place), stops.length - 2);
    return stops[below].map((value, channel) => value + (place - below) * (stops[below + 1][channel] - value));
  });
}

// A panel of two layers has a wipe between them. `window` and `level` are relative to the volume's own range.
const PANELS = [
  {
    id: "compare",
    layers: ["before", "after"],
    colours: palette([0, 0, 0], [255, 255, 255]),
    range: ({ black, white }, { window, level }) =>
      [-0.5, 0.5].map((side) => black + (white - black) * (level + side * 2 ** window)),
  },
  {
    id: "phase",
    layers: ["phaseBefore", "phaseAfter"],
    colours: palette([40, 20, 55], [90, 115, 190], [230, 222, 228], [185, 90, 75], [40, 20, 55]),
    range: () => [-Math.PI, Math.PI],
  },
  {
    id: "removed",
    layers: ["removed"],
    colours: palette([20, 70, 160], [110, 165, 215], [245, 245, 245], [235, 140, 105], [165, 20, 35]),
    range: ({ mostRemoved }) => [-mostRemoved, mostRemoved],
  },
  {
    id: "noise",
    layers: ["noise"],
    colours: palette([8, 12, 40], [35, 75, 130], [35, 145, 140], [120, 200, 95], [250, 235, 90]),
    range: ({ mostSigma }) => [0, mostSigma],
  },
];

function paint(canvas, colours, [low, high], valueAt) {
  const { width, height } = canvas;
  const image = new ImageData(width, height);
  const pixels = image.data;
  for (let row = 0, at = 0; row < height; row++) {
    for (let column = 0; column < width; column++, at += 4) {
      const shade = Math.round((255 * (valueAt(row, column) - low)) / (high - low));
      const colour = Number.isNaN(shade) ? MISSING : colours[clamp(shade, 0, 255)];
      pixels[at] = colour[0];
      pixels[at + 1] = colour[1];
      pixels[at + 2] = colour[2];
      pixels[at + 3] = 255;
    }
  }
  canvas.getContext("2d").putImageData(image, 0, 0);
}

function drawScale(section, colours, [low, high]) {
  const [canvas, ...labels] = section.querySelector(".scale").children;
  paint(canvas, colours, [0, 255], (_, column) => column);
  [low, (low + high) / 2, high].forEach((value, at) => (labels[at].textContent = threeDigits(value)));
}
