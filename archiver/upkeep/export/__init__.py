"""Exporting an archive as Parquet tables."""
