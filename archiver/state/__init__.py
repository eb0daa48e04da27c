"""What this machine remembers beside the store, under ARCHIVER_HOME."""
