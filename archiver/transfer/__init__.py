"""From one archive to another: destinations, what may leave, and sending it."""
