"""Each archive's index: what one pass over its sessions found. It is only a cache."""
