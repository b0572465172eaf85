"""Access to the Kubernetes API: credentials, requests, informers."""
