"""From an agent to the local store: the hook, the spool, sealing and the sweep."""
