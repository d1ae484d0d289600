"""The worker's HTTP service, and the `Client` that uses it or the log."""
