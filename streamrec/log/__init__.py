"""What is stored, and how: the event log, snapshots and small records. It knows no engine."""
