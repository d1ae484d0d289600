"""`Client`, which writes to the log and asks a worker."""
