"""The stores that can hold a log: Redis, and an embedded SQLite file."""
