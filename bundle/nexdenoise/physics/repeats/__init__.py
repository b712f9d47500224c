"""Register repeats to each other, and compare them."""
