"""Finding secrets, and replacing each by as many bytes."""
