"""The rating matrix by user and by item, the interactions and the catalog. Start at `matrix`.

A batch goes through `vocabulary` (ids to numbers) and `batches`, which puts its behaviour into
`interactions`. From those, `entries` derives what the matrix holds. In `two_way`, ratings and such
entries pass `conflicts` (which event wins), `by_user` and `by_item` (the two directions, each
stored in a `pool`), and come out as a `delta`. `records` and `history` read it back for queries.
"""
