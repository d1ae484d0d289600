"""Keeps an engine up to date with a log.

Start with `loop`, which drives `replay` and `snapshotter`. With several partitions, `front` has a
`supervisor` for each `shard`, and each shard runs such a loop.
"""
