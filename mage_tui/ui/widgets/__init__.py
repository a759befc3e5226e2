"""The widgets that any screen may use. Each draws its own lines, and repaints only those that changed."""
