"""The fast source of candidates: one kernel adds up neighbour lists, blends and cuts.

The rest of the engine uses only `source.FusedSource`.
"""
