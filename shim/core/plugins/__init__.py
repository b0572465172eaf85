"""The rules that say which nodes a pod may use, and which it prefers."""
