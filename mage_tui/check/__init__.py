"""Proves a candidate correct and faster. The workers run the user's code; all judging is done here."""
