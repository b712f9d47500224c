// Builds the views, and redraws them whenever a control changes.

const ZOOM_KEYS = { "+": Math.SQRT2, "=": Math.SQRT2, "-": Math.SQRT1_2 };

const byId = (id) => document.getElementById(id);

class Viewer {
  wipe = 0.5; // the share of a view's width that shows the image before
  mouse = null; // [x, y] in the browser's window
  isPrinting = false;
  held = null; // the volume whose window and colour scales apply to all others

  constructor(planes, volumes) {
    this.volumes = volumes;
    this.position = new Position(planes);
    this.panels = PANELS.filter((panel) => panel.layers[0] in volumes[0].blocks[0]);
    for (const panel of PANELS) byId(panel.id).hidden = !this.panels.includes(panel);
    this.views = this.panels.flatMap((panel) => planes.map((plane) => new View(panel, plane, this)));
    byId("volume").max = volumes.length - 1;
    for (const part of document.querySelectorAll(".for-series")) part.hidden = volumes.length === 1;
    byId("zoom").max = Math.log2(this.position.mostZoom);
    this.on(byId("zoom"), "input", () => this.position.setZoom(2 ** byId("zoom").valueAsNumber));
    for (const id of ["volume", "window", "level"]) byId(id).addEventListener("input", () => this.draw());
    this.on(byId("hold"), "input", () => (this.held = this.held ? null : this.volume));
    this.on(byId("reset"), "click", () => this.reset());
    this.on(byId("viewer"), "keydown", (event) => this.pressKey(event));
    // The readout follows the mouse, and also the page when it scrolls under a resting mouse.
    const track = (event) => (this.mouse = event.pointerType === "touch" ? null : [event.clientX, event.clientY]);
    for (const type of ["pointermove", "pointerdown", "wheel"]) addEventListener(type, track, true);
    this.on(document.documentElement, "pointerleave", () => (this.mouse = null));
    addEventListener("scroll", () => this.drawReadout());
    this.on(window, "beforeprint", () => Object.assign(this, { isPrinting: true, mouse: null }));
    this.on(window, "afterprint", () => (this.isPrinting = false));
    addEventListener("resize", () => this.layOut());
    new ResizeObserver(() => this.layOut()).observe(byId("bar"));
  }

  get volume() {
    return this.volumes[byId("volume").valueAsNumber];
  }

  on(element, type, change) {
    element.addEventListener(type, (event) => {
      change(event);
      this.draw();
    });
  }

  // These keys also work from a slider. On a button or a checkbox, Space keeps its usual meaning.
  pressKey(event) {
    if (isShortcut(event)) return;
    if (event.key in ZOOM_KEYS) this.position.setZoom(this.position.zoom * ZOOM_KEYS[event.key]);
    else if (event.key === " " && !event.target.matches("button, [type=checkbox]")) this.wipe = this.wipe === 1 ? 0 : 1;
    else return;
    event.preventDefault();
  }

  reset() {
    for (const id of ["window", "level"]) byId(id).value = byId(id).defaultValue;
    this.wipe = 0.5;
    this.held = null;
    this.position.reset();
    this.layOut();
  }

  layOut() {
    if (matchMedia("print").matches) return; // paper takes the proportions of the screen
    byId("viewer").style.setProperty("--bar", `${byId("bar").offsetHeight}px`);
    const { shown, enlarged } = this.position;
    const [widest, tallest] = ["right", "down"].map((side) => Math.max(...shown.map((plane) => plane[side].size)));
    byId("viewer").classList.toggle("enlarged", enlarged !== null);
    for (const view of this.views) view.layOut(widest, tallest);
    for (const view of this.views) view.measure();
    this.draw();
  }

  drawReadout() {
    const picture = this.mouse && document.elementFromPoint(...this.mouse)?.closest(".picture");
    const view = picture && this.views.find((view) => view.figure.contains(picture));
    const box = view && picture.getBoundingClientRect();
    const pointer = view && { plane: view.plane, pixel: [this.mouse[0] - box.left, this.mouse[1] - box.top] };
    drawReadout(byId("readout"), this.volume, this.position, pointer);
  }

  draw() {
    const { volume, held } = this;
    const contrast = { window: byId("window").valueAsNumber, level: byId("level").valueAsNumber };
    const rangeOf = (panel) => panel.range(held ?? volume, contrast);
    for (const panel of this.panels) drawScale(byId(panel.id), panel.colours, rangeOf(panel));
    for (const view of this.views) view.draw(volume, rangeOf(view.panel));
    this.drawReadout();
    const [black, white] = rangeOf(PANELS[0]);
    const { zoom } = this.position;
    const texts = {
      volume: volume.label,
      zoom: `${zoom.toFixed(1)}×`,
      window: threeDigits(white - black),
      level: threeDigits((black + white) / 2),
    };
    for (const [id, text] of Object.entries(texts)) {
      byId(`${id}-value`).textContent = text;
      byId(id).setAttribute("aria-valuetext", text);
    }
    byId("hold").checked = held !== null;
    byId("window-note").textContent = held
      ? "The window and the colour scales are held, so brightness can be compared between volumes."
      : "The window and the colour scales change with the volume. To compare brightness, tick Hold window.";
    byId("zoom").value = Math.log2(zoom);
    byId("viewer").classList.toggle("zoomed", zoom > 1);
    byId("viewer").style.setProperty("--wipe", `${100 * this.wipe}%`);
  }
}

async function start() {
  const data = JSON.parse(byId("data").textContent);
  const volumes = await Promise.all(data.volumes.map(unpackVolume));
  const viewer = new Viewer(data.planes.map((plane) => new Plane(plane)), volumes);
  byId("viewer").hidden = false;
  byId("status").hidden = true;
  viewer.layOut();
}

const ready = start().catch((error) => {
  byId("status").hidden = false;
  byId("status").textContent = `The images cannot be shown (${error}). Use a browser from 2023 or later, or make the report again.`;
});
