"""Measures pipelines on ratings that they have not seen."""
