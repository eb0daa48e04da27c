"""The way in: hook, spool, seal and push."""
