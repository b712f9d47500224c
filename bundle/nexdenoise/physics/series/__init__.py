"""Principal components of a series of different volumes."""
