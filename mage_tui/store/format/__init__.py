"""The session file: its tables, and how records and bulk data are encoded in them."""
