// Where the user is looking: the crosshair, the zoom and the pan. All panels share it.

class Position {
  constructor(planes) {
    this.planes = planes;
    // Enough for 8 voxels to fill a view.
    this.mostZoom = Math.max(4, ...planes.flatMap((plane) => plane.sides.map((axis) => axis.count / 8)));
    this.reset();
  }

  reset() {
    this.plane = this.planes[0]; // the last one used, which is sure to hold the voxel
    this.voxel = this.plane.voxelOf(this.plane.axes.map((axis) => axis.count >> 1));
    this.enlarged = null;
    this.centreOnCrosshair(1);
  }

  get shown() {
    return this.enlarged ? [this.enlarged] : this.planes;
  }

  // Pixels per millimetre, the same in every plane.
  get scale() {
    return this.zoom * Math.min(...this.shown.map((plane) => plane.fit));
  }

  // The point at the centre of the plane's views, limited so that the image fills as much of them as it can.
  middle(plane) {
    return plane.sides.map((axis, at) => {
      const half = Math.min(plane.frame[at] / this.scale, axis.size) / 2;
      return clamp(plane.pinned?.[at] ?? axis.middleOf(this.voxel), half, axis.size - half);
    });
  }

  pixelOf(plane, spot) {
    return this.middle(plane).map((middle, at) => plane.frame[at] / 2 + (spot[at] - middle) * this.scale);
  }

  spotAt(plane, pixel) {
    return this.middle(plane).map((middle, at) => middle + (pixel[at] - plane.frame[at] / 2) / this.scale);
  }

  // Null beside the image.
  voxelAt(plane, pixel) {
    const [column, row] = this.spotAt(plane, pixel).map((length, at) => Math.floor(length / plane.sides[at].cellSize));
    const isInside = column >= 0 && column < plane.right.count && row >= 0 && row < plane.down.count;
    return isInside ? plane.voxelOf([plane.through.cellOf(this.voxel), row, column]) : null;
  }

  // The plane in use stays still under the pointer, and the others follow the crosshair.
  moveTo(plane, voxel) {
    this.pinOnly(plane, this.middle(plane));
    Object.assign(this, { plane, voxel });
  }

  pick(plane, pixel) {
    const voxel = this.voxelAt(plane, pixel);
    if (!voxel) return;
    this.moveTo(plane, voxel);
    plane.isPanned = false;
  }

  sliceRank(plane) {
    return plane.through.rank(plane.through.cellOf(this.voxel));
  }

  showSlice(plane, rank) {
    const [, row, column] = plane.cellsOf(this.voxel);
    this.moveTo(plane, plane.voxelOf([plane.through.rank(clamp(rank, 0, plane.through.count - 1)), row, column]));
  }

  stepSlice(plane, steps) {
    this.showSlice(plane, this.sliceRank(plane) + steps);
  }

  centreOnCrosshair(zoom) {
    this.zoom = clamp(zoom, 1, this.mostZoom);
    this.pinOnly(null);
  }

  // A panned plane zooms about the centre of its views, and any other about the crosshair.
  setZoom(zoom) {
    zoom = clamp(zoom, 1, this.mostZoom);
    if (zoom === 1 || this.zoom === 1) return this.centreOnCrosshair(zoom);
    for (const plane of this.planes.filter((plane) => plane.pinned)) {
      plane.pinned = this.middle(plane).map((middle, at) => {
        const fixed = plane.isPanned ? middle : plane.sides[at].middleOf(this.voxel);
        return fixed + ((middle - fixed) * this.zoom) / zoom;
      });
    }
    this.zoom = zoom;
  }

  // What lay under the pixel `from` comes to lie under `to`, larger by `factor`.
  drag(plane, from, to, factor = 1) {
    const spot = this.spotAt(plane, from);
    if (factor !== 1) this.setZoom(this.zoom * factor);
    plane.pinned = spot.map((length, at) => length - (to[at] - plane.frame[at] / 2) / this.scale);
    plane.isPanned = true;
  }

  toggleEnlarged(plane) {
    this.enlarged = this.enlarged ? null : plane;
    this.centreOnCrosshair(this.enlarged ? this.zoom * 2 : this.zoom / 2);
  }

  pinOnly(pinnedPlane, spot) {
    for (const plane of this.planes) {
      plane.pinned = plane === pinnedPlane ? spot : null;
      plane.isPanned &&= plane === pinnedPlane;
    }
  }
}
