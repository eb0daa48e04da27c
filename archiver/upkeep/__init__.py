"""Jobs that both read and write: restoring, verifying, removing and reporting."""
