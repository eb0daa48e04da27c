"""All that is known of Claude Code: its paths, payloads, rows and settings."""
