"""Format 1: how snapshots are laid out on a storage."""
