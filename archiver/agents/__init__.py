"""The contract of a coding agent's plugin, and what is worked out from any agent's rows."""
