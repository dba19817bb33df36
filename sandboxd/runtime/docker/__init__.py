"""The runtime on a Docker engine. No other package imports the `docker` library."""
