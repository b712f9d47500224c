// One plane in one panel, with its own controls.

const PRINT_PIXELS = 1200; // along the longer side of a slice

class View {
  painted = ""; // what the canvases hold

  constructor(panel, plane, viewer) {
    Object.assign(this, { panel, plane, viewer, position: viewer.position });
    const section = document.getElementById(panel.id);
    this.figure = document.getElementById("view").content.firstElementChild.cloneNode(true);
    section.querySelector(".row").append(this.figure);
    this.figure.dataset.plane = this.find("b").textContent = plane.name;
    for (const [side, letter] of Object.entries(plane.letters)) this.find(`.${side}`).textContent = letter;
    if (panel.layers.length === 1) for (const part of [".name", ".wipe", ".divider"]) this.find(part).remove();
    else this.addAfterLayer();
    this.canvases = [...this.figure.querySelectorAll("canvas")];
    this.title = `${plane.name}, ${section.querySelector("h2").textContent.toLowerCase()}`;
    this.addControls();
  }

  find(selector) {
    return this.figure.querySelector(selector);
  }

  // Each layer carries its own name, so the wipe can never show one image under the other's name.
  addAfterLayer() {
    const before = this.find(".layer");
    const after = before.cloneNode(true);
    before.after(after);
    for (const [name, layer] of Object.entries({ Before: before, After: after })) {
      layer.classList.add(name.toLowerCase());
      layer.querySelector(".name").textContent = name;
    }
  }

  addControls() {
    const { plane, viewer, position } = this;
    const [picture, slider, wipe, button] = [".picture", ".slice", ".wipe input", "button"].map((part) => this.find(part));
    picture.setAttribute("aria-label", this.title);
    new Gestures(picture, plane, viewer);
    slider.setAttribute("aria-label", `Slice: ${this.title}`);
    slider.max = plane.through.count - 1;
    slider.disabled = plane.through.count === 1;
    viewer.on(slider, "input", () => position.showSlice(plane, slider.valueAsNumber));
    if (wipe) {
      wipe.setAttribute("aria-label", `Wipe: ${this.title}`);
      viewer.on(wipe, "input", () => (viewer.wipe = wipe.valueAsNumber));
    }
    viewer.on(button, "click", () => {
      position.toggleEnlarged(plane);
      viewer.layOut();
      this.figure.scrollIntoView({ block: "nearest" });
      picture.focus({ preventScroll: true }); // or Space would press the button again
    });
  }

  // `widest` and `tallest` are those of the planes on show, in millimetres.
  layOut(widest, tallest) {
    const action = this.position.enlarged ? "Back" : "Enlarge";
    this.find("button").textContent = action;
    this.find("button").setAttribute("aria-label", `${action}: ${this.title}`);
    this.figure.hidden = !this.position.shown.includes(this.plane);
    this.figure.style.setProperty("--shared-aspect", widest / tallest);
    this.figure.style.setProperty("--own-aspect", widest / this.plane.down.size);
  }

  measure() {
    const { width, height } = this.find(".layer").getBoundingClientRect();
    this.plane.frame = [width, height];
    this.figure.style.setProperty("--frame-aspect", width / height);
  }

  draw(volume, range) {
    if (this.figure.hidden) return;
    const slice = this.plane.through.cellOf(this.position.voxel);
    this.paintSlice(volume, range, slice);
    this.place();
    const { through } = this.plane;
    const [index, wanted] = [through.indexOf(slice), this.position.voxel[through.stored]];
    const text = index === wanted ? `${index} of 0–${through.length - 1}` : `${index}, near ${wanted}`;
    this.find(".number").textContent = text;
    this.find(".slice").value = through.rank(slice);
    this.find(".slice").setAttribute("aria-valuetext", text);
  }

  paintSlice(volume, range, slice) {
    // PDF viewers smooth a small image, which would hide noise. So in print each voxel is a block of pixels.
    const counts = this.plane.sides.map((axis) => axis.count);
    const pixels = this.viewer.isPrinting ? Math.ceil(PRINT_PIXELS / Math.max(...counts)) : 1;
    const content = [volume.label, range, slice, pixels].join();
    if (content === this.painted) return;
    this.painted = content;
    const [through, down, right] = this.plane.axes.map((axis) => axis.stride);
    this.canvases.forEach((canvas, at) => {
      const layer = volume.blocks[this.plane.block][this.panel.layers[at]];
      const valueAt = (y, x) => layer(slice * through + Math.floor(y / pixels) * down + Math.floor(x / pixels) * right);
      [canvas.width, canvas.height] = counts.map((count) => count * pixels);
      paint(canvas, this.panel.colours, range, valueAt);
    });
  }

  // Positions the image and the crosshair, in percent of the frame so that they also hold on paper.
  place() {
    const { plane, position } = this;
    const [left, top] = position.pixelOf(plane, [0, 0]);
    const [width, height] = plane.sides.map((axis) => axis.size * position.scale);
    const [x, y] = position.pixelOf(plane, plane.sides.map((axis) => axis.middleOf(position.voxel)));
    const gap = 8 + 2 * position.scale * Math.min(...plane.sides.map((axis) => axis.cellSize));
    [{ left, width, x, "gap-x": gap }, { top, height, y, "gap-y": gap }].forEach((lengths, side) => {
      for (const [name, pixels] of Object.entries(lengths)) {
        this.figure.style.setProperty(`--${name}`, `${(100 * pixels) / plane.frame[side]}%`);
      }
    });
    if (this.canvases.length === 1) return;
    this.find(".wipe input").value = this.viewer.wipe;
    // A side of the wipe that holds only the black margin is not named.
    const wipe = this.viewer.wipe * plane.frame[0];
    this.find(".before").classList.toggle("unseen", wipe <= left);
    this.find(".after").classList.toggle("unseen", wipe >= left + width);
  }
}
