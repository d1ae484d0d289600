"""Keeps an engine level with a log."""
