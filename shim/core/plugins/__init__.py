"""The plugins, which filter and score the nodes for a pod and reserve what it needs on the chosen one."""
