"""The fast source of candidates: one kernel adds up neighbour lists, blends and cuts."""
