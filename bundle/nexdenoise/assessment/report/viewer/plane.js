// The geometry of a plane. A `voxel` is three indices in the file. A `cell` is an index among the voxels that the
// page holds along one axis, counted in the direction of the screen; of a large scan it holds only some.

class Axis {
  constructor(description) {
    Object.assign(this, description);
    this.cellSize = this.step * this.spacing; // mm
    this.size = this.count * this.cellSize;
  }

  turn(index) {
    return this.isFlipped ? this.length - 1 - index : index;
  }

  indexOf(cell) {
    return this.turn(this.start + cell * this.step);
  }

  cellOf(voxel) {
    return clamp(Math.round((this.turn(voxel[this.stored]) - this.start) / this.step), 0, this.count - 1);
  }

  // Converts between screen order and the file's order, which the sliders follow.
  rank(cell) {
    return this.isFlipped ? this.count - 1 - cell : cell;
  }

  middleOf(voxel) {
    return (this.cellOf(voxel) + 0.5) * this.cellSize;
  }
}

// Pairs are [x, y]: in millimetres from the image's corner, or in pixels from that of the view.
class Plane {
  frame = [1, 1]; // the size of its views, in pixels
  pinned = null; // the point at the centre of its views; null while they follow the crosshair
  isPanned = false; // dragged since the last click on it

  constructor({ name, block, letters, axes }) {
    Object.assign(this, { name, block, letters, axes: axes.map((axis) => new Axis(axis)) });
    [this.through, this.down, this.right] = this.axes;
    this.sides = [this.right, this.down];
  }

  voxelOf(cells) {
    const voxel = [];
    this.axes.forEach((axis, at) => (voxel[axis.stored] = axis.indexOf(cells[at])));
    return voxel;
  }

  cellsOf(voxel) {
    return this.axes.map((axis) => axis.cellOf(voxel));
  }

  offsetOf(voxel) {
    return this.axes.reduce((sum, axis) => sum + axis.cellOf(voxel) * axis.stride, 0);
  }

  // The scale, in pixels per millimetre, at which the whole plane fits its views.
  get fit() {
    return Math.min(...this.sides.map((axis, at) => this.frame[at] / axis.size));
  }
}
