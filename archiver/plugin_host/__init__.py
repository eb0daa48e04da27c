"""Finding, guarding, checking and installing plugins."""
