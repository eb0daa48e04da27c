"""The way out: finding, reading, searching and showing what is archived."""
