// Builds the views, and redraws them whenever a control changes.

const byId = (id) => document.getElementById(id);

class Viewer {
  wipe = 0.5; // the share of a view's width that shows the image before
  pointer = null; // the plane and the pixel under the mouse

  constructor(planes, volumes) {
    this.volumes = volumes;
    this.position = new Position(planes);
    this.panels = PANELS.filter((panel) => panel.layers[0] in volumes[0].blocks[0]);
    for (const panel of PANELS) byId(panel.id).hidden = !this.panels.includes(panel);
    this.views = this.panels.flatMap((panel) => planes.map((plane) => new View(panel, plane, this)));
    byId("volume").max = volumes.length - 1;
    byId("volume").closest("label").hidden = volumes.length === 1;
    byId("zoom").max = Math.log2(this.position.mostZoom);
    this.on(byId("zoom"), "input", () => this.position.setZoom(2 ** byId("zoom").valueAsNumber));
    for (const id of ["volume", "window", "level"]) byId(id).addEventListener("input", () => this.draw());
    this.on(byId("reset"), "click", () => this.reset());
    new ResizeObserver(() => this.layOut()).observe(byId("viewer"));
  }

  on(element, type, change) {
    element.addEventListener(type, () => {
      change();
      this.draw();
    });
  }

  reset() {
    for (const id of ["window", "level"]) byId(id).value = byId(id).defaultValue;
    this.wipe = 0.5;
    this.position.reset();
    this.layOut();
  }

  layOut() {
    const { shown, enlarged } = this.position;
    const [widest, tallest] = ["right", "down"].map((side) => Math.max(...shown.map((plane) => plane[side].size)));
    byId("viewer").classList.toggle("enlarged", enlarged !== null);
    for (const view of this.views) view.layOut(widest, tallest);
    for (const view of this.views) view.measure();
    this.draw();
  }

  draw() {
    const volume = this.volumes[byId("volume").valueAsNumber];
    const contrast = { window: byId("window").valueAsNumber, level: byId("level").valueAsNumber };
    for (const panel of this.panels) drawScale(byId(panel.id), panel.colours, panel.range(volume, contrast));
    for (const view of this.views) view.draw(volume, view.panel.range(volume, contrast));
    drawReadout(byId("readout"), volume, this.position, this.pointer);
    const [black, white] = PANELS[0].range(volume, contrast);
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
