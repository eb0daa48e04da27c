"""Full-text search, over each archive's index."""
