"""From rows of statistics to neighbour lists: similarity, selection and the cache."""
