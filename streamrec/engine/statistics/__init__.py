"""Co-occurrence sums between items or between users, built on request or kept current."""
