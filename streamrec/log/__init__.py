"""What is stored, and how: the event log, snapshots and small records. It knows no engine.

Start with `protocol`. Events go in through `append`, `entries` and `frames`, and come out through
`reader`, `page` and `decode`. The stores are in `backends`.
"""
