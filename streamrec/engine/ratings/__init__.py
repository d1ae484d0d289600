"""The current rating matrix, by user and by item, and the catalog. Start at `matrix`.

A batch goes through `vocabulary` (ids to numbers), `conflicts` (which event wins), `by_user` and
`by_item` (the two directions, each stored in a `pool`), and comes out as a `delta`.
"""
