"""Node groups on Gardener's machine-controller-manager (MCM): one group is one MachineDeployment."""
