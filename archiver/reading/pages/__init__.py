"""What people read: a conversation as text or as a page, and statistics as a page."""
