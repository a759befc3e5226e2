"""Makes a session out of another: a saved window, or a copy to share."""
