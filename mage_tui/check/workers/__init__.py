"""Scripts that are started by path. They may import torch and Triton, and nothing of mage-tui."""
