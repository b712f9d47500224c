// What the mouse, fingers and keys do over an image.

const LONGEST_CLICK = 5; // pixels; a longer movement is a drag
const WHEEL_NOTCH = 40; // pixels; a touchpad sends many smaller turns
const SLICE_KEYS = { ArrowUp: 1, ArrowRight: 1, ArrowDown: -1, ArrowLeft: -1 };

const isShortcut = (event) => event.ctrlKey || event.metaKey || event.altKey; // the browser's own keys
const distance = ([x1, y1], [x2, y2]) => Math.hypot(x2 - x1, y2 - y1);
const between = ([x1, y1], [x2, y2]) => [(x1 + x2) / 2, (y1 + y2) / 2];

class Gestures {
  pressed = new Map(); // the pixel under each finger or button that is down
  isClick = false;
  turned = 0; // by the wheel, since the last slice

  constructor(picture, plane, viewer) {
    Object.assign(this, { picture, plane, viewer, position: viewer.position });
    const handlers = {
      pointerdown: this.press,
      pointermove: this.move,
      pointerup: this.release,
      pointercancel: (event) => this.pressed.delete(event.pointerId),
      pointerleave: this.leave,
      wheel: this.turnWheel,
      keydown: this.pressKey,
    };
    for (const [type, handler] of Object.entries(handlers)) {
      const handle = (event) => {
        handler.call(this, event);
        viewer.draw();
      };
      picture.addEventListener(type, handle, { passive: false });
    }
  }

  pixelOf(event) {
    const box = this.picture.getBoundingClientRect();
    return [event.clientX - box.left, event.clientY - box.top];
  }

  // Keys go to the image under the mouse, unless a slider is in use.
  hover() {
    if (!document.activeElement.matches("[type=range]")) this.picture.focus({ preventScroll: true });
  }

  leave() {
    this.picture.classList.remove("has-wheel");
    this.picture.blur();
  }

  press(event) {
    if (event.button !== 0) return;
    this.picture.classList.add("has-wheel");
    this.picture.setPointerCapture(event.pointerId);
    this.pressed.set(event.pointerId, this.pixelOf(event));
    this.isClick = this.pressed.size === 1;
  }

  move(event) {
    if (event.pointerType !== "touch") this.hover();
    const [from, to] = [this.pressed.get(event.pointerId), this.pixelOf(event)];
    if (!from || (this.isClick && distance(from, to) <= LONGEST_CLICK)) return;
    this.isClick = false;
    this.pressed.set(event.pointerId, to);
    const other = [...this.pressed.values()].find((pixel) => pixel !== to);
    if (other) {
      const factor = (1 + distance(to, other)) / (1 + distance(from, other));
      this.position.drag(this.plane, between(from, other), between(to, other), factor);
    } else if (this.position.zoom > 1) this.position.drag(this.plane, from, to);
    else if (event.pointerType !== "touch") this.position.pick(this.plane, to); // a finger may be scrolling the page
  }

  release(event) {
    if (this.pressed.delete(event.pointerId) && this.isClick) this.position.pick(this.plane, this.pixelOf(event));
  }

  turnWheel(event) {
    const isZoom = event.ctrlKey || event.metaKey; // as is a pinch on a touchpad
    // Until an image is clicked the wheel scrolls the page, whatever passes under the mouse.
    if (!isZoom && (!this.picture.classList.contains("has-wheel") || this.plane.through.count === 1)) return;
    event.preventDefault();
    const pixels = event.deltaMode === WheelEvent.DOM_DELTA_PIXEL ? event.deltaY : event.deltaY * WHEEL_NOTCH;
    const notches = -clamp(pixels / WHEEL_NOTCH, -1, 1);
    if (isZoom) {
      this.position.drag(this.plane, this.pixelOf(event), this.pixelOf(event), Math.SQRT2 ** notches);
      return;
    }
    this.turned = this.turned * notches < 0 ? notches : this.turned + notches;
    if (Math.abs(this.turned) >= 1) {
      this.position.stepSlice(this.plane, Math.sign(this.turned));
      this.turned = 0;
    }
  }

  pressKey(event) {
    if (event.key === "Escape") this.picture.classList.remove("has-wheel");
    if (!(event.key in SLICE_KEYS) || isShortcut(event)) return;
    event.preventDefault();
    this.position.stepSlice(this.plane, SLICE_KEYS[event.key]);
  }
}
