"""What the windows of a sampled run say of the whole run."""
