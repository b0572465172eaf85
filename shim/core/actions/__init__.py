"""What the cycle does with a pod group: each action is one file or folder, and one line in `registry.py`."""
