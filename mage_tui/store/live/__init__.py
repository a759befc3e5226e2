"""The files through which the processes of a live run find each other."""
