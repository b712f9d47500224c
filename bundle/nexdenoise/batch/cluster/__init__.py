"""A run's scans on Dask workers. Dask is an extra, so nothing imports this until workers are asked for."""
