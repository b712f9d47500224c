"""From multi-coil k-space to complex images."""
