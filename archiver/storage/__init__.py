"""The contract that every storage keeps, and the folder that keeps it on disk."""
