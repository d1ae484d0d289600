"""streamrec's speed beside its peers'. `python -m benchmarks.suite --help` says how to run it."""
