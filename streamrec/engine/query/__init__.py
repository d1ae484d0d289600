"""Answers each kind of query, from the ratings and what is derived from them."""
