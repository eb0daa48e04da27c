"""Full-text search, over an index that is only a cache."""
