"""The current ratings, by user and by item, and the catalog."""
