"""config.toml: reading it, editing it, and what it decides."""
