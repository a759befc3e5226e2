"""The user's stored sessions: finding, listing, changing and deleting them."""
