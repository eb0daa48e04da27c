"""Jobs that both read and write: restoring, verifying and removing."""
