"""Fitted models: when each is fitted, and in which process."""
