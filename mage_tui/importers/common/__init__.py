"""What the importers share: a parsed profile, and the way from it to a session."""
