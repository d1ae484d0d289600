"""What the HTTP server and its client share."""
