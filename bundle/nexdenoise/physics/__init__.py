"""Plain tensor functions. Volumes are (x, y, z) and repeats are (repeat, x, y, z), real or complex."""
